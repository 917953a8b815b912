"""Throw-away servers on loopback. Each is stopped by the `ExitStack` that it is given."""

import json
import os
import socket
import subprocess
import time
import urllib.parse
import urllib.request

HOST = "127.0.0.1"
LOG4J = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""
# No proxy stands between a test and its own server.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_ports(count):
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def start(stack, command, log):
    process = subprocess.Popen(
        command,
        stdout=stack.enter_context(log.open("wb")),
        stderr=subprocess.STDOUT,
        cwd=log.parent,
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def await_success(probe, processes, home):
    deadline = time.monotonic() + 120
    while True:
        try:
            return probe()
        except (OSError, subprocess.CalledProcessError) as error:
            if time.monotonic() > deadline or any(one.poll() is not None for one in processes):
                logs = "".join(log.read_text()[-4000:] for log in home.glob("*.log"))
                raise RuntimeError(f"the server did not start:\n{logs}") from error
            time.sleep(0.3)


class Hdfs:
    """One NameNode and one DataNode. `conf` is a folder as for HADOOP_CONF_DIR."""

    def __init__(self, stack, home, more_settings=None):
        self.conf = home / "conf"
        self.conf.mkdir(parents=True)
        self.authority = f"{HOST}:{free_ports(1)[0]}"
        listeners = [
            "namenode.http-address",
            "datanode.address",
            "datanode.ipc.address",
            "datanode.http.address",
        ]
        self.write_site(
            self.conf / "core-site.xml",
            {"fs.defaultFS": f"hdfs://{self.authority}", "hadoop.tmp.dir": home},
        )
        settings = {
            "dfs.replication": 1,
            "dfs.blocksize": 1536 << 10,
            "dfs.datanode.hostname": HOST,
            **{f"dfs.{name}": f"{HOST}:0" for name in listeners},
            **(more_settings or {}),
        }
        self.write_site(self.conf / "hdfs-site.xml", settings)
        (self.conf / "log4j.properties").write_text(LOG4J)
        # Maven's jars have no web pages, and the servers insist on their folders.
        for name in ["hdfs", "datanode", "static"]:
            (self.conf / "webapps" / name).mkdir(parents=True)
        namenode = self.java("hdfs.server.namenode.NameNode")
        subprocess.run([*namenode, "-format"], check=True, capture_output=True)
        processes = [
            start(stack, namenode, home / "namenode.log"),
            start(stack, self.java("hdfs.server.datanode.DataNode"), home / "datanode.log"),
        ]
        await_success(
            lambda: self.fs("-put", "-f", self.conf / "core-site.xml", "/ready"), processes, home
        )

    @staticmethod
    def write_site(path, settings):
        entries = (
            f"<property><name>{key}</name><value>{value}</value></property>"
            for key, value in settings.items()
        )
        path.write_text(f"<configuration>{''.join(entries)}</configuration>")

    def java(self, main):
        classpath = f"{self.conf}:{os.environ['HADOOP_JARS']}"
        return [
            "java",
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            classpath,
            f"org.apache.hadoop.{main}",
        ]

    def fs(self, *args):
        command = [*self.java("fs.FsShell"), *map(str, args)]
        return subprocess.run(
            command,
            check=True,
            capture_output=True,
            text=True,
            env=os.environ | {"LC_ALL": "C.UTF-8"},
        ).stdout


class S3:
    """SeaweedFS with the bucket `bucket`. Its own HTTP interface is a second way to the objects."""

    KEY, SECRET = "TESTKEYID", "a/test+secret"

    def __init__(self, stack, home):
        home.mkdir()
        identity = {
            "name": "test",
            "actions": ["Admin"],
            "credentials": [{"accessKey": self.KEY, "secretKey": self.SECRET}],
        }
        (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}"
            for part in ["master", "volume", "filer", "s3"]
            for kind in ["", ".grpc"]
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = f"""server -dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.peers=none
            -master.volumeSizeLimitMB=256 -volume.max=30 -filer -s3 -s3.config=s3.json -s3.port.iceberg=0"""
        command = [
            os.environ["WEED"],
            *flags.split(),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        process = start(stack, command, home / "weed.log")
        self.endpoint = f"http://{HOST}:{ports['s3.port']}"
        self.objects = f"http://{HOST}:{ports['filer.port']}/buckets/bucket/"
        await_success(lambda: self.put("ready", b"ready"), [process], home)
        await_success(
            lambda: socket.create_connection((HOST, ports["s3.port"])).close(), [process], home
        )

    def put(self, key, data):
        request = urllib.request.Request(
            self.objects + urllib.parse.quote(key),
            data,
            {"Content-Type": "application/octet-stream"},
            method="PUT",
        )
        HTTP.open(request, timeout=30).close()

    def get(self, key):
        with HTTP.open(self.objects + urllib.parse.quote(key), timeout=30) as answer:
            return answer.read()
