"""The commands with which operators look at HDFS, and the options that writers have."""

import random
import unittest

from world import ENV, MIB, USER, Agent, cluster, keelfs, local_file, ours, theirs, wait_for

DATA = random.Random(3).randbytes(3 * MIB + 77)


class Tools(unittest.TestCase):
    def test_the_report_lists_every_node(self):
        printed = ours().admin("dfsadmin -report")
        self.assertIn("Live datanodes (4):", printed)
        self.assertIn("Missing blocks: 0", printed)
        for node in cluster().status()["nodes"]:
            self.assertEqual(f"Name: {node['address']} " in printed, node["role"] == "datanode")
        self.assertIn("saveNamespace", ours().admin("dfsadmin -saveNamespace", status="-1"))

    def test_every_namenode_answers_for_safe_mode(self):
        self.addCleanup(keelfs, "admin", "safemode", "leave")
        for order, state in [("enter", "ON"), ("get", "ON"), ("leave", "OFF")]:
            printed = ours().admin(f"dfsadmin -safemode {order}")
            self.assertEqual(printed.count(f"Safe mode is {state} in"), 3)

    def test_open_files_are_listed_page_by_page(self):
        writer = Agent(cluster().conf)
        paths = [f"/open/{index % 2}/{index}" for index in range(130)]
        for path in paths:
            writer.ask("create", path, MIB)
        self.addCleanup(keelfs, "fs", "rm", "-r", "-skipTrash", "/open")
        writer.ask("close")

        def listed(flags):
            lines = ours().admin(f"dfsadmin -listOpenFiles {flags}").splitlines()
            return [line.split("\t")[-1].strip() for line in lines if f"{USER}, session" in line]

        self.assertEqual(listed("-path /open"), paths[:-1])
        self.assertEqual(listed("-path /open/0"), paths[::2])
        self.assertEqual(listed("-blockingDecommission"), [])

    def test_haadmin_finds_the_leader_and_cannot_change_it(self):
        leader = cluster().node(leader=True)
        lines = [line.split() for line in ours().admin("haadmin -getAllServiceState").splitlines()]
        self.assertEqual(sorted(state for _, state in lines), ["active", "standby", "standby"])
        active = next(address for address, state in lines if state == "active")
        self.assertEqual(active.split(":")[1], leader["address"].split(":")[1])
        states = [ours().admin(f"haadmin -getServiceState nn{id}").strip() for id in [1, 2, 3]]
        self.assertEqual(states, [state for _, state in lines])
        ours().admin("haadmin -checkHealth nn1")
        refusal = ours().admin("haadmin -transitionToStandby nn1", status="-1")
        self.assertIn("keelfs admin namenode lead", refusal)

    def test_groups_are_those_of_hdfs(self):
        for line in ["groups", "groups daemon no-such-user"]:
            self.assertEqual(ours().admin(line), theirs().admin(line))

    def test_the_one_storage_policy_can_be_set(self):
        ours().fs("-mkdir", "/hot")
        for top in ["", cluster().status()["webhdfs_url"].replace("http", "webhdfs")]:
            command = f"storagepolicies -setStoragePolicy -path {top}/hot -policy"
            ours().admin(f"{command} HOT")
            self.assertIn(
                "only the storage policy HOT", ours().admin(f"{command} COLD", status="2")
            )
            ours().admin(f"storagepolicies -unsetStoragePolicy -path {top}/hot")
            listing = f"storagepolicies -fs {top or 'hdfs://keelfs'} -listPolicies"
            self.assertIn("HOT:7", ours().admin(listing))

    def test_fsck_tells_health_from_loss_by_its_exit_status(self):
        ours().fs("-mkdir", "-p", "/fsck/private")
        self.addCleanup(keelfs, "fs", "rm", "-r", "-skipTrash", "/fsck")
        ours().fs("-put", local_file(DATA), "/fsck/whole")
        keelfs("fs", "chmod", "700", "/fsck/private")
        printed = ours().admin("fsck /fsck -files -blocks -racks")
        self.assertIn(f"/fsck/whole {len(DATA)} bytes, replicated: replication=3, 4 block", printed)
        self.assertEqual(printed.count("Live_repl=3 [/"), 4)
        self.assertIn("/fsck/private <dir>", printed)
        self.assertTrue(printed.endswith("The filesystem under path '/fsck' is HEALTHY\n"))
        self.assertIn("has 0 CORRUPT", ours().admin("fsck /fsck -list-corruptfileblocks"))
        self.assertIn("fsck -delete", ours().admin("fsck /fsck -delete", status="-1"))
        outsider = Agent(cluster().conf, ENV | {"HADOOP_USER_NAME": "outsider"})
        outsider.admin("fsck /fsck/whole")
        self.assertIn("Permission denied", outsider.admin("fsck /fsck", status="-1"))

        node = cluster().node(role="datanode")
        ours().ask("place", "/fsck/single", node["address"])
        self.addCleanup(cluster().await_health)
        self.addCleanup(cluster().start)
        cluster().kill(name=node["name"])
        wait_for("the loss", lambda: ours().ask("admin", "fsck", "/fsck") == "1")
        self.assertIn("/fsck/single: MISSING 1 blocks", ours().admin("fsck /", status="1"))
        listed = ours().admin("fsck /fsck -list-corruptfileblocks", status="-1")
        self.assertIn("/fsck/single\t", listed)
        self.assertIn("has 1 CORRUPT", listed)


class Writers(unittest.TestCase):
    def test_any_checksum_and_packet_size_gives_the_same_file(self):
        source, sums = local_file(DATA), set()
        for index, settings in enumerate(
            [
                "checksum.type=NULL",
                "checksum.type=CRC32",
                "bytes-per-checksum=4096",
                "bytes-per-checksum=100 blocksize=1048500",
                "client-write-packet-size=16000000 blocksize=64m",
            ]
        ):
            flags, path = [f"-Ddfs.{setting}" for setting in settings.split()], f"/crc{index}"
            ours().fs(*flags, "-put", source, path)
            self.assertEqual(keelfs("fs", "cat", path), DATA, settings)
            ours().fs(*flags, "-appendToFile", source, path)
            self.assertEqual(ours().get(path), DATA + DATA, settings)
            sums.add(
                ours()
                .fs("-Ddfs.checksum.combine.mode=COMPOSITE_CRC", "-checksum", path)
                .split()[-1]
            )
        self.assertEqual(len(sums), 1)

    def test_a_packet_past_the_limit_is_refused_with_the_reason(self):
        size = 20 * MIB
        flags = [
            f"-Ddfs.client-write-packet-size={size}",
            f"-Ddfs.data.transfer.max.packet.size={2 * size}",
        ]
        printed = ours().fs(
            *flags, "-Ddfs.blocksize=64m", "-put", local_file(bytes(size)), "/huge", status="1"
        )
        self.assertIn("larger than the limit of 16777216", printed)

    def test_a_block_goes_to_the_favoured_nodes(self):
        addresses = [
            node["address"] for node in cluster().status()["nodes"] if node["role"] == "datanode"
        ]
        for index, address in enumerate(addresses):
            self.assertEqual(ours().ask("place", f"/favoured{index}", address), address)
