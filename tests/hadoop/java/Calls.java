import static org.apache.hadoop.hdfs.protocol.HdfsConstants.QUOTA_DONT_SET;
import static org.apache.hadoop.hdfs.protocol.HdfsConstants.QUOTA_RESET;

import java.io.IOException;
import java.security.PrivilegedExceptionAction;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Options.Rename;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.SafeModeAction;
import org.apache.hadoop.fs.XAttrSetFlag;
import org.apache.hadoop.fs.permission.FsAction;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.security.UserGroupInformation;

/** Prints the result or the exception of many calls, so that two file systems can be compared. */
public class Calls {
  interface Action {
    void run() throws Exception;
  }

  private static final FsPermission MODE = new FsPermission((short) 0755);
  static int count;

  static void ask(String name, Callable<Object> call) {
    Object result;
    try {
      result = call.call();
    } catch (RemoteException error) {
      result = "wrapped " + error.getClassName();
    } catch (Exception error) {
      result = error.getClass().getName();
    }
    System.out.println(++count + ". " + name + "\t" + result);
  }

  static void act(String name, Action action) {
    ask(name, () -> {
      action.run();
      return "done";
    });
  }

  private static Path at(String name) {
    return new Path("/calls/" + name);
  }

  /** The file f, the empty directory e and the directory d with the file d/g. */
  private static void reset(FileSystem fs) throws IOException {
    fs.delete(at(""), true);
    fs.mkdirs(at("e"));
    fs.create(at("d/g")).close();
    try (var out = fs.create(at("f"), (short) 1)) {
      out.write(new byte[1000]);
    }
  }

  static int print(DistributedFileSystem fs) throws Exception {
    reset(fs);
    String[] names = {"f", "d", "e", "none", "none/x", "f/x"};
    for (String name : names) {
      questions(fs, name, at(name));
    }
    for (String name : names) {
      changes(fs, name);
    }
    for (String from : new String[] {"f", "d", "none"}) {
      for (String to : new String[] {"f", "d", "e", "d/g", "d/new", "none/x", "f/x"}) {
        renames(fs, from, to);
      }
    }
    attributes(fs);
    leases(fs);
    quotas(fs);
    permissions(fs);
    act("a long name", () -> fs.mkdirs(at("x".repeat(256))));
    act("replication 0", () -> fs.create(at("z"), (short) 0));
    act("truncate to more", () -> fs.truncate(at("f"), 1001));
    act("concat of nothing", () -> fs.concat(at("f"), new Path[0]));
    act("concat with itself", () -> fs.concat(at("f"), new Path[] {at("f")}));
    act("concat of a missing file", () -> fs.concat(at("f"), new Path[] {at("none")}));
    ask("delete the root", () -> fs.delete(new Path("/"), false));
    ask("rename the root", () -> fs.rename(new Path("/"), at("root")));
    ask("enclosing root", () -> fs.getEnclosingRoot(at("f")).toUri().getPath());
    ask("trash root", () -> fs.getTrashRoot(at("f")).toUri().getPath());
    ask("token", () -> fs.getDelegationToken("renewer"));
    ask("space", () -> fs.getStatus().getCapacity() > 0 && fs.getMissingBlocksCount() == 0);
    ask("nodes", () -> fs.getDataNodeStats()[0].getCapacity() > 0);
    ask("enter safe mode", () -> fs.setSafeMode(SafeModeAction.ENTER));
    act("mkdirs in safe mode", () -> fs.mkdirs(at("safe")));
    ask("leave safe mode", () -> fs.setSafeMode(SafeModeAction.LEAVE));
    return count;
  }

