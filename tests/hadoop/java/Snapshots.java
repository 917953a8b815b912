import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.stream.Collectors;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Options.Rename;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.web.WebHdfsFileSystem;

/** The steps of a history, and the diffs between its snapshots. */
public class Snapshots {
  /** Does what {@code words} say: a verb, a path, and what else the verb takes. */
  static Object step(DistributedFileSystem fs, String[] words) throws Exception {
    var path = new Path(words[1]);
    String more = words.length > 2 ? words[2] : "";
    switch (words[0]) {
      case "mkdir" -> fs.mkdirs(path);
      case "write", "append" -> {
        try (var out = words[0].equals("write") ? fs.create(path, (short) 1) : fs.append(path)) {
          out.writeBytes(more);
        }
      }
      case "truncate" -> {
        // HDFS cuts a block in the background, once the DataNode has next been heard from.
        for (boolean done = fs.truncate(path, Long.parseLong(more)); !done; done = fs.isFileClosed(path)) {
          Thread.sleep(10);
        }
      }
      case "delete" -> fs.delete(path, true);
      case "rename" -> fs.rename(path, new Path(more), Rename.OVERWRITE);
      case "chmod" -> fs.setPermission(path, new FsPermission(more));
      case "setrep" -> fs.setReplication(path, Short.parseShort(more));
      case "xattr" -> fs.setXAttr(path, "user.a", more.getBytes(StandardCharsets.UTF_8));
      case "touch" -> fs.setTimes(path, Long.parseLong(more), -1);
      case "allow" -> fs.allowSnapshot(path);
      case "snapshot" -> fs.createSnapshot(path, more);
      case "forget" -> fs.deleteSnapshot(path, more);
      default -> throw new IllegalArgumentException(words[0]);
    }
    return 0;
  }

  /** The entries of a diff, sorted and joined by commas. An empty name is the tree as it is now. */
  static String diff(FileSystem fs, Path root, String from, String to) throws IOException {
    var report = fs instanceof WebHdfsFileSystem web
        ? web.getSnapshotDiffReport(root, from, to)
        : ((DistributedFileSystem) fs).getSnapshotDiffReport(root, from, to);
    return report.getDiffList().stream().map(entry -> entry.toString().replace('\t', ' ')).sorted()
        .collect(Collectors.joining(","));
  }
}
