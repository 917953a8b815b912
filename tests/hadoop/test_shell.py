"""`keelfs fs` prints what `hadoop fs` does, for the same command line."""

import re
import subprocess
import unittest

from world import ENV, HOME, cluster, java, keelfs, local_file, ours, theirs


class SameOutput(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        cluster()

    def test_text_decodes_what_hadoop_writes(self):
        (samples := HOME / "samples").mkdir()
        subprocess.run([*java(cluster().conf, "Samples"), samples], env=ENV, check=True)
        keelfs("fs", "put", samples, "/samples")
        names = [path.name for path in samples.iterdir()]
        self.assertEqual(len(names), 29)
        for name in names:
            uri = f"hdfs://keelfs/samples/{name}"
            found, expected = keelfs("fs", "text", uri).decode(), ours().fs("-text", uri)
            self.assertTrue(found == expected, f"{name}\n{found[:600]}\n{expected[:600]}")

            # A truncated file must not be read as if it were complete.
            keelfs("fs", "truncate", (samples / name).stat().st_size - 5, uri)
            with self.assertRaisesRegex(AssertionError, f"text: `{uri}"):
                keelfs("fs", "text", uri)

    def test_acls_and_attributes_end_up_and_show_as_on_hdfs(self):
        for line in [
            "-mkdir -p /same/d",
            *(f"-appendToFile {local_file(name.encode())} /same/{name}" for name in "abc"),
            "-concat /same/a /same/c /same/b",
            "-cat /same/a",
            "-chmod 644 /same/a",
            "-chown -R ann:staff /same",
            "-chmod 1750 /same/d",
            "-setfacl -R -m user:bob:rwx,group:ops:r--,default:user:eve:rw- /same",
            "-setfacl -m mask::r--,default:mask::--x /same/d",
            "-touchz /same/d/new",
            "-mkdir /same/d/sub",
            "-chown ann /same/d/*",
            "-getfacl -R /same",
            "-setfacl -R -x group:ops /same",
            "-setfacl -k /same/d",
            "-setfacl -b /same/a",
            "-setfacl --set user::rwx,user:eve:r-x,group::---,other::--- /same/d/sub",
            "-getfacl -R /same",
            "-ls -d /same /same/d /same/d/sub",
            "-setfattr -n user.text -v é /same/a",
            "-setfattr -n user.empty /same/d",
            "-setfattr -n user.bytes -v 0s/wA= /same",
            "-getfattr -R -d -e hex /same",
            "-getfattr -n user.text /same/a",
            "-getfattr -n user.bytes -e base64 /same",
            "-setfattr -x user.text /same/a",
            "-getfattr -d /same/a",
        ]:
            found, expected = (
                re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", text)
                for text in [keelfs("fs", *line.split()).decode(), theirs().fs(*line.split())]
            )
            self.assertEqual(found, expected, line)