  static void questions(DistributedFileSystem fs, String name, Path path) {
    ask("status of " + name, () -> {
      var status = fs.getFileStatus(path);
      return Arrays.asList(status.isDirectory(), status.getLen(), status.getPermission(), status.getOwner());
    });
    ask("list " + name, () -> Arrays.stream(fs.listStatus(path)).map(one -> one.getPath().getName()).toList());
    ask("read " + name, () -> fs.open(path).readAllBytes().length);
    ask("blocks of " + name, () -> fs.getFileBlockLocations(path, 0, 5000).length);
    ask("summary of " + name, () -> fs.getContentSummary(path).toString(false));
    ask("quota of " + name, () -> fs.getQuotaUsage(path).getFileAndDirectoryCount());
    ask("checksum of " + name, () -> fs.getFileChecksum(path));
    ask("is closed: " + name, () -> fs.isFileClosed(path));
    ask("ACL of " + name, () -> fs.getAclStatus(path).getEntries());
    ask("attributes of " + name, () -> fs.getXAttrs(path).keySet());
    ask("storage of " + name, () -> fs.getStoragePolicy(path).getName());
    act("access to " + name, () -> fs.access(path, FsAction.READ));
  }

  private static void changes(DistributedFileSystem fs, String name) throws IOException {
    Path path = at(name);
    ask("recover " + name, () -> fs.recoverLease(path));
    ask("replicate " + name, () -> fs.setReplication(path, (short) 1));
    act("chmod " + name, () -> fs.setPermission(path, MODE));
    act("chown " + name, () -> fs.setOwner(path, null, "staff"));
    act("touch " + name, () -> fs.setTimes(path, 5000, -1));
    act("append to " + name, () -> fs.append(path).close());
    ask("truncate " + name, () -> fs.truncate(path, 0));
    act("create " + name + " without parents", () -> fs.createNonRecursive(path, false, 4096, (short) 1, 1 << 20, null).close());
    ask("delete " + name, () -> fs.delete(path, false));
    reset(fs);
    var replace = EnumSet.of(CreateFlag.OVERWRITE);
    act("replace " + name, () -> fs.create(path, MODE, replace, 4096, (short) 1, 1 << 20, null).close());
    ask("mkdir " + name, () -> fs.mkdir(path, MODE));
    ask("mkdirs " + name, () -> fs.mkdirs(path));
    reset(fs);
    act("overwrite " + name, () -> fs.create(path, true).close());
    reset(fs);
  }

  private static void renames(DistributedFileSystem fs, String from, String to) throws IOException {
    String ends = from + " to " + to;
    act("rename2 " + ends, () -> fs.rename(at(from), at(to), Rename.NONE));
    resetIfMoved(fs, from);
    act("rename2 over: " + ends, () -> fs.rename(at(from), at(to), Rename.OVERWRITE));
    resetIfMoved(fs, from);
    ask("rename " + ends, () -> fs.rename(at(from), at(to)));
    resetIfMoved(fs, from);
  }

  private static void resetIfMoved(FileSystem fs, String name) throws IOException {
    if (!name.equals("none") && !fs.exists(at(name))) {
      reset(fs);
    }
  }

  private static void attributes(DistributedFileSystem fs) {
    Path file = at("f");
    for (String name : new String[] {"user.a", "trusted.b", "system.c"}) {
      act("replace " + name, () -> fs.setXAttr(file, name, new byte[1], EnumSet.of(XAttrSetFlag.REPLACE)));
      act("get " + name, () -> fs.getXAttr(file, name));
      act("set " + name, () -> fs.setXAttr(file, name, new byte[] {7}));
      act("add " + name, () -> fs.setXAttr(file, name, new byte[1], EnumSet.of(XAttrSetFlag.CREATE)));
      ask("get " + name, () -> Arrays.toString(fs.getXAttr(file, name)));
    }
    ask("all attributes", () -> new TreeMap<>(fs.getXAttrs(file)).keySet());
    act("remove an attribute", () -> fs.removeXAttr(file, "user.a"));
    act("remove it again", () -> fs.removeXAttr(file, "user.a"));
    ask("names of attributes", () -> fs.listXAttrs(file));
    act("set times", () -> fs.setTimes(file, 1234567, 7654321));
    act("keep times", () -> fs.setTimes(file, -1, -1));
    ask("times", () -> fs.getFileStatus(file).getModificationTime() + " " + fs.getFileStatus(file).getAccessTime());
  }

