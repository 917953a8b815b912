import static org.apache.hadoop.hdfs.protocol.HdfsConstants.QUOTA_DONT_SET;

import java.io.IOException;
import java.net.URI;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Options.Rename;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.SafeModeAction;
import org.apache.hadoop.fs.permission.AclEntry;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.web.WebHdfsFileSystem;
import org.apache.hadoop.security.UserGroupInformation;

/** As {@link Calls}, for the calls about snapshots and for other calls on paths in snapshots. */
public class SnapshotCalls extends Calls {
  private static final String[] PLACES = {"plain", "f", "none", "f/x", "d/sub", "d/.snapshot", "d/.snapshot/one"};

  private static Path at(String name) {
    return new Path("/snapshot-calls/" + name);
  }

  /** The directory d has the snapshot `one`, and has since lost the file `gone` and gained `new`. */
  static int print(DistributedFileSystem fs, URI web) throws Exception {
    fs.mkdirs(at("plain"));
    for (String name : new String[] {"f", "d/f", "d/gone", "d/sub/g"}) {
      try (var out = fs.create(at(name), (short) 1)) {
        out.write(new byte[1000]);
      }
    }
    fs.setXAttr(at("d/f"), "user.a", new byte[1]);
    act("allow", () -> fs.allowSnapshot(at("d")));
    act("allow again", () -> fs.allowSnapshot(at("d")));
    ask("no snapshots yet", () -> Arrays.toString(fs.getSnapshotListing(at("d"))));
    ask("an empty .snapshot", () -> fs.listStatus(at("d/.snapshot")).length);
    ask("create", () -> fs.createSnapshot(at("d"), "one").toUri().getPath());
    fs.delete(at("d/gone"), false);
    fs.create(at("d/new")).close();
    fs.removeXAttr(at("d/f"), "user.a");

    names(fs, "");
    for (String name : PLACES) {
      roots(fs, name);
    }
    for (String name : new String[] {"one", "one/f", "one/gone", "one/sub", "one/new", "none"}) {
      questions(fs, name, at("d/.snapshot/" + name));
    }
    for (String name : new String[] {"", "/one", "/one/f", "/one/new", "/none"}) {
      changes(fs, "d/.snapshot" + name);
    }
    ask("mkdirs beneath a missing .snapshot", () -> fs.mkdirs(at("plain/.snapshot/one")));
    removals(fs, "");
    space(fs);
    permissions(fs);
    fs.setSafeMode(SafeModeAction.ENTER);
    act("create in safe mode", () -> fs.createSnapshot(at("d"), "safe"));
    fs.setSafeMode(SafeModeAction.LEAVE);
    try (var other = (WebHdfsFileSystem) FileSystem.newInstance(web, fs.getConf())) {
      overWeb(other);
    }
    act("delete", () -> fs.deleteSnapshot(at("d"), "one"));
    act("disallow", () -> fs.disallowSnapshot(at("d")));
    ask("the flag afterwards", () -> fs.getFileStatus(at("d")).isSnapshotEnabled());
    ask(".snapshot afterwards", () -> fs.exists(at("d/.snapshot")));
    ask("make .snapshot", () -> fs.mkdirs(at("d/.snapshot")));
    ask("delete the directory afterwards", () -> fs.delete(at(""), true));
    return count;
  }

