"""KeelFS and HDFS, each as one NameNode and three DataNodes in one rack, and clients for them."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import machine
from .contest import Contest
from .machine import CORES, HOST, MIB, PROGRAMS, TOOLS, Word, require, run, start, until

KEELFS, TLS, JAVA = "KeelFS", "KeelFS with TLS", "Java on KeelFS"
HDFS, HDFS_SYNCED = "HDFS, unsynced", "HDFS, synced and local"
# KeelFS with short-circuit reads off, so reads use a socket as they would from another machine.
SOCKETS, NO_SHORT_CIRCUIT = "KeelFS without local reads", "--set=local_reads=false"

HDFS_SETTINGS = {
    "dfs.namenode.handler.count": 32,
    "io.file.buffer.size": 128 << 10,
    # Otherwise HDFS passes over a busy one of the three nodes, and writes only two copies.
    "dfs.namenode.redundancy.considerLoad": "false",
    # These only make a deleted file's space come back sooner.
    "dfs.heartbeat.interval": 1,
    "dfs.namenode.redundancy.interval.seconds": 1,
    "dfs.block.invalidate.limit": 100_000,
    # Neither store may spend its time on a scan of what was just written.
    "dfs.block.scanner.volume.bytes.per.second": 0,
    "dfs.block.local-path-access.user": "root",
}
HDFS_CLIENT_SETTINGS = {
    "io.file.buffer.size": 128 << 10,
    # The default makes many a close sleep for 400 ms.
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 5,
    "dfs.client.block.write.locateFollowingBlock.retries": 12,
    "dfs.client.socketcache.capacity": 128,
}
# HDFS's older short-circuit reads, which need no native library.
LOCAL_READS = {
    "dfs.client.read.shortcircuit": "true",
    "dfs.client.use.legacy.blockreader.local": "true",
}
JOB_SETTINGS = {
    # The local runner starts no JVMs, so on one machine it is faster than YARN.
    "mapreduce.framework.name": "local",
    "mapreduce.local.map.tasks.maximum": CORES,
    "mapreduce.local.reduce.tasks.maximum": CORES,
    "mapreduce.task.io.sort.factor": 64,
    "mapreduce.reduce.memory.totalbytes": 1 << 30,
    "mapreduce.fileoutputcommitter.algorithm.version": 2,
    "mapreduce.client.completion.pollinterval": 50,
    "mapreduce.client.progressmonitor.pollinterval": 50,
}
JVM = ["java", f"-Djava.io.tmpdir={tempfile.gettempdir()}", "-XX:-UsePerfData"]
LOG4J = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""


def java(conf: Path, *words: Word) -> list[Word]:
    classes = f"{conf}:{TOOLS / 'classes'}:{(TOOLS / 'classpath').read_text()}"
    return [*JVM, "-cp", classes, *words]


class Store:
    """`data` holds the replicas, and `conf` is a folder as for HADOOP_CONF_DIR."""

    def __init__(self, home: Path) -> None:
        self.home, self.conf, self.data = home, home / "conf", home / "data"
        self.conf.mkdir(parents=True)
        (self.conf / "log4j.properties").write_text(LOG4J)

    @contextmanager
    def space_returned(self) -> Iterator[None]:
        """On leaving the `with` block, waits until the nodes have freed the space used in it."""
        before = machine.bytes_in(self.data)
        yield
        until("replicas to be deleted", lambda: machine.bytes_in(self.data) < before + 128 * MIB)


class KeelFs(Store):
    def __init__(self, stack: ExitStack, home: Path, *flags: str) -> None:
        super().__init__(home)
        self.program: list[Word] = [PROGRAMS / "keelfs", "--config", self.data / "client.toml"]
        stack.callback(shutil.rmtree, home)
        self.local("start", "--racks=1", "--set=scrub_rate=0", *flags)
        stack.callback(self.local, "stop")

    def local(self, *words: str) -> str:
        return run(PROGRAMS / "keelfs", "local", *words, "--dir", self.data)

    def run(self, *words: Word) -> str:
        return run(*self.program, *words)

    def pids(self, role: str) -> list[int]:
        nodes = json.loads(self.local("status", "--json"))["nodes"]
        return [node["pid"] for node in nodes if node["role"] == role]


class Hdfs(Store):
    """An HDFS cluster. The constructor writes its configuration, and `start` runs it."""

    NAMENODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"

    def __init__(self, stack: ExitStack, home: Path, synced: bool = False) -> None:
        super().__init__(home)
        stack.callback(shutil.rmtree, home)
        self.stack, self.uri = stack, f"hdfs://{HOST}:{8020 + synced}"
        self.processes: dict[str, list[int]] = {}
        listeners = ["address", "ipc.address", "http.address"]
        settings = {
            "fs.defaultFS": self.uri,
            "dfs.datanode.synconclose": str(synced).lower(),
            "hadoop.tmp.dir": home,
            "dfs.namenode.http-address": f"{HOST}:0",
            "dfs.datanode.hostname": HOST,
            **{f"dfs.datanode.{name}": f"{HOST}:0" for name in listeners},
            **HDFS_SETTINGS,
        }
        entries = "".join(
            f"<property><name>{key}</name><value>{value}</value></property>"
            for key, value in settings.items()
        )
        for name in ["core-site.xml", "hdfs-site.xml"]:
            (self.conf / name).write_text(f"<configuration>{entries}</configuration>")
        # Maven's jars have no web pages, and the servers insist on their folders.
        for name in ["hdfs", "datanode", "static"]:
            (self.conf / "webapps" / name).mkdir(parents=True)

    def format(self) -> None:
        run(*java(self.conf, self.NAMENODE, "-format"))

    def start_datanodes(self) -> None:
        main = "org.apache.hadoop.hdfs.server.datanode.DataNode"
        for number in range(3):
            volume = f"-Ddfs.datanode.data.dir={self.data / str(number)}"
            self.spawn("datanode", java(self.conf, main, volume))

    def spawn(self, role: str, words: Sequence[Word]) -> None:
        process = start(self.stack, self.home / f"{role}.log", words)
        self.processes.setdefault(role, []).append(process.pid)

    def start(self, client: "Driver") -> None:
        """Returns after the first write with three copies."""
        self.format()
        self.spawn("namenode", java(self.conf, self.NAMENODE))
        self.start_datanodes()

        def write() -> bool:
            client.ask("job", "fs", "-rm", "-f", "/ready")
            client.ask("write", "/ready", 2 * MIB)
            return bool(client.ask("verify", "/ready", 2 * MIB))

        until("HDFS", write)

    def pids(self, role: str) -> list[int]:
        return self.processes[role]


class Driver:
    """A client's process, which lives through all rounds. See bench/src/driver.rs."""

    def __init__(self, stack: ExitStack, name: str, store: Store, words: Sequence[Word]) -> None:
        self.name, self.store, self.log = name, store, store.home / name / "log"
        self.process = start(stack, self.log, words, piped=True)

    def ask(self, *words: Word) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if answer in ("", "failed\n"):
            raise RuntimeError(f"{self.name} failed at {words}:\n{self.log.read_text()[-6000:]}")
        return [float(word) for word in answer.split()]


