"""The same bytes through the library, a mount, hdfs:// and WebHDFS."""

import os
import random
import unittest

import hdfs
from world import MIB, USER, cluster, keelfs, local_file, mount, ours, theirs

DATA = random.Random(3).randbytes(2 * MIB + 4321)


class CrossProtocol(unittest.TestCase):
    def setUp(self):
        self.web = hdfs.InsecureClient(cluster().status()["webhdfs_url"], user=USER)
        keelfs("fs", "mkdir", "-p", "/cross")

    def assert_reads(self, path, data):
        with self.web.read(path) as reader:
            found = {"WebHDFS": reader.read(), "hdfs://": ours().get(path)}
        found |= {"library": keelfs("fs", "cat", path), "mount": (mount() / path[1:]).read_bytes()}
        self.assertEqual([protocol for protocol, read in found.items() if read != data], [], path)

    def test_each_protocol_reads_what_each_has_written(self):
        writers = {
            "library": lambda path, data: keelfs("fs", "put", local_file(data), path),
            "mount": lambda path, data: (mount() / path[1:]).write_bytes(data),
            "hdfs": lambda path, data: ours().fs("-put", local_file(data), path),
            "web": self.web.write,
        }
        for protocol, write in writers.items():
            for length in [0, 1001, len(DATA)]:
                write(f"/cross/{protocol}-{length}", DATA[:length])
                self.assert_reads(f"/cross/{protocol}-{length}", DATA[:length])
        (mount() / "cross/link").symlink_to("web-1001")
        self.assert_reads("/cross/link", DATA[:1001])
        self.assertRegex(ours().fs("-ls", "/cross"), r" 1001 .*/cross/link\n")

    def test_an_overwritten_sparse_file_reads_the_same_while_it_is_compacted(self):
        path, data, draw = "/cross/patched", bytearray(5 * MIB + 7), random.Random(4)
        before = self.compactions()
        with (mount() / path[1:]).open("wb", buffering=0) as file:
            file.truncate(len(data))
            for _ in range(6):
                for _ in range(150):
                    start, piece = draw.randrange(2 * MIB), draw.randbytes(draw.randrange(1, 3000))
                    data[start : start + len(piece)] = piece
                    os.pwrite(file.fileno(), piece, start)
                os.fsync(file.fileno())
                self.assertEqual(ours().get(path), data)
        for _ in range(600):
            self.assertEqual(ours().get(path), data)
            if self.compactions() > before:
                break
        self.assertGreater(self.compactions(), before)
        self.assert_reads(path, data)

        theirs().fs("-Ddfs.blocksize=1m", "-put", local_file(data), "/patched")
        sums = [ours().fs("-checksum", path), theirs().fs("-checksum", "/patched")]
        self.assertEqual(*(line.split()[1:] for line in sums))

    @staticmethod
    def compactions():
        return sum(log.read_text().count("compacted") for log in cluster().dir.glob("dn*/*log*"))
