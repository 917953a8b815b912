import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;

/**
 * Hadoop's client as a contestant, with the requests and answers of bench/src/driver.rs. Its
 * arguments are the payload's file, and then settings as KEY=VALUE.
 */
public class Driver {
  static final int STEP = 2 << 20;
  static final int PAGE = 4096;
  static final int FOLDERS = 32;
  static final double[] NOTHING = {};

  static FileSystem fs;
  static byte[] payload;

  interface Call {
    void make(int number) throws Exception;
  }

  public static void main(String[] args) throws Exception {
    PrintStream answers = System.out;
    System.setOut(System.err);
    payload = Files.readAllBytes(java.nio.file.Path.of(args[0]));
    Configuration conf = new HdfsConfiguration();
    for (String setting : Arrays.copyOfRange(args, 1, args.length)) {
      conf.set(setting.split("=", 2)[0], setting.split("=", 2)[1]);
    }
    fs = FileSystem.get(conf);
    var requests = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = requests.readLine()) != null; ) {
      try {
        var numbers = Arrays.stream(answer(line.split("\t"))).mapToObj(Double::toString);
        answers.println(numbers.collect(Collectors.joining("\t")));
      } catch (Exception error) {
        error.printStackTrace();
        answers.println("failed");
      }
    }
    System.exit(0);
  }

  static double[] answer(String[] words) throws Exception {
    if (words[0].equals("job")) {
      return Jobs.answer(fs, Arrays.copyOfRange(words, 1, words.length));
    }
    Path path = new Path(words[1]);
    long[] numbers = Arrays.stream(words).skip(2).mapToLong(Long::parseLong).toArray();
    switch (words[0]) {
      case "write":
        return write(path, numbers[0]);
      case "read":
        return read(path, numbers[0], false);
      case "verify":
        for (var block : fs.getFileBlockLocations(path, 0, numbers[0])) {
          check(block.getNames().length == 3, "a block lacks its three copies");
        }
        return read(path, numbers[0], true);
      case "local":
        try (var in = (HdfsDataInputStream) fs.open(path)) {
          in.readAllBytes();
          return new double[] {in.getReadStatistics().getTotalShortCircuitBytesRead() > 0 ? 1 : 0};
        }
      case "pread":
        return pread(path, (int) numbers[0], (int) numbers[1]);
      case "folders":
        for (int folder = 0; folder < FOLDERS; folder++) {
          fs.mkdirs(new Path(path, "" + folder));
        }
        return NOTHING;
      case "summary":
        var summary = fs.getContentSummary(path);
        return new double[] {summary.getFileCount(), summary.getSpaceConsumed()};
      case "remove":
        check(fs.delete(path, true), "nothing was removed");
        return NOTHING;
      default:
        return together((int) numbers[0], (int) numbers[1], n -> onFile(words[0], words[1], n));
    }
  }

  static void onFile(String verb, String top, int number) throws Exception {
    String folder = top + "/" + number % FOLDERS;
    Path path = new Path(folder + (verb.equals("delete") ? "/renamed" : "/file") + number);
    switch (verb) {
      case "create" -> fs.create(path, false).close();
      case "stat" -> check(fs.getFileStatus(path).getLen() == 0, "a file is not empty");
      case "rename" -> check(fs.rename(path, new Path(folder + "/renamed" + number)), "no rename");
      case "delete" -> check(fs.delete(path, false), "nothing was deleted");
      case "put" -> {
        try (var out = fs.create(path, false)) {
          out.write(payload, at((long) number * PAGE), PAGE);
        }
      }
      case "get" -> {
        try (var in = fs.open(path)) {
          compare(in.readNBytes(PAGE), (long) number * PAGE);
        }
      }
      default -> throw new IllegalArgumentException(verb);
    }
  }

  static double[] write(Path path, long length) throws Exception {
    long started = System.nanoTime();
    long[] laps = new long[(int) (length / STEP)];
    try (var out = fs.create(path, false)) {
      time(laps, 0, 1, step -> out.write(payload, at((long) step * STEP), STEP));
    }
    return finish(started, laps);
  }

  static double[] read(Path path, long length, boolean compares) throws Exception {
    long started = System.nanoTime();
    long[] laps = new long[(int) (length / STEP)];
    // Local reads go straight into a direct buffer, but into an array only through a copy.
    ByteBuffer buffer = ByteBuffer.allocateDirect(STEP);
    try (var in = fs.open(path)) {
      time(laps, 0, 1, step -> {
        for (buffer.clear(); buffer.hasRemaining(); ) {
          check(in.read(buffer) > 0, "the file is too short");
        }
        if (compares) {
          var expected = ByteBuffer.wrap(payload, at((long) step * STEP), STEP);
          check(buffer.flip().equals(expected), "other bytes came back");
        }
      });
      check(in.read() < 0, "the file is too long");
    }
    return finish(started, laps);
  }

  static double[] pread(Path path, int callers, int calls) throws Exception {
    long pages = fs.getFileStatus(path).getLen() / PAGE;
    try (var in = fs.open(path)) {
      return together(callers, calls, call -> {
        long offset = call * 2_654_435_761L % pages * PAGE;
        byte[] page = new byte[PAGE];
        in.readFully(offset, page);
        compare(page, offset);
      });
    }
  }

  static double[] together(int callers, int calls, Call call) throws Exception {
    long[] laps = new long[calls];
    var work = new ArrayList<Callable<Void>>();
    for (int caller = 0; caller < callers; caller++) {
      int first = caller;
      work.add(() -> {
        time(laps, first, callers, call);
        return null;
      });
    }
    var threads = Executors.newFixedThreadPool(callers);
    try {
      long started = System.nanoTime();
      for (var done : threads.invokeAll(work)) {
        done.get();
      }
      return finish(started, laps);
    } finally {
      threads.shutdown();
    }
  }

  static void time(long[] laps, int first, int stride, Call call) throws Exception {
    for (int number = first; number < laps.length; number += stride) {
      long started = System.nanoTime();
      call.make(number);
      laps[number] = System.nanoTime() - started;
    }
  }

  static double[] finish(long started, long[] laps) {
    long whole = System.nanoTime() - started;
    Arrays.sort(laps);
    return new double[] {whole / 1e9, laps[(int) (laps.length * 99L / 100)] / 1e9};
  }

  static int at(long offset) {
    return (int) (offset % payload.length);
  }

  static void compare(byte[] found, long offset) {
    int start = at(offset);
    boolean isSame = Arrays.equals(found, 0, found.length, payload, start, start + PAGE);
    check(isSame, "other bytes came back");
  }

  static void check(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalStateException(otherwise);
    }
  }
}