def native_client(contest: Contest, name: str, store: KeelFs) -> Driver:
    config = f"KEELFS_CONFIG={store.data / 'client.toml'}"
    words: list[Word] = ["env", config, PROGRAMS / "keelfs-bench", "driver", contest.payload]
    return Driver(contest.stack, name, store, words)


def java_client(contest: Contest, name: str, store: Store, local: bool = False) -> Driver:
    if isinstance(store, KeelFs):
        store.run("admin", "hadoop-config", store.conf)
    wanted = HDFS_CLIENT_SETTINGS | JOB_SETTINGS | (LOCAL_READS if local else {})
    settings = [f"{key}={value}" for key, value in wanted.items()]
    settings += [f"hadoop.tmp.dir={store.home / 'tmp'}"]
    words = java(store.conf, "-XX:+UseParallelGC", "Driver", contest.payload, *settings)
    return Driver(contest.stack, name, store, words)


def start_keelfs(contest: Contest) -> KeelFs:
    return KeelFs(contest.stack, contest.home / "keelfs")


def start_without_short_circuit(contest: Contest) -> KeelFs:
    return KeelFs(contest.stack, contest.home / "sockets", NO_SHORT_CIRCUIT)


def start_hdfs(contest: Contest, name: str, *, synced: bool, local: bool) -> tuple[Driver, str]:
    """Returns a client of a new cluster, and the cluster's URI."""
    store = Hdfs(contest.stack, contest.home / f"hdfs{synced:d}", synced)
    client = java_client(contest, name, store, local)
    store.start(client)
    # Hadoop's client falls back to a socket without a word.
    require(client.ask("local", "/ready") == [local], f"{name} reads in the other way")
    return client, store.uri


def clients(contest: Contest, reads: bool) -> list[Driver]:
    """Each way to call KeelFS and HDFS. Some differ only for work that `reads` files."""
    keelfs = start_keelfs(contest)
    found = [native_client(contest, KEELFS, keelfs)]
    if contest.peers:
        encrypted = KeelFs(contest.stack, contest.home / "tls", "--tls", NO_SHORT_CIRCUIT)
        found += [start_hdfs(contest, HDFS, synced=False, local=False)[0]]
        found += [start_hdfs(contest, HDFS_SYNCED, synced=True, local=True)[0]]
        if reads:
            found += [native_client(contest, SOCKETS, start_without_short_circuit(contest))]
        found += [java_client(contest, JAVA, keelfs), native_client(contest, TLS, encrypted)]
    return found