  private static void names(FileSystem fs, String how) {
    Path root = at("d");
    ask(how + "the default name", () -> {
      String name = fs.createSnapshot(root).getName();
      fs.deleteSnapshot(root, name);
      return name.replaceAll("\\d", "0");
    });
    act(how + "create a second", () -> fs.createSnapshot(root, "two é"));
    for (String name : new String[] {"one", ".snapshot", "..", "a/b", "a:b", "x".repeat(256)}) {
      String shown = name.length() > 20 ? "a long name" : name;
      act(how + "create " + shown, () -> fs.createSnapshot(root, name));
      act(how + "rename to " + shown, () -> {
        fs.renameSnapshot(root, "two é", name);
        fs.renameSnapshot(root, name, "two é");
      });
    }
    act(how + "rename to the same", () -> fs.renameSnapshot(root, "one", "one"));
    act(how + "rename a missing one", () -> fs.renameSnapshot(root, "none", "other"));
    act(how + "rename", () -> fs.renameSnapshot(root, "two é", "three"));
    ask(how + "list", () -> list(fs, root));
    ask(how + "roots", () -> listRoots(fs));
    for (String ends : new String[] {"one three", "three one", "one one", "one ", " one", " ", "one none", "none "}) {
      String[] end = ends.split(" ", -1);
      ask(how + "diff of '" + ends + "'", () -> Snapshots.diff(fs, root, end[0], end[1]));
    }
    act(how + "delete the second", () -> fs.deleteSnapshot(root, "three"));
    act(how + "delete it again", () -> fs.deleteSnapshot(root, "three"));
    for (String name : new String[] {"d", "d/sub", "d/.snapshot", "d/.snapshot/one"}) {
      ask(how + "the flag of " + name, () -> fs.getFileStatus(at(name)).isSnapshotEnabled());
    }
  }

  private static List<String> list(FileSystem fs, Path root) throws IOException {
    var all = fs instanceof WebHdfsFileSystem web
        ? web.getSnapshotListing(root) : ((DistributedFileSystem) fs).getSnapshotListing(root);
    return Arrays.stream(all).map(one -> one.getFullPath() + " " + one.isDeleted() + " "
        + one.getDirStatus().getPermission()).toList();
  }

  private static List<String> listRoots(FileSystem fs) throws IOException {
    var all = fs instanceof WebHdfsFileSystem web
        ? web.getSnapshottableDirectoryList() : ((DistributedFileSystem) fs).getSnapshottableDirListing();
    return all == null ? null : Arrays.stream(all).map(one -> one.getFullPath() + " " + one.getSnapshotNumber())
        .filter(line -> line.startsWith(at("").toString())).toList();
  }

  /** Each call about snapshots, on a path that has none. */
  private static void roots(DistributedFileSystem fs, String name) {
    Path root = at(name);
    ask("list of " + name, () -> list(fs, root));
    ask("diff of " + name, () -> Snapshots.diff(fs, root, "one", ""));
    act("rename of " + name, () -> fs.renameSnapshot(root, "x", "y"));
    act("delete of " + name, () -> fs.deleteSnapshot(root, "x"));
    act("create of " + name, () -> fs.deleteSnapshot(root, fs.createSnapshot(root, "x").getName()));
    act("allow of " + name, () -> fs.allowSnapshot(root));
    act("disallow of " + name, () -> fs.disallowSnapshot(root));
  }

  private static void changes(DistributedFileSystem fs, String name) {
    Path path = at(name);
    var acl = AclEntry.parseAclSpec("user:bob:rwx", true);
    act("create " + name, () -> fs.create(path, false).close());
    act("overwrite " + name, () -> fs.create(path, true).close());
    act("append to " + name, () -> fs.append(path).close());
    ask("truncate " + name, () -> fs.truncate(path, 0));
    ask("mkdirs " + name, () -> fs.mkdirs(path));
    ask("delete " + name, () -> fs.delete(path, true));
    ask("rename from " + name, () -> fs.rename(path, at("out")));
    ask("rename to " + name, () -> fs.rename(at("f"), path));
    act("rename2 from " + name, () -> fs.rename(path, at("out"), Rename.NONE));
    act("rename2 to " + name, () -> fs.rename(at("f"), path, Rename.OVERWRITE));
    act("concat to " + name, () -> fs.concat(path, new Path[] {at("f")}));
    act("concat of " + name, () -> fs.concat(at("f"), new Path[] {path}));
    ask("replicate " + name, () -> fs.setReplication(path, (short) 2));
    act("chmod " + name, () -> fs.setPermission(path, new FsPermission((short) 0700)));
    act("chown " + name, () -> fs.setOwner(path, "bob", null));
    act("touch " + name, () -> fs.setTimes(path, 5000, -1));
    act("set an attribute of " + name, () -> fs.setXAttr(path, "user.b", new byte[1]));
    act("remove an attribute of " + name, () -> fs.removeXAttr(path, "user.a"));
    act("change the ACL of " + name, () -> fs.modifyAclEntries(path, acl));
    act("set a quota on " + name, () -> fs.setQuota(path, 50, QUOTA_DONT_SET));
    act("set the storage of " + name, () -> fs.setStoragePolicy(path, "HOT"));
    ask("recover " + name, () -> fs.recoverLease(path));
    act("ask to write " + name, () -> fs.access(path, FsAction.WRITE));
  }

