"""The CSV report of `docs/guides/jobs.md`, word for word, with any number of reducers."""

import csv
import re
import subprocess
import unittest
from pathlib import Path

from harness import ENV, keelfs, query

ROOT = Path(__file__).resolve().parents[2]


class Guide(unittest.TestCase):
    def test_the_top_five_are_duckdbs(self):
        guide = (ROOT / "docs/guides/jobs.md").read_text()
        section = guide.split("## A CSV report")[1].split("\n## ")[0]
        script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
        expected = query(f"""
            select product, sum(cents) as total, name
            from read_csv('{ROOT}/examples/report/orders/*.csv', union_by_name=true)
            join '{ROOT}/examples/report/products.csv' on product = id
            group by all order by total desc limit 5""")
        expected = [["product", "cents", "name"], *([*map(str, row)] for row in expected)]
        self.assertIn("--reducers 3", script)
        for reducers in [3, 1, 16]:
            keelfs("fs", "rm", "-r", "-f", "/report")
            typed = script.replace("--reducers 3", f"--reducers {reducers}")
            command = ["sh", "-ec", 'keelfs() { "$KEELFS" "$@"; }\n' + typed]
            printed = subprocess.check_output(
                command, cwd=ROOT, env=ENV, text=True, stderr=subprocess.PIPE
            )
            self.assertEqual(list(csv.reader(printed.splitlines())), expected)
        self.assertIn(printed, section)
