"""Java's writers and readers while nodes die, freeze or leave, and disks rot."""

import contextlib
import os
import signal
import time
import unittest

from world import MIB, Agent, cluster, keelfs, local_file, ours, wait_for


def pattern(length):
    return (bytes(range(251)) * (length // 251 + 1))[:length]


class Faults(unittest.TestCase):
    def tearDown(self):
        cluster().start()
        cluster().await_health()

    def advance(self, writer, follower, amount):
        goal = int(writer.ask("progress")) + amount
        wait_for("the writer", lambda: int(writer.ask("progress")) >= goal)
        wait_for("the follower", lambda: int(follower.ask("progress")) >= goal)

    def test_a_flushing_writer_and_its_follower_outlive_datanodes_and_the_leader(self):
        writer, follower = ours(), Agent(cluster().conf)
        writer.ask("create", "/log", 128 * MIB)
        writer.ask("write", 1)
        follower.ask("follow", "/log")
        writer.ask("keep-writing")
        self.advance(writer, follower, 50_000)
        first = writer.ask("pipeline").split()
        cluster().kill(name=first[1])
        self.advance(writer, follower, 50_000)
        second = writer.ask("pipeline").split()
        self.assertEqual(set(second), {"dn1", "dn2", "dn3", "dn4"} - {first[1]})
        cluster().kill(leader=True)
        # No node is left to take this one's place, and the writer must tell a new leader so.
        cluster().kill(name=second[0])
        self.advance(writer, follower, 50_000)
        # As in a rolling restart, it needs a node again that has failed it before.
        cluster().start()
        cluster().kill(name=second[1])
        self.advance(writer, follower, 50_000)
        self.assertTrue({first[1], second[0]} & set(writer.ask("pipeline").split()))
        writer.ask("stop")
        length = int(writer.ask("close"))
        self.assertEqual(int(follower.ask("stop")), length)
        self.assertEqual(keelfs("fs", "cat", "/log"), pattern(length))

    def test_a_writer_that_is_left_with_one_node_waits_for_a_second(self):
        ours().ask("create", "/lonely", 128 * MIB)
        ours().ask("write", 1000)
        survivor = ours().ask("pipeline").split()[0]
        for name in {"dn1", "dn2", "dn3", "dn4"} - {survivor}:
            cluster().kill(name=name)
        ours().ask("keep-writing")
        time.sleep(3)
        self.assertEqual(ours().ask("progress"), "1000")
        cluster().start()
        wait_for("the writer", lambda: int(ours().ask("progress")) > 1000)
        self.assertGreater(len(ours().ask("pipeline").split()), 1)
        ours().ask("stop")
        length = int(ours().ask("close"))
        self.assertEqual(ours().get("/lonely"), pattern(length))

    def test_a_flush_that_ends_on_a_full_packet_is_read_and_outlives_a_node(self):
        # A packet has 126 chunks. Nodes gather a long row of full ones before they write them.
        step = 40 * 126 * 512
        ours().ask("create", "/gathered", 128 * MIB)
        ours().ask("write", step)
        self.assertEqual(keelfs("fs", "cat", "/gathered"), pattern(step))
        ours().ask("write", step)
        self.assertEqual(ours().get("/gathered"), pattern(2 * step))
        ours().ask("write", step)
        cluster().kill(name=ours().ask("pipeline").split()[1])
        ours().ask("write", step + 1)
        ours().ask("write", step)
        ours().ask("close")
        self.assertEqual(keelfs("fs", "cat", "/gathered"), pattern(5 * step + 1))

    def test_a_writer_leaves_a_node_that_is_being_drained(self):
        ours().ask("create", "/draining", 128 * MIB)
        ours().ask("write", 1)
        ours().ask("keep-writing")
        leaving = ours().ask("pipeline").split()[1]
        keelfs("admin", "decommission", leaving)
        others = {"dn1", "dn2", "dn3", "dn4"} - {leaving}
        wait_for("another pipeline", lambda: set(ours().ask("pipeline").split()) == others)
        keelfs("admin", "recommission", leaving)
        ours().ask("stop")
        length = int(ours().ask("close"))
        self.assertEqual(ours().get("/draining"), pattern(length))

    def test_a_client_passes_over_a_frozen_leader(self):
        ours().fs("-mkdir", "/frozen")
        leader = cluster().node(leader=True)["pid"]
        os.kill(leader, signal.SIGSTOP)
        try:
            ours().fs("-put", local_file(b"thawed"), "/frozen/file")
        finally:
            os.kill(leader, signal.SIGCONT)
        self.assertEqual(keelfs("fs", "cat", "/frozen/file"), b"thawed")

    def test_a_node_may_die_just_before_the_block_is_closed(self):
        ours().ask("create", "/closing", MIB)
        ours().ask("write", 1000)
        ours().ask("sync")
        self.assertEqual(keelfs("fs", "stat", "%b", "/closing"), b"1000\n")
        cluster().kill(name=ours().ask("pipeline").split()[2])
        ours().ask("close")
        # The NameNode does not know yet, and offers the dead node for new blocks.
        ours().fs("-put", local_file(pattern(4 * MIB)), "/after")
        self.assertEqual(
            [ours().get("/closing"), ours().get("/after")], [pattern(1000), pattern(4 * MIB)]
        )

    def test_what_a_dead_writer_flushed_is_recovered(self):
        writer = Agent(cluster().conf)
        writer.ask("create", "/orphan", MIB)
        writer.ask("write", MIB + 777)
        writer.process.kill()
        self.assertEqual(ours().get("/orphan"), pattern(MIB + 777))
        wait_for("recovery", lambda: ours().ask("recover", "/orphan") == "true")
        ours().fs("-appendToFile", local_file(b"more"), "/orphan")
        self.assertEqual(keelfs("fs", "cat", "/orphan"), pattern(MIB + 777) + b"more")

    def test_a_reader_passes_over_bad_replicas_and_has_them_replaced(self):
        data = b"rot " * 50_000
        ours().fs("-put", local_file(data), "/rotting")

        replicas = {}
        for path in cluster().dir.glob("dn*/data/**/*.data"):
            # Compaction and trimming go on.
            with contextlib.suppress(FileNotFoundError):
                if path.read_bytes() == data:
                    replicas[path.relative_to(cluster().dir).parts[0]] = path
        (block,) = cluster().blocks("/rotting")
        hosts, nodes = block["hosts"], [cluster().node(name=name) for name in block["hosts"]]
        self.assertCountEqual(hosts, replicas)
        self.assertEqual(block["topologyPaths"], [f"{n['rack']}/{n['address']}" for n in nodes])

        # Every reader of a block starts with the same replica.
        with replicas[hosts[0]].open("r+b") as file:
            file.write(b"bad")
        self.assertEqual(ours().get("/rotting"), data)
        logs = (cluster().dir / hosts[0]).glob("*log*")
        self.assertIn("a replica is damaged", "".join(log.read_text() for log in logs))
