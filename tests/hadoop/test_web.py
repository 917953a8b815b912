"""WebHDFS, through Python's clients and Java's."""

import random
import socket
import unittest
import urllib.parse

import fsspec
import hdfs
import pandas
import pyarrow.dataset
import requests
from world import HOME, MIB, USER, cluster, keelfs, local_file, ours

DATA = random.Random(2).randbytes(5 * MIB + 99)
ODD = "a b+c&d=é#?%25"


def follower():
    """Any NameNode serves WebHDFS. A follower is the harder case, since it must ask the leader."""
    return cluster().node(role="namenode", leader=False)["address"]


def call(method, path, op, user=USER, **more):
    url = f"http://{follower()}/webhdfs/v1{path}?user.name={user}&op={op}"
    return requests.request(method, url, timeout=60, **more)


class Web(unittest.TestCase):
    def test_fsspec_with_pandas_and_pyarrow(self):
        host, port = follower().split(":")
        fs = fsspec.filesystem("webhdfs", host=host, port=int(port), user=USER)
        fs.makedirs("/fsspec/sub")
        with fs.open(f"/fsspec/{ODD}", "wb", block_size=2 * MIB) as file:
            for start in range(0, len(DATA), MIB):
                file.write(DATA[start : start + MIB])
        self.assertEqual(fs.cat_file(f"/fsspec/{ODD}"), DATA)
        self.assertEqual(fs.cat_file(f"/fsspec/{ODD}", MIB - 5, MIB + 5), DATA[MIB - 5 : MIB + 5])
        fs.mv(f"/fsspec/{ODD}", "/fsspec/sub/moved")
        fs.chmod("/fsspec/sub/moved", "600")
        info = fs.info("/fsspec/sub/moved")
        self.assertEqual(
            (info["size"], info["type"], info["permission"]), (len(DATA), "file", "600")
        )
        self.assertIn(
            fs.ukey("/fsspec/sub/moved")["bytes"],
            keelfs("fs", "checksum", "/fsspec/sub/moved").decode(),
        )
        self.assertEqual(fs.content_summary("/fsspec")["length"], len(DATA))
        self.assertRaises(FileNotFoundError, fs.cat_file, "/fsspec/none")

        frame = pandas.DataFrame({"n": range(50_000), "part": [n % 3 for n in range(50_000)]})
        url, options = f"webhdfs://{follower()}/fsspec/frame", {"user": USER}
        frame.to_csv(url, index=False, storage_options=options)
        self.assertTrue(pandas.read_csv(url, storage_options=options).equals(frame))
        frame.to_parquet("/fsspec/table", filesystem=fs, partition_cols=["part"])
        table = pyarrow.dataset.dataset("/fsspec/table", filesystem=fs, partitioning="hive")
        found = table.to_table(filter=pyarrow.dataset.field("part") == 1)["n"].to_pylist()
        self.assertEqual(sorted(found), list(range(1, 50_000, 3)))
        fs.rm("/fsspec", recursive=True)
        self.assertFalse(fs.exists("/fsspec"))

    def test_the_hdfs_package(self):
        client = hdfs.InsecureClient(cluster().status()["webhdfs_url"], user=USER)
        client.write(
            f"/pypi/{ODD}", (DATA[at : at + 100_000] for at in range(0, len(DATA), 100_000))
        )
        client.write(f"/pypi/{ODD}", b"end", append=True)
        with client.read(f"/pypi/{ODD}", offset=7) as reader:
            self.assertEqual(reader.read(), DATA[7:] + b"end")
        with self.assertRaises(hdfs.HdfsError) as caught:
            client.write(f"/pypi/{ODD}", b"again")
        self.assertEqual(caught.exception.exception, "FileAlreadyExistsException")
        client.set_replication(f"/pypi/{ODD}", 2)
        client.set_owner(f"/pypi/{ODD}", "other", "staff")
        client.set_times(f"/pypi/{ODD}", modification_time=1234)
        status = client.status(f"/pypi/{ODD}")
        keys = ["replication", "owner", "group", "modificationTime"]
        self.assertEqual([status[key] for key in keys], [2, "other", "staff", 1234])
        self.assertEqual(client.acl_status(f"/pypi/{ODD}")["entries"], [])

        (tree := HOME / "tree/sub").mkdir(parents=True)
        for name in "abc":
            (tree / name).write_text(name)
        client.upload("/pypi/tree", str(tree.parent), n_threads=3)
        walked = [("/pypi/tree", ["sub"], []), ("/pypi/tree/sub", [], ["a", "b", "c"])]
        self.assertEqual(list(client.walk("/pypi/tree")), walked)
        client.download("/pypi/tree", str(HOME / "back"))
        self.assertEqual((HOME / "back/sub/b").read_text(), "b")
        self.assertEqual(client.resolve("x"), f"/user/{USER}/x")
        self.assertRaises(hdfs.HdfsError, client.delete, "/pypi")
        self.assertTrue(client.delete("/pypi", recursive=True))
        self.assertIsNone(client.status("/pypi", strict=False))

    def test_javas_client(self):
        top, file = "webhdfs://keelfs/javaweb", "webhdfs://keelfs/javaweb/file"
        ours().fs("-mkdir", top)
        ours().fs("-put", local_file(DATA), file)
        ours().fs("-put", local_file(b"end"), f"{top}/end")
        ours().fs("-truncate", len(DATA) - 1, file)
        ours().fs("-concat", file, f"{top}/end", "webhdfs://keelfs/javaweb/none", status="1")
        ours().fs("-appendToFile", local_file(b"more"), file)
        self.assertEqual(ours().get(file), DATA[:-1] + b"more")
        ours().fs("-setfattr", "-n", "user.origin", "-v", "web", file)
        self.assertIn('user.origin="web"', ours().fs("-getfattr", "-d", file))
        for verb in ["-checksum", "-count", "-ls", "-du"]:
            path = file if verb == "-checksum" else top
            over_ipc = ours().fs(verb, path.removeprefix("web"))
            self.assertEqual(ours().fs(verb, path).replace("webhdfs:", "hdfs:"), over_ipc)

    def test_a_listing_has_any_length(self):
        names = [f"{number:04}" for number in range(2001)]
        (HOME / "long" / names[0]).mkdir(parents=True)
        for name in names[1:]:
            (HOME / "long" / name).touch()
        keelfs("fs", "put", HOME / "long", "/long")
        files = call("GET", "/long", "LISTSTATUS").json()["FileStatuses"]["FileStatus"]
        self.assertEqual([file["pathSuffix"] for file in files], names)
        self.assertEqual(
            ours().fs("-ls", "-C", "/long").split(), [f"/long/{name}" for name in names]
        )
        self.assertEqual(
            call("GET", "/long/0000", "LISTSTATUS").json(), {"FileStatuses": {"FileStatus": []}}
        )
        keelfs("fs", "rm", "-r", "-skipTrash", "/long")

    def test_refusals_name_their_cause_and_change_nothing(self):
        self.assertEqual(
            call("PUT", "/kept", "CREATE&permission=600", data=b"kept").status_code, 201
        )
        for status, word, answer in [
            (404, "does not exist", call("GET", "/none", "OPEN")),
            (403, "past the file's end", call("GET", "/kept", "OPEN&offset=5")),
            (400, "offset", call("GET", "/kept", "OPEN&offset=-1")),
            (400, "CREATESYMLINK", call("PUT", "/kept", "CREATESYMLINK")),
            (400, "snapshotname", call("DELETE", "/", "DELETESNAPSHOT")),
            (400, "user:bob", call("PUT", "/kept", "MODIFYACLENTRIES&aclspec=user:bob")),
            (403, "are required", call("PUT", "/kept", "SETACL&aclspec=user:bob:rwx")),
            (400, "DELETE", call("GET", "/kept", "DELETE")),
            (403, "Permission denied", call("GET", "/kept", "OPEN", user="outsider")),
            (403, "Permission denied", call("PUT", "/new", "CREATE", user="outsider")),
            (403, "web page", call("DELETE", "/kept", "DELETE", headers={"Origin": "null"})),
        ]:
            self.assertEqual(answer.status_code, status, answer.text)
            self.assertIn(word, answer.json()["RemoteException"]["message"])

        url = call("PUT", "/kept", "CREATE&overwrite=true&noredirect=true").json()["Location"]
        for altered in [url.replace("/kept", "/other"), url[:-2], url.split("&ticket")[0]]:
            self.assertEqual(requests.put(altered, b"forged", timeout=60).status_code, 401)
        parts = urllib.parse.urlsplit(url)
        with socket.create_connection((parts.hostname, parts.port)) as upload:
            head = f"PUT {parts.path}?{parts.query} HTTP/1.1\r\nContent-Length: {2 * len(DATA)}\r\n\r\n"
            upload.sendall(head.encode() + DATA)
            upload.shutdown(socket.SHUT_WR)
            self.assertNotIn(b" 201 ", upload.recv(100))
        self.assertEqual(keelfs("fs", "cat", "/kept"), b"kept")

        url = call("GET", "/kept", "OPEN&noredirect=true").json()["Location"]
        keelfs("fs", "rm", "-skipTrash", "/kept")
        with requests.get(url, stream=True, timeout=60) as answer:
            self.assertEqual(answer.status_code, 404)
            self.assertRaises(requests.RequestException, lambda: answer.content)
