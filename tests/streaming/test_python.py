"""The example's Python scripts as a Streaming job, against the same scripts in one pipeline.

KEELFS names the executable, and KEELFS_CONFIG a running cluster.
"""

import json
import os
import subprocess
import unittest
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = ROOT / "examples" / "streaming"


def keelfs(*args):
    command = [os.environ["KEELFS"], *map(str, args)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


class WordCount(unittest.TestCase):
    def test_it_matches_a_single_pipeline(self):
        top = f"/python-{uuid.uuid4()}"
        keelfs("fs", "mkdir", top)
        self.addCleanup(keelfs, "fs", "rm", "-r", "-skipTrash", top)
        pages = sorted((ROOT / "docs/reference").glob("*.md"))
        keelfs("fs", "mkdir", f"{top}/in")
        keelfs("fs", "put", *pages, f"{top}/in")
        text = b"".join(path.read_bytes() for path in pages)
        pipeline = "./mapper.py 2>/dev/null | LC_ALL=C sort | ./reducer.py"
        expected = subprocess.check_output(pipeline, shell=True, cwd=SCRIPTS, input=text)
        self.assertGreater(len(expected.splitlines()), 1000)

        for split, reducers, combiner in [(1 << 20, 1, False), (4000, 3, True), (9001, 7, False)]:
            with self.subTest(split=split, reducers=reducers):
                output = f"{top}/{split}"
                options = f"""
                    -D mapreduce.input.fileinputformat.split.maxsize={split}
                    -input {top}/in -output {output} -numReduceTasks {reducers}
                    -mapper mapper.py -reducer reducer.py
                    {"-combiner reducer.py" if combiner else ""}
                """.split()
                files = f"{SCRIPTS / 'mapper.py'},{SCRIPTS / 'reducer.py'}"
                status = json.loads(keelfs("job", "streaming", "-files", files, *options, "--json"))
                found = keelfs("fs", "cat", f"{output}/part-*")
                self.assertEqual(sorted(found.splitlines()), expected.splitlines())
                self.assertEqual(status["counters"]["Words"]["lines"], text.count(b"\n"))
                self.assertEqual(status["reduces"]["succeeded"], reducers)


if __name__ == "__main__":
    unittest.main()