  private static void leases(DistributedFileSystem fs) throws Exception {
    var out = fs.create(at("open"), (short) 1);
    out.write(new byte[700]);
    out.hflush();
    try (var other = (DistributedFileSystem) FileSystem.newInstance(fs.getConf())) {
      act("create an open file", () -> other.create(at("open"), false));
      act("append to an open file", () -> other.append(at("open")));
      act("truncate an open file", () -> other.truncate(at("open"), 0));
      ask("an open file is closed", () -> other.isFileClosed(at("open")));
      ask("read an open file", () -> other.open(at("open")).readAllBytes().length);
      ask("rename an open file", () -> other.rename(at("open"), at("moved")));
      act("close it", out::close);
      ask("its length", () -> other.getFileStatus(at("moved")).getLen());
      var deleted = fs.create(at("open"));
      ask("delete an open file", () -> other.delete(at("open"), false));
      act("close it", deleted::close);
      var taken = fs.create(at("open"));
      ask("recover an empty file", () -> other.recoverLease(at("open")));
      taken.write(1);
      act("write to it", taken::close);
    }
  }

  private static void quotas(DistributedFileSystem fs) throws IOException {
    Path top = at("q");
    Callable<Object> usage = () -> {
      var quota = fs.getQuotaUsage(top);
      var summary = fs.getContentSummary(top);
      return Arrays.asList(quota.getQuota(), quota.getSpaceQuota(), quota.getFileAndDirectoryCount(),
          quota.getSpaceConsumed(), summary.getQuota(), summary.getSpaceQuota());
    };
    fs.mkdirs(top);
    act("a quota on a file", () -> fs.setQuota(at("f"), 5, QUOTA_DONT_SET));
    act("a quota on nothing", () -> fs.setQuota(at("none"), 5, QUOTA_DONT_SET));
    act("a quota of names", () -> fs.setQuota(top, 3, QUOTA_DONT_SET));
    act("mkdirs within it", () -> fs.mkdirs(at("q/a/b")));
    act("mkdirs past it", () -> fs.mkdirs(at("q/c")));
    act("create past it", () -> fs.create(at("q/c")).close());
    ask("rename past it", () -> fs.rename(at("f"), at("q/c")));
    act("rename2 past it", () -> fs.rename(at("f"), at("q/c"), Rename.NONE));
    ask("usage of names", usage);
    act("a quota of space", () -> fs.setQuota(top, QUOTA_RESET, 3 << 20));
    for (int blocks : new int[] {2, 3}) {
      act("write " + blocks + " blocks", () -> {
        try (var out = fs.create(at("q/" + blocks), false, 4096, (short) 1, 1 << 20)) {
          out.write(new byte[blocks << 20]);
        }
      });
    }
    fs.delete(at("q/3"), false);
    ask("replicate past it", () -> fs.setReplication(at("q/2"), (short) 2));
    ask("usage of space", usage);
    act("no quota", () -> fs.setQuota(top, QUOTA_DONT_SET, QUOTA_RESET));
    ask("usage with none", usage);
  }

  private static void permissions(DistributedFileSystem fs) throws Exception {
    fs.setPermission(at("d"), new FsPermission((short) 0700));
    PrivilegedExceptionAction<FileSystem> connect = () -> FileSystem.newInstance(fs.getConf());
    try (var other = (DistributedFileSystem) UserGroupInformation.createRemoteUser("outsider").doAs(connect)) {
      ask("another user reads", () -> other.open(at("f")).read());
      act("another user looks inside", () -> other.getFileStatus(at("d/g")));
      act("another user lists", () -> other.listStatus(at("d")));
      act("another user creates", () -> other.create(at("new")));
      act("another user appends", () -> other.append(at("f")));
      act("another user deletes", () -> other.delete(at("f"), false));
      act("another user renames", () -> other.rename(at("f"), at("new")));
      act("another user chmods", () -> other.setPermission(at("f"), MODE));
      act("another user replicates", () -> other.setReplication(at("f"), (short) 2));
      act("another user recovers", () -> other.recoverLease(at("f")));
      act("another user asks to write", () -> other.access(at("f"), FsAction.WRITE));
      act("another user sets a quota", () -> other.setQuota(at("e"), 5, QUOTA_DONT_SET));
      act("another user enters safe mode", () -> other.setSafeMode(SafeModeAction.ENTER));
      ask("another user asks for safe mode", () -> other.setSafeMode(SafeModeAction.GET));
    }
  }
}
