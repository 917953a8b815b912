import java.io.BufferedInputStream;
import java.util.Arrays;
import java.util.zip.CRC32C;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.examples.WordCount;
import org.apache.hadoop.examples.terasort.TeraSort;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.streaming.StreamJob;
import org.apache.hadoop.tools.DistCp;
import org.apache.hadoop.util.ToolRunner;

/** Hadoop's programs in the driver's warm JVM, and the judge of every contestant's sorting. */
class Jobs {
  static final int KEY = 10;
  static final int RECORD = 100;

  static double[] answer(FileSystem fs, String[] words) throws Exception {
    var conf = new Configuration(fs.getConf());
    String[] args = Arrays.copyOfRange(words, 1, words.length);
    if (words[0].equals("summarize")) {
      return summarize(fs, new Path(args[0]));
    }
    long started = System.nanoTime();
    int status = switch (words[0]) {
      case "fs" -> ToolRunner.run(conf, new FsShell(), args);
      case "terasort" -> ToolRunner.run(conf, new TeraSort(), args);
      case "streaming" -> ToolRunner.run(conf, new StreamJob(), args);
      case "distcp" -> ToolRunner.run(conf, new DistCp(conf, null), args);
      case "wordcount" -> countWords(conf, args);
      default -> throw new IllegalArgumentException(words[0]);
    };
    Driver.check(status == 0, "the job failed");
    return new double[] {(System.nanoTime() - started) / 1e9};
  }

  /** The example's own classes. Its `main` would end the JVM. */
  static int countWords(Configuration conf, String[] args) throws Exception {
    Job job = Job.getInstance(conf);
    FileInputFormat.setInputPaths(job, args[0]);
    FileOutputFormat.setOutputPath(job, new Path(args[1]));
    job.setNumReduceTasks(Integer.parseInt(args[2]));
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    job.setMapperClass(WordCount.TokenizerMapper.class);
    job.setCombinerClass(WordCount.IntSumReducer.class);
    job.setReducerClass(WordCount.IntSumReducer.class);
    return job.waitForCompletion(false) ? 0 : 1;
  }

  /** The parts' records, the sum of their CRCs in 48 bits, their descents, and the most copies. */
  static double[] summarize(FileSystem fs, Path folder) throws Exception {
    long records = 0;
    long sum = 0;
    long descents = 0;
    int copies = 0;
    byte[] record = new byte[RECORD];
    byte[] last = new byte[KEY];
    var crc = new CRC32C();
    for (var part : fs.globStatus(new Path(folder, "part-*"))) {
      Driver.check(part.getLen() % RECORD == 0, "a part ends within a record");
      copies = Math.max(copies, part.getReplication());
      try (var in = new BufferedInputStream(fs.open(part.getPath()), 1 << 20)) {
        while (in.readNBytes(record, 0, RECORD) > 0) {
          records++;
          descents += Arrays.compareUnsigned(record, 0, KEY, last, 0, KEY) < 0 ? 1 : 0;
          System.arraycopy(record, 0, last, 0, KEY);
          crc.reset();
          crc.update(record);
          sum += crc.getValue();
        }
      }
    }
    return new double[] {records, sum % (1L << 48), descents, copies};
  }
}
