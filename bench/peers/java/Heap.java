import java.lang.management.ManagementFactory;
import java.util.EnumSet;
import java.util.UUID;
import org.apache.hadoop.crypto.CryptoProtocolVersion;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.namenode.EditLogFileOutputStream;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.hdfs.server.protocol.DatanodeStorage;
import org.apache.hadoop.hdfs.server.protocol.ReceivedDeletedBlockInfo;
import org.apache.hadoop.hdfs.server.protocol.StorageReceivedDeletedBlocks;
import org.apache.hadoop.io.EnumSetWritable;

/**
 * Runs a NameNode, fills it with files like those of bench/src/namespace, and prints its live heap
 * at each count of files among the arguments. Its DataNodes are real, but are said to have received
 * blocks that nobody wrote.
 */
public class Heap {
  static final long BLOCK = 100_000_000;

  public static void main(String[] counts) throws Exception {
    // Only memory is measured.
    EditLogFileOutputStream.setShouldSkipFsyncForTesting(true);
    NameNode node = NameNode.createNameNode(new String[0], new HdfsConfiguration());
    var rpc = node.getRpcServer();
    var blocks = node.getNamesystem().getBlockManager();
    while (node.getNamesystem().getNumLiveDataNodes() < 3) {
      Thread.sleep(200);
    }
    // Their first full reports would take back what they are said to have.
    Thread.sleep(5000);
    var flags = new EnumSetWritable<>(EnumSet.of(CreateFlag.CREATE));
    long number = 0;
    for (String count : counts) {
      for (; number < Long.parseLong(count); number++) {
        String name = UUID.randomUUID().toString().substring(0, 20);
        String path = "/" + number / 1_000_000 + "/" + number / 1000 + "/" + name;
        long id = rpc.create(path, FsPermission.getFileDefault(), "heap", flags, true, (short) 3,
            128 << 20, CryptoProtocolVersion.supported(), null, null).getFileId();
        var located = rpc.addBlock(path, "heap", null, null, id, null, null);
        located.getBlock().setNumBytes(BLOCK);
        var received = new ReceivedDeletedBlockInfo[] {
          new ReceivedDeletedBlockInfo(located.getBlock().getLocalBlock(),
              ReceivedDeletedBlockInfo.BlockStatus.RECEIVED_BLOCK, null)
        };
        for (int copy = 0; copy < 3; copy++) {
          var holder = located.getLocations()[copy];
          String storage = located.getStorageIDs()[copy];
          node.getNamesystem().processIncrementalBlockReport(holder,
              new StorageReceivedDeletedBlocks(new DatanodeStorage(storage), received));
        }
        Driver.check(rpc.complete(path, "heap", located.getBlock(), id), "a file stays open");
      }
      Driver.check(blocks.getTotalBlocks() == number, "blocks are missing");
      Driver.check(blocks.getLowRedundancyBlocksCount() == 0, "replicas are missing");
      System.gc();
      System.out.println(ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed());
    }
    Runtime.getRuntime().halt(0);
  }
}
