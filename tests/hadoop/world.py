"""The clusters and clients that the tests share. Each is started when it is first needed."""

import atexit
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from servers import HOST, HTTP, LOG4J, Hdfs, free_ports

MIB = 1 << 20
STACK = contextlib.ExitStack()
atexit.register(STACK.close)
HOME = Path(tempfile.mkdtemp())
STACK.callback(shutil.rmtree, HOME)
ENV = {key: value for key, value in os.environ.items() if not key.startswith("HADOOP_")}
ENV |= {"KEELFS_CONFIG": str(HOME / "cluster/client.toml"), "LC_ALL": "C.UTF-8", "TZ": "UTC"}
# One contract test reads what distcp logs.
QUIET = f"""{LOG4J.replace("WARN", "FATAL")}
log4j.logger.org.apache.hadoop.tools=INFO,none
log4j.additivity.org.apache.hadoop.tools=false
log4j.appender.none=org.apache.log4j.varia.NullAppender
"""
USER = subprocess.check_output(["id", "-un"], text=True).strip()


def keelfs(*args, data=None, check=True):
    command = [ENV["KEELFS"], *map(str, args)]
    done = subprocess.run(command, env=ENV, input=data, capture_output=True, check=False)
    assert done.returncode == 0 or not check, done.stderr + done.stdout[-3000:]
    return done.stdout


def wait_for(what, probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def java(conf, main):
    flags = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    classpath = f"{conf}:{os.environ['HADOOP_JARS']}"
    return ["java", *flags, f"-Djava.io.tmpdir={HOME}", "-cp", classpath, main]


class Cluster:
    """Three NameNodes and four DataNodes, which compact all the time."""

    def __init__(self):
        self.dir, self.conf = HOME / "cluster", HOME / "conf"
        STACK.callback(keelfs, "local", "stop", "--dir", self.dir)
        settings = "block_size=1MiB compaction_interval=200ms heartbeat=300ms superseded_grace=1s"
        flags = [f"--set={setting}" for setting in settings.split()]
        self.start("--namenodes=3", "--datanodes=4", *flags)
        keelfs("admin", "hadoop-config", self.conf)
        (self.conf / "log4j.properties").write_text(QUIET)

    def start(self, *flags):
        keelfs("local", "start", "--dir", self.dir, *flags)

    def status(self):
        return json.loads(keelfs("local", "status", "--dir", self.dir, "--json"))

    def node(self, **wanted):
        return next(node for node in self.status()["nodes"] if wanted.items() <= node.items())

    def kill(self, **wanted):
        os.kill(self.node(**wanted)["pid"], signal.SIGKILL)

    def blocks(self, path):
        url = f"{self.status()['webhdfs_url']}/webhdfs/v1{path}?op=GETFILEBLOCKLOCATIONS"
        with HTTP.open(url) as answer:
            return json.load(answer)["BlockLocations"]["BlockLocation"]

    def await_health(self):
        fsck = [ENV["KEELFS"], "admin", "fsck"]
        wait_for("fsck", lambda: subprocess.call(fsck, env=ENV, stdout=subprocess.DEVNULL) == 0)


class Agent:
    """A Java client, as `java/Agent.java` describes."""

    def __init__(self, conf, env=ENV):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        self.process = STACK.enter_context(subprocess.Popen(java(conf, "Agent"), env=env, **pipes))
        STACK.callback(self.process.kill)

    def exchange(self, *words):
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        printed = ""
        while "\0" not in printed:
            line = self.process.stdout.readline()
            assert line, f"{words} ended the client:\n{printed}"
            printed += line
        return printed.removesuffix("\n").split("\0")

    def ask(self, *words):
        return self.exchange(*words)[1]

    def fs(self, *words, status="0"):
        printed, result = self.exchange("fs", *words)
        assert result == status, f"{words}: {printed}"
        return printed

    def admin(self, line, status="0"):
        printed, result = self.exchange("admin", *line.split())
        assert result == status, f"{line}: {result}: {printed}"
        return printed

    def get(self, path):
        local = Path(tempfile.mkdtemp(dir=HOME)) / "copy"
        self.fs("-get", path, local)
        return local.read_bytes()


@functools.cache
def cluster():
    return Cluster()


@functools.cache
def ours():
    return Agent(cluster().conf)


@functools.cache
def real_hdfs():
    web = f"{HOST}:{free_ports(1)[0]}"
    settings = {
        "dfs.namenode.http-address": web,
        # A truncate waits for the DataNode's next heartbeat, and a close for its report.
        "dfs.heartbeat.interval": "100ms",
        "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 10,
        "dfs.client.block.write.locateFollowingBlock.retries": 12,
    }
    hdfs = Hdfs(STACK, HOME / "hdfs", settings)
    hdfs.web_authority = web
    (hdfs.conf / "log4j.properties").write_text(QUIET)
    return hdfs


@functools.cache
def theirs():
    return Agent(real_hdfs().conf)


@functools.cache
def mount():
    cluster()
    (place := HOME / "mnt").mkdir()
    keelfs("mount", place, "--background")
    STACK.callback(subprocess.check_call, ["umount", "--lazy", place])
    return place


def local_file(data):
    handle, path = tempfile.mkstemp(dir=HOME)
    with open(handle, "wb") as file:
        file.write(data)
    return path
