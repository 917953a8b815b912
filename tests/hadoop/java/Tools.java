import java.net.InetSocketAddress;
import java.util.Arrays;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.tools.DFSAdmin;
import org.apache.hadoop.hdfs.tools.DFSHAAdmin;
import org.apache.hadoop.hdfs.tools.DFSck;
import org.apache.hadoop.hdfs.tools.GetGroups;
import org.apache.hadoop.hdfs.tools.StoragePolicyAdmin;
import org.apache.hadoop.hdfs.tools.snapshot.LsSnapshot;
import org.apache.hadoop.hdfs.tools.snapshot.LsSnapshottableDir;
import org.apache.hadoop.hdfs.tools.snapshot.SnapshotDiff;
import org.apache.hadoop.tools.DistCp;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** The operators' commands of `hdfs` and `hadoop`, by the names that they have there. */
public class Tools {
  static Object run(String name, String[] words) {
    var conf = new HdfsConfiguration();
    // Some of them close their file system.
    conf.setBoolean("fs.hdfs.impl.disable.cache", true);
    try {
      Tool tool = switch (name) {
        case "dfsadmin" -> new DFSAdmin();
        case "distcp" -> new DistCp(conf, null);
        case "fsck" -> new DFSck(conf);
        case "groups" -> new GetGroups(conf);
        case "haadmin" -> new DFSHAAdmin();
        case "lsSnapshot" -> new LsSnapshot();
        case "lsSnapshottableDir" -> new LsSnapshottableDir();
        case "snapshotDiff" -> new SnapshotDiff(conf);
        case "storagepolicies" -> new StoragePolicyAdmin(conf);
        default -> throw new IllegalArgumentException(name);
      };
      return ToolRunner.run(conf, tool, words);
    } catch (Exception error) {
      System.out.println(error);
      return "thrown";
    }
  }

  /** Writes a file with a copy on each of the favoured nodes, and returns where its block went. */
  static String place(DistributedFileSystem fs, Path path, String[] favoured) throws Exception {
    var nodes = Arrays.stream(favoured).map(address -> address.split(":"))
        .map(parts -> new InetSocketAddress(parts[0], Integer.parseInt(parts[1])));
    var builder = fs.createFile(path).replication((short) favoured.length);
    try (var out = builder.favoredNodes(nodes.toArray(InetSocketAddress[]::new)).build()) {
      out.write(1);
    }
    return String.join(" ", fs.getFileBlockLocations(path, 0, 1)[0].getNames());
  }
}