  private static void removals(FileSystem fs, String how) {
    ask(how + "delete the root", () -> fs.delete(at("d"), true));
    ask(how + "delete the root alone", () -> fs.delete(at("d"), false));
    ask(how + "delete above the root", () -> fs.delete(at(""), true));
    ask(how + "rename the root", () -> fs.rename(at("d"), at("moved")) && fs.rename(at("moved"), at("d")));
  }

  private static void space(DistributedFileSystem fs) throws IOException {
    act("disallow with snapshots", () -> fs.disallowSnapshot(at("d")));
    act("move the root to the trash", () -> fs.rename(at("d"), at("trash"), Rename.TO_TRASH));
    var summary = fs.getContentSummary(at("d"));
    ask("space with snapshots", () -> summary.getSpaceConsumed() + " " + summary.getSnapshotSpaceConsumed());
    ask("summary without snapshots", () -> summary.toString(false, false, true));
    ask("summary with snapshots", () -> summary.toString(false, false, false).strip().replaceAll(" +", " "));
    fs.setQuota(at("d"), 100, 1 << 30);
    ask("quota with snapshots", () -> fs.getQuotaUsage(at("d")));
  }

  private static void permissions(DistributedFileSystem fs) throws Exception {
    fs.mkdirs(at("own"));
    fs.setOwner(at("own"), "outsider", null);
    fs.allowSnapshot(at("own"));
    PrivilegedExceptionAction<FileSystem> connect = () -> FileSystem.newInstance(fs.getConf());
    try (var other = (DistributedFileSystem) UserGroupInformation.createRemoteUser("outsider").doAs(connect)) {
      for (String name : new String[] {"d", "own"}) {
        String who = "another user, in " + name + ": ";
        act(who + "allow", () -> other.allowSnapshot(at(name)));
        act(who + "create", () -> other.createSnapshot(at(name), "one"));
        ask(who + "list", () -> list(other, at(name)));
        ask(who + "roots", () -> listRoots(other));
        ask(who + "diff", () -> Snapshots.diff(other, at(name), "one", ""));
        act(who + "rename", () -> other.renameSnapshot(at(name), "one", "one"));
        act(who + "delete", () -> other.deleteSnapshot(at(name), "one"));
        act(who + "disallow", () -> other.disallowSnapshot(at(name)));
      }
      ask("another user reads", () -> other.open(at("d/.snapshot/one/gone")).read());
    }
    ask("delete a root without snapshots", () -> fs.delete(at("own"), true));
    ask("roots afterwards", () -> listRoots(fs));
  }

  private static void overWeb(WebHdfsFileSystem fs) {
    act("web: allow", () -> fs.allowSnapshot(at("plain")));
    ask("web: no snapshots yet", () -> list(fs, at("plain")));
    act("web: disallow", () -> fs.disallowSnapshot(at("plain")));
    act("web: disallow with snapshots", () -> fs.disallowSnapshot(at("d")));
    names(fs, "web: ");
    removals(fs, "web: ");
    Path gone = at("d/.snapshot/one/gone");
    ask("web: read", () -> fs.open(gone).readAllBytes().length);
    ask("web: checksum", () -> fs.getFileChecksum(gone));
    ask("web: space", () -> fs.getContentSummary(at("d")).getSnapshotSpaceConsumed());
    act("web: create in a snapshot", () -> fs.create(gone.suffix("2")).close());
    act("web: overwrite in a snapshot", () -> fs.create(gone, true).close());
    act("web: append in a snapshot", () -> fs.append(gone).close());
    ask("web: delete in a snapshot", () -> fs.delete(gone, false));
  }
}
