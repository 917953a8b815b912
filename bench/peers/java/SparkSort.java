import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.api.java.function.ForeachPartitionFunction;
import org.apache.spark.sql.Encoders;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.api.java.UDF1;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.util.SerializableConfiguration;

/**
 * TeraSort on Spark. A request is the input, the output and the number of parts; the answer is the
 * seconds. It uses Spark's binary rows and their sorter. Like the other contestants it takes the
 * parts' borders from a small sample, where Spark's own `sort` would read the input twice.
 */
public class SparkSort {
  static final int SAMPLE = 20_000;

  public static void main(String[] args) throws Exception {
    SparkSession spark = SparkSession.builder().getOrCreate();
    var requests = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = requests.readLine()) != null; ) {
      String[] words = line.split("\t");
      long started = System.nanoTime();
      sort(spark, words[0], words[1], Integer.parseInt(words[2]));
      System.out.println((System.nanoTime() - started) / 1e9);
      // Spark deletes a shuffle's files when the collector finds it unused.
      System.gc();
    }
    spark.stop();
  }

  static void sort(SparkSession spark, String input, String output, int parts) {
    var context = JavaSparkContext.fromSparkContext(spark.sparkContext());
    var records = context.binaryRecords(input, 100);
    List<byte[]> sample = records.take(SAMPLE).stream().sorted(Arrays::compareUnsigned).toList();
    byte[][] borders = new byte[parts - 1][];
    Arrays.setAll(borders, part -> sample.get((part + 1) * sample.size() / parts));
    UDF1<byte[], Integer> partOf =
        record -> Math.abs(Arrays.binarySearch(borders, record, Arrays::compareUnsigned) + 1);
    var part = functions.udf(partOf, DataTypes.IntegerType).apply(functions.col("value"));
    var conf = new SerializableConfiguration(context.hadoopConfiguration());
    ForeachPartitionFunction<byte[]> store = sorted -> {
      Path path = new Path(output, String.format("part-%05d", TaskContext.getPartitionId()));
      var file = path.getFileSystem(conf.value()).create(path, (short) 1);
      try (var out = new BufferedOutputStream(file, 1 << 20)) {
        while (sorted.hasNext()) {
          out.write(sorted.next());
        }
      }
    };
    spark.createDataset(records.rdd(), Encoders.BINARY())
        .repartitionById(parts, part)
        .sortWithinPartitions("value")
        .foreachPartition(store);
  }
}
