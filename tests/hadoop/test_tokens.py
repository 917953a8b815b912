"""Hadoop's clients on a cluster with TLS that admits only tokens."""

import functools
import json
import random
import subprocess
import unittest

import hdfs
import requests
from world import ENV, HOME, MIB, QUIET, STACK, Agent, keelfs, local_file

DATA = random.Random(3).randbytes(2 * MIB + 17)
DIR, CONF = HOME / "locked", HOME / "locked-conf"


def admin(*args):
    return keelfs("--config", DIR / "client.toml", *args)


@functools.cache
def address():
    STACK.callback(keelfs, "local", "stop", "--dir", DIR)
    settings = ["--set=hadoop_login=token", "--set=block_size=1MiB"]
    keelfs("local", "start", "--dir", DIR, "--tls", *settings)
    admin("admin", "hadoop-config", CONF)
    (CONF / "log4j.properties").write_text(QUIET)
    store = ["-keystore", CONF / "trust.p12", "-storepass", "public", "-file", DIR / "ca.pem"]
    subprocess.run(["keytool", "-importcert", "-noprompt", *store], check=True, capture_output=True)
    trust = {"location": CONF / "trust.p12", "password": "public", "type": "pkcs12"}
    lines = (
        f"<property><name>ssl.client.truststore.{key}</name><value>{value}</value></property>"
        for key, value in trust.items()
    )
    (CONF / "ssl-client.xml").write_text(f"<configuration>{''.join(lines)}</configuration>")
    return json.loads(keelfs("local", "status", "--dir", DIR, "--json"))["nodes"][0]["address"]


def enrol(user):
    """Issues a user's token. Returns their Java clients' environment, and the WebHDFS token."""
    address()
    own, file = HOME / f"{user}.toml", HOME / f"{user}.token"
    admin("admin", "token", "issue", user, "--client-file", own)
    made = json.loads(keelfs("--config", own, "admin", "token", "hadoop", file, "--json"))
    return ENV | {"HADOOP_TOKEN_FILE_LOCATION": str(file)}, made["delegation"]


class Tokens(unittest.TestCase):
    def test_java_acts_as_the_token_s_user_until_it_is_revoked(self):
        ada = Agent(CONF, enrol("ada")[0] | {"HADOOP_USER_NAME": "ada"})
        ada.fs("-put", local_file(DATA), "file")
        self.assertEqual(admin("fs", "stat", "%u", "/user/ada/file"), b"ada\n")
        for top in ["", f"hdfs://{address()}", "swebhdfs://keelfs", f"swebhdfs://{address()}"]:
            ada.fs("-put", "-f", local_file(DATA), f"{top}/user/ada/file")
            self.assertEqual(ada.get(f"{top}/user/ada/file"), DATA, top)
            self.assertIn("Permission denied", ada.fs("-mkdir", f"{top}/top", status="1"))
        self.assertIn("MD5-of-", ada.fs("-checksum", "file"))
        ada.ask("create", "/user/ada/open", MIB)
        ada.ask("write", 1000)
        self.assertEqual(len(ada.get("/user/ada/open")), 1000)
        ada.ask("close")

        admin("admin", "token", "revoke", "--user", "ada")
        # Java drops the body of a 401.
        for top, word in {"": "revoked", f"swebhdfs://{address()}": "Unauthorized"}.items():
            self.assertIn(word, ada.fs("-rm", f"{top}/user/ada/file", status="1"))
        self.assertEqual(admin("fs", "cat", "/user/ada/file"), DATA)

    def test_a_name_alone_is_refused_and_does_not_outrank_a_token(self):
        env, _ = enrol("bob")
        self.assertIn("hadoop_login", Agent(CONF).fs("-ls", "/", status="1"))
        bob = Agent(CONF, env | {"HADOOP_USER_NAME": "keelfs"})
        self.assertIn("Permission denied", bob.fs("-mkdir", "/top", status="1"))

    def test_python_over_https(self):
        _, delegation = enrol("eve")
        session = requests.Session()
        session.verify, session.trust_env = str(DIR / "ca.pem"), False
        client = hdfs.TokenClient(f"https://{address()}", delegation, session=session)
        client.write("/user/eve/file", DATA)
        with client.read("/user/eve/file") as reader:
            self.assertEqual(reader.read(), DATA)
        self.assertEqual(client.status("/user/eve/file")["owner"], "eve")
        plain = f"http://{address()}/webhdfs/v1/?op=LISTSTATUS&delegation={delegation}"
        self.assertEqual(session.get(plain, timeout=60).status_code, 403)
