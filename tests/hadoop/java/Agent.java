import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream.SyncFlag;
import org.apache.hadoop.util.ToolRunner;

/**
 * One Java client that obeys lines of tab-separated words, which spares a JVM's start for each. After
 * whatever a command prints comes a line with a NUL and its result.
 */
public class Agent {
  private final Configuration conf = new Configuration();
  private HdfsDataOutputStream out;
  private FutureTask<Object> work;
  private volatile boolean stops;
  /** How many bytes the work has flushed, or read. */
  private volatile long progress;

  public static void main(String[] none) throws Exception {
    System.setErr(System.out);
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var agent = new Agent();
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split("\t", -1);
      Object result = agent.obey(words[0], Arrays.copyOfRange(words, 1, words.length));
      System.out.println("\0" + result);
    }
    System.exit(0);
  }

  private Object obey(String verb, String[] words) throws Exception {
    var fs = (DistributedFileSystem) FileSystem.get(conf);
    switch (verb) {
      case "fs":
        var own = new Configuration();
        // A cached client would keep the settings that it was made with.
        own.setBoolean("fs.hdfs.impl.disable.cache", words[0].startsWith("-D"));
        return ToolRunner.run(own, new FsShell(), words);
      case "admin":
        return Tools.run(words[0], Arrays.copyOfRange(words, 1, words.length));
      case "place":
        return Tools.place(fs, new Path(words[0]), Arrays.copyOfRange(words, 1, words.length));
      case "calls":
        return Calls.print(fs);
      case "snapshot-calls":
        return SnapshotCalls.print(fs, URI.create(words[0]));
      case "step":
        return Snapshots.step(fs, words);
      case "diff":
        var root = new Path(words[0]);
        return Snapshots.diff(root.getFileSystem(conf), root, words[1], words[2]);
      case "read-at":
        try (var in = fs.open(new Path(words[0]))) {
          byte[] bytes = new byte[Integer.parseInt(words[2])];
          in.readFully(Long.parseLong(words[1]), bytes);
          return HexFormat.of().formatHex(bytes);
        }
      case "create":
        out = (HdfsDataOutputStream) fs.create(new Path(words[0]), true, 4096, (short) 3, Long.parseLong(words[1]));
        progress = 0;
        return 0;
      case "write":
        return write(Integer.parseInt(words[0]));
      case "sync":
        out.hsync(java.util.EnumSet.of(SyncFlag.UPDATE_LENGTH));
        return progress;
      case "close":
        out.close();
        return progress;
      case "keep-writing":
        var lengths = new Random(1);
        return repeat(() -> write(1 + lengths.nextInt(3000)));
      case "follow":
        progress = 0;
        return repeat(() -> readOn(fs, new Path(words[0])));
      case "progress":
        return work.isDone() ? work.get() : progress;
      case "stop":
        stops = true;
        return work.get();
      case "pipeline":
        var nodes = ((org.apache.hadoop.hdfs.DFSOutputStream) out.getWrappedStream()).getPipeline();
        if (nodes == null) {
          return "";
        }
        return String.join(" ", Arrays.stream(nodes).map(node -> node.getHostName()).toList());
      case "recover":
        return fs.recoverLease(new Path(words[0]));
      default:
        throw new IllegalArgumentException(verb);
    }
  }

  private static byte at(long offset) {
    return (byte) (offset % 251);
  }

  private long write(int length) throws IOException {
    byte[] bytes = new byte[length];
    for (int index = 0; index < length; index++) {
      bytes[index] = at(progress + index);
    }
    out.write(bytes);
    out.hflush();
    return progress += length;
  }

  private long readOn(FileSystem fs, Path path) throws IOException {
    try (var in = fs.open(path)) {
      in.seek(progress);
      for (byte found : in.readAllBytes()) {
        if (found != at(progress++)) {
          throw new IOException("a wrong byte before " + progress);
        }
      }
    }
    return progress;
  }

  private int repeat(Callable<Long> step) {
    stops = false;
    work = new FutureTask<>(() -> {
      while (!stops) {
        step.call();
        Thread.sleep(5);
      }
      return step.call();
    });
    new Thread(work).start();
    return 0;
  }
}
