// The console in a browser. The tests share one cluster and run in order, with those that kill
// nodes last.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdir, readFile, readdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { Tab, card, eventually, follow, go, inspect, inspectOnPhones, shows } from "./browser.js";
import { Cluster } from "./cluster.js";

/**
 * @import {TestContext} from "node:test"
 * @import {Page, Request} from "playwright-core"
 */

const SCRIPT = "<script>alert(1)";
const IMAGE = "<img src=x onerror=alert(1)>";
/** Each directory's name, and how it is shown. @type {[Buffer, string][]} */
const ODD_NAMES = [
  [Buffer.from(SCRIPT), SCRIPT],
  [Buffer.from(IMAGE), IMAGE],
  [Buffer.from("a#b?c=d&e+f %41%"), "a#b?c=d&e+f %41%"],
  [Buffer.from("two\nlines"), "two\\nlines"],
  [Buffer.from("caf\xe9", "latin1"), "caf\\xe9"],
  [Buffer.from("日本語\u202etxt"), "日本語\\u{202e}txt"],
];
/** The machine that runs the tests may itself be short of space. */
const WELL =
  /^(The cluster is healthy|The cluster needs attention\s+The disks are nearly full[^\n]*$)/;

const cluster = await Cluster.make();
/** @type {Tab} */
let tab;
let [origin, admin] = ["", ""];

before(async () => {
  const settings = [
    "block_size=1MiB",
    "heartbeat=200ms",
    "dead_after=3s",
    "repair_rate=1MiB",
    "task_slots=2",
  ];
  const shape = [
    "--namenodes=3",
    "--datanodes=4",
    ...settings.map((setting) => `--set=${setting}`),
  ];
  tab = await Tab.launch();
  await cluster.start(...shape);
  origin = `http://${(await cluster.namenodes())[0].address}`;
  admin = await cluster.token("olga", "--admin");
});

after(() => Promise.all([tab?.close(), cluster.remove()]));

/**
 * Logs in by a link, and goes to `address`.
 * @param {TestContext} t
 * @param {string} address
 * @param {{token?: string, at?: string, failures?: RegExp}} options
 */
async function visit(t, address, { token = admin, at = origin, failures } = {}) {
  const page = await tab.open(t, `${at}/#token=${token}`, failures);
  await page.locator(".health").waitFor();
  await go(page, address);
  return page;
}

/**
 * @param {Page} page
 * @param {string} text
 */
async function logIn(page, text) {
  await page.getByLabel("Paste a token").fill(text);
  await page.keyboard.press("Enter");
}

/**
 * @param {string} path
 * @param {string | Buffer} contents
 * @param {string[]} flags
 */
async function put(path, contents, ...flags) {
  await writeFile(join(cluster.dir, "upload"), contents);
  await cluster.run("fs", "put", ...flags, "upload", path);
}

/**
 * Changes each cluster report on its way to the page, for states that are hard to bring about.
 * @param {Page} page
 * @param {(report: any) => void} edit
 */
function editReports(page, edit) {
  return page.route("**/api/report?", async (route) => {
    const report = await (await route.fetch()).json();
    edit(report);
    await route.fulfill({ json: report });
  });
}

test("the API answers only to a token, and the page may load nothing from outside", async () => {
  const user = await cluster.token("ada");
  const get = (/** @type {string} */ subject, token = "") =>
    fetch(`${origin}/console/api/${subject}`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
    });
  for (const subject of [
    "session",
    "report",
    "activity",
    "space",
    "file?path=/",
    "snapshot-sizes?path=/",
    "snapshots-above?path=/a",
    "diff?path=/&from=a",
    "download?path=/a",
    "jobs",
    "job?id=x",
    "logs?id=x",
  ]) {
    assert.equal((await get(subject)).status, 401, subject);
    assert.equal((await get(subject, admin.slice(0, -8))).status, 401, subject);
  }
  for (const subject of ["report", "activity"])
    assert.equal((await get(subject, user)).status, 403, subject);
  for (const subject of ["file?path=relative", "diff?path=/", "download?path=/", "jobs?from=x"])
    assert.equal((await get(subject, admin)).status, 400, subject);
  assert.equal((await get("report", admin)).headers.get("Cache-Control"), "no-store");
  const policy = String((await fetch(origin)).headers.get("Content-Security-Policy"));
  assert.match(policy, /^default-src 'none'; script-src 'self';/);
});

test("a pasted token or client.toml logs in, and a bad one is refused with the reason", async (t) => {
  const page = await tab.open(t, origin, /401/);
  await logIn(page, "hunter2");
  await shows(page.getByRole("alert"), "That text has no token");
  await logIn(page, admin.slice(0, -8));
  await shows(page.getByRole("alert"), "The token is damaged");
  await inspect(page, "log-in");

  await logIn(page, `  ${admin.slice(0, 30)}\n ${admin.slice(30)} `);
  await shows(page.locator("#user"), "olga");
  await page.reload();
  await shows(page.locator(".health"), WELL);
  assert.deepEqual(await page.context().cookies(), []);
  await page.getByRole("button", { name: "Log out" }).click();
  assert.deepEqual(await page.evaluate(() => [sessionStorage.length, localStorage.length]), [0, 0]);
  assert.equal(await page.locator("main").innerHTML(), "");

  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.evaluate(
    (text) => navigator.clipboard.writeText(text),
    `# token = "keel1.old"\n${await cluster.clientFile()}`,
  );
  await page.keyboard.press("Control+V");
  await page.keyboard.press("Enter");
  await shows(page.locator(".health"), WELL);
});

test("a link's token leaves the address, and once it is revoked the log-in says so", async (t) => {
  const page = await tab.open(t, `${origin}/#token=${await cluster.token("leaver")}`, /401/);
  await shows(page.locator("#user"), "leaver");
  assert.equal(page.url(), `${origin}/#/`);
  await cluster.run("admin", "token", "revoke", "--user", "leaver");
  await shows(page.locator("#log-in").getByRole("alert"), "revoked");
});

test("the overview has the nodes by rack, and charts that move with traffic", async (t) => {
  const page = await visit(t, "#/");
  await shows(page.locator(".health"), WELL);
  await shows(page.locator(".tiles"), /available of[^]*4 of 4\s+live, in 2 racks[^]*3 of 3/);
  await shows(card(page, "/rack1"), /2 of 2 live\s+dn1\s+live[^]*dn3\s+live/);
  await shows(card(page, "/rack2"), /dn2\s+live[^]*dn4\s+live/);

  const link = page.getByRole("link", { name: "Files" });
  await link.focus();
  await put("/big", randomBytes(8 << 20));
  await cluster.run("fs", "get", "/big", "download");
  for (const series of ["written", "read", "calls"]) {
    await eventually(async () => {
      const points = String(await page.locator(`polyline.${series}`).getAttribute("points")).split(
        " ",
      );
      assert.ok(
        points.some((point) => Number(point.split(",")[1]) < 0.95),
        `${series} is flat`,
      );
    });
  }
  assert.match(
    String(await card(page, "Throughput").locator(".chart").getAttribute("aria-label")),
    /MiB\/s/,
  );
  assert.ok(
    await link.evaluate((link) => link === document.activeElement),
    "a refresh has taken the focus",
  );
  await inspect(page, "overview");
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 360, height: 700 });
  await inspect(page, "overview-narrow-dark");
});

test("files with any name are shown as text and can be opened", async (t) => {
  for (const [index, [name]] of ODD_NAMES.entries()) {
    const dir = Buffer.concat([Buffer.from(`${cluster.dir}/odd/`), name]);
    await mkdir(dir, { recursive: true });
    await writeFile(Buffer.concat([dir, Buffer.from(`/inside-${index}`)]), "x");
  }
  await cluster.run("fs", "put", "odd", "/odd");
  await cluster.run("fs", "chown", "-R", `${IMAGE}:${SCRIPT}`, "/odd");
  const page = await visit(t, "#/files/odd", { failures: /404/ });
  await shows(page.locator("tbody"), `${IMAGE}:${SCRIPT}`);
  await inspect(page, "files");
  for (const [index, [, shown]] of ODD_NAMES.entries()) {
    await follow(page, shown);
    await follow(page, `inside-${index}`);
    await shows(page.locator("h1"), `Files / odd / ${shown} / inside-${index}`);
    await shows(card(page, "Replicas"), "3 of 3");
    await follow(page, "odd");
  }
  await shows(page.locator("h1"), /^Files \/ odd$/);
  await page.getByLabel("Go to a path").fill(`/odd/${IMAGE}/#absent`);
  await page.keyboard.press("Enter");
  await shows(page.getByRole("alert"), `${IMAGE}/#absent`);
  await page.setViewportSize({ width: 360, height: 700 });
  await inspect(page, "files-absent-narrow");
});

test("long directories and files come a page at a time", async (t) => {
  const names = Array.from(
    { length: 230 },
    (_, index) => `/many/${String(index).padStart(3, "0")}#`,
  );
  await cluster.run("fs", "mkdir", "/many");
  await Promise.all([
    cluster.run("fs", "touchz", ...names),
    put("/long", randomBytes(103 << 10), "-D", "dfs.blocksize=1024"),
  ]);
  const page = await visit(t, "#/files/many");
  await shows(page.locator(".pager"), "200 of 230 names");
  await follow(page, "Next");
  await shows(page.locator(".pager"), "30 of 230 names");
  await shows(page.locator("tbody"), /^200#/);
  for (const [typed, shown] of Object.entries({ "228#": /^228#[^]*229#/, "01": /^010#/ })) {
    await page.getByLabel("Find a name").fill(typed);
    await page.keyboard.press("Enter");
    await shows(page.locator("tbody"), shown);
  }
  await page.getByLabel("Find a name").fill("228x");
  await page.keyboard.press("Enter");
  await shows(page.locator("main"), "No name starts with “228x”");
  await shows(page.locator("tbody"), /^229#[^\n]*$/);
  await put("/many/229#", "x", "-f");
  await follow(page, "Size");
  await shows(page.locator("tbody"), /^229#[^\n]*\s+000#/);
  await follow(page, "Next");
  await shows(page.locator("tbody"), /^199#/);

  await go(page, "#/files/long");
  await shows(page.locator(".pager"), "100 ranges");
  await follow(page, "Next");
  await shows(page.locator(".pager"), "3 ranges");
  await shows(page.locator("tbody"), /^102,400\s+1 KiB/);
  await cluster.run("fs", "rm", "-r", "-skipTrash", "/long", "/many");
});

test("directories have sizes and sort by them, with quotas, as far as the user may read", async (t) => {
  await cluster.run("fs", "mkdir", "-p", "/lab/open/a/deep", "/lab/open/b", "/lab/open/c/secret");
  await put("/lab/open/a/deep/f", randomBytes(2048));
  await put("/lab/open/b/f", randomBytes(3072), "-D", "dfs.replication=1");
  await put("/lab/open/c/secret/f", randomBytes(7168));
  await put("/lab/open/file", randomBytes(2560));
  await cluster.run("fs", "chmod", "700", "/lab/open/c/secret");
  await cluster.run("admin", "quota", "set", "/lab", "--space", "1GiB", "--names", "100");
  const order = async (/** @type {Page} */ page) => {
    await follow(page, "Size");
    await page.locator('th[aria-sort="descending"]').waitFor();
    return page.locator("a.entry").allInnerTexts();
  };
  const row = (/** @type {Page} */ page, /** @type {string} */ name) =>
    page.locator("tr", { has: page.getByRole("link", { name, exact: true }) });
  const left = `${(2 ** 30 - 3072 - 3 * (2048 + 7168 + 2560)).toLocaleString("en-US")} bytes`;

  const page = await visit(t, "#/files/lab/open");
  await shows(row(page, "a"), /^a\s+2 KiB\s+6 KiB/);
  await shows(card(page, "Quotas"), new RegExp(`/lab.*${left}.*1,073,741,824 bytes`));
  await shows(card(page, "Quotas"), /89 names\s+100 names/);
  assert.deepEqual(await order(page), ["c", "b", "file", "a"]);
  await inspect(page, "files-sizes");

  await page.getByRole("button", { name: "Log out" }).click();
  await logIn(page, await cluster.token("bob"));
  await shows(page.locator("#user"), "bob");
  await go(page, "#/files/lab/open");
  await shows(row(page, "c"), /^c\s+no access/);
  await shows(card(page, "Quotas"), left);
  await page.locator('th[aria-sort="ascending"]').waitFor();
  assert.deepEqual(await order(page), ["b", "file", "a", "c"]);
  assert.doesNotMatch(await page.locator("main").innerText(), /7 KiB|in the tree|1,073,741,824/);
  await cluster.run("fs", "rm", "-r", "-skipTrash", "/lab");
});

test("snapshots are listed, browsed, compared and restored from, without polling", async (t) => {
  const [odd, report] = ["it's `a` & b?.txt", randomBytes(2 << 20)];
  const snapshot = (/** @type {string[]} */ ...args) => cluster.run("snapshot", ...args);
  await cluster.run("fs", "mkdir", "-p", "/past/docs/deep", "/past/own/.snapshot/mine");
  await put(`/past/docs/${odd}`, report);
  await put("/past/docs/deep/kept", randomBytes(1 << 20));
  await put("/past/draft", "x");
  await cluster.run("admin", "quota", "set", "/past", "--space", "1GiB");
  await snapshot("create", "/past", IMAGE);
  await cluster.run("fs", "rm", "-skipTrash", "/past/docs/it*");
  await cluster.run("fs", "mv", "/past/draft", "/past/final");
  await snapshot("schedule", "/past", "--every", "1h", "--keep", "24");

  const page = await visit(t, "#/", { failures: /404/ });
  await shows(card(page, "Capacity"), "6 MiB is held only by 2 snapshots");
  /** @type {string[]} */
  const asked = [];
  const listen = (/** @type {Request} */ request) => asked.push(new URL(request.url()).pathname);
  page.on("request", listen);
  t.after(() => page.off("request", listen));
  const times = (/** @type {string} */ subject) =>
    asked.filter((path) => path === `/console/api/${subject}`).length;
  const twoMore = (/** @type {string} */ subject, before = times(subject)) =>
    eventually(async () => assert.ok(times(subject) >= before + 2));

  await go(page, "#/files/past");
  const first = card(page, "Snapshots").locator("tr", { hasText: IMAGE });
  await shows(first, /a user\s+2 MiB\s+6 MiB/);
  await shows(
    card(page, "Snapshots"),
    /every hour, and the schedule keeps the last 24[^]*the schedule\s+0 B/,
  );
  await twoMore("file");
  assert.equal(times("snapshot-sizes"), 1);
  await page.getByRole("button", { name: "Refresh" }).click();
  await eventually(async () => assert.equal(times("snapshot-sizes"), 2));
  await inspect(page, "snapshots");
  await inspectOnPhones(page, "snapshots");

  await put("/past/later", "x");
  await first.getByRole("link", { name: "the next" }).click();
  const row = (/** @type {string} */ text) => page.locator("tr", { hasText: text });
  await shows(row("draft → final"), "renamed");
  assert.equal(await row("later").count(), 0);
  await page.goBack();
  await first.getByRole("link", { name: "now" }).click();
  await shows(row("later"), "created");
  await shows(row(odd), "deleted");
  await inspect(page, "snapshot-diff");
  await inspectOnPhones(page, "snapshot-diff");
  await twoMore("session");
  assert.equal(times("diff"), 2);

  await row(odd).getByRole("link", { name: "before" }).click();
  await shows(page.locator(".snapshot"), `Snapshot ${IMAGE}. This is /past/docs/${odd} as it was`);
  await inspect(page, "snapshot-file");
  await inspectOnPhones(page, "snapshot-file");
  const restore = await page.locator(".snapshot code").innerText();
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Download" }).click(),
  ]);
  assert.ok(report.equals(await readFile(await download.path())));
  assert.match(download.suggestedFilename(), /^it's `a` & b.\.txt$/);
  assert.equal((await fetch(download.url())).status, 404, "the link has worked twice");

  await follow(page, IMAGE);
  await shows(row("docs"), /^docs\s+3 MiB\s+9 MiB/);
  await inspect(page, "snapshot-directory");
  await go(page, "#/files/past/own/.snapshot");
  await shows(page.locator("tbody"), "mine");
  assert.equal(await page.locator(".snapshot").count(), 0);

  // From the path of a deleted file, the snapshots above it lead to its last version.
  await go(page, `#/files/past/docs/${encodeURIComponent(odd)}`);
  await shows(page.getByRole("alert"), "No such file");
  await follow(page, "the snapshots of /past");
  await follow(page, IMAGE);
  await shows(page.locator(".snapshot code"), restore);
  const env = { ...process.env, KEELFS_CONFIG: cluster.config };
  await promisify(execFile)("bash", ["-c", `keelfs() { "$KEELFS" "$@"; }; ${restore}`], { env });
  await follow(page, "what is there now");
  await shows(page.locator("main"), /2,097,152 bytes[^]*earlier versions/);
});

test("snapshots show only what the user may see, and long lists say where they end", async (t) => {
  const names = Array.from({ length: 1001 }, (_, index) => `empty-${index}`);
  await Promise.all(names.map((name) => writeFile(join(cluster.dir, name), "")));
  await put("/past/secret", "x");
  await cluster.run("fs", "chmod", "600", "/past/secret");
  await cluster.run("fs", "chmod", "700", "/past/docs");
  await mkdir(join(cluster.dir, "links"));
  await symlink("/past/final", join(cluster.dir, "links/out"));
  await symlink("/past/.snapshot/a", join(cluster.dir, "links/in"));
  await cluster.run("fs", "put", "links", "/past/links");
  for (const name of ["a", "b", "c"]) await cluster.run("snapshot", "create", "/past", name);
  await cluster.run("fs", "put", ...names, "/past/own");
  const token = await cluster.token("bob");
  const page = await visit(t, "#/files/past", { token, failures: /403|422/ });
  await shows(card(page, "Snapshots"), /The newest 5 of 6 snapshots[^]*Only the directory’s owner/);
  await follow(page, "Show all");
  await shows(card(page, "Snapshots").locator("tr", { hasText: IMAGE }), /a user\s+–\s+–/);
  await follow(page, "now");
  await shows(page.locator(".banner"), /first 1,000 of 1,002 changes.*snapshot diff \/past c$/);
  await go(page, `#/files/past?diff=${encodeURIComponent(IMAGE)}`);
  await shows(page.getByRole("alert"), "may not list all that has changed");
  await go(page, "#/files/past/.snapshot/c/links/out");
  await shows(page.locator(".snapshot"), "This is not in the snapshot");
  await go(page, "#/files/past/links/in");
  await shows(page.locator(".snapshot"), "This is in a snapshot");
  await go(page, "#/files/past/.snapshot/c");
  await shows(page.locator("tr", { hasText: "docs" }), /^docs\s+no access/);

  const ask = (/** @type {string} */ name) =>
    fetch(`${origin}/console/api/download?path=/past/.snapshot/c/${name}`, {
      headers: { Authorization: `Bearer ${token}` },
    });
  assert.equal((await ask("secret")).status, 403);
  const answers = await Promise.all(Array.from({ length: 5 }, () => ask("final")));
  assert.deepEqual(answers.map(({ status }) => status).sort(), [200, 200, 200, 200, 422]);
  for (const answer of answers.filter(({ ok }) => ok)) {
    assert.equal(await (await fetch(origin + (await answer.json()).url)).text(), "x");
  }
  await follow(page, "final");
  await page.route(/api\/download/, (route) =>
    route.fulfill({ status: 422, json: { error: "too many downloads" } }),
  );
  await page.getByRole("button", { name: "Download" }).click();
  await shows(page.getByRole("alert"), "too many downloads");

  // A schedule fails only at limits that take thousands of snapshots to reach.
  await page.route(/api\/file/, async (route) => {
    const answer = await (await route.fetch()).json();
    if (answer.snapshots) answer.snapshots.schedule.failure = SCRIPT;
    await route.fulfill({ json: answer });
  });
  await go(page, "#/files/past");
  await shows(card(page, "Snapshots").locator(".banner"), `no snapshot last time: ${SCRIPT}`);
  await inspect(page, "snapshots-failing");

  await go(page, "#/");
  await shows(card(page, "Capacity"), "is held only by 6 snapshots");
  await page.unrouteAll({ behavior: "wait" });
  await cluster.run("snapshot", "schedule", "/past", "--off");
  const { snapshots } = JSON.parse(await cluster.run("snapshot", "list", "/past", "--json"));
  for (const { name } of snapshots) await cluster.run("snapshot", "delete", "/past", name);
  await cluster.run("fs", "rm", "-r", "-skipTrash", "/past");
});

test("a job has a timeline by locality, counters and logs, all shown as text", async (t) => {
  await put("/lines", "a line\n".repeat(700), "-D", "dfs.replication=1");
  // Seven maps wait together, so they fill the input's node and its rack, and spill into the other.
  const gate = join(cluster.dir, "seen");
  const mapper = `
    echo 'reporter:counter:${IMAGE},${SCRIPT},1000000000000000001' >&2
    case $mapreduce_task_attempt_id in
      *_m_000000_0) echo '${IMAGE}' >&2; exit 3 ;;
      *_m_000002_*) seq 20000 >&2; echo '<script>alert(1)</script>' >&2 ;;
    esac
    until [ -e '${gate}' ]; do sleep 0.2; done
    cat`;
  await writeFile(join(cluster.dir, "map.sh"), mapper);
  const flags = [
    "--name",
    SCRIPT,
    "--reducers=1",
    "-D",
    "mapreduce.job.maps=7",
    "-D",
    "keelfs.locality.wait=0",
    "-D",
    "mapreduce.map.speculative=false",
  ];
  const id = await cluster.run(
    "job",
    "run",
    "--detach",
    "--input=/lines",
    "--output=/out#1",
    "--file=map.sh",
    "--mapper=sh map.sh",
    ...flags,
  );
  const page = await visit(t, "#/jobs");
  await shows(page.locator("tbody").first(), id);
  await inspect(page, "jobs");
  await follow(page, SCRIPT);
  await shows(
    page.locator(".legend"),
    /Node-local [1-9][^]*Rack-local [1-9][^]*Off-rack [1-9][^]*Running 7/,
  );
  await page.getByText("As a table").click();
  await writeFile(gate, "");
  await shows(page.locator("h1"), `${SCRIPT} succeeded`);
  await shows(page.locator("details"), /Map 0, try 2.*succeeded/);
  await shows(card(page, "Failed attempts"), /Map 0\s+dn\d.*map\.sh.*3/);

  /** @type {{id: string, locality: string | null}[]} */
  const attempts = JSON.parse(await cluster.run("job", "attempts", id, "--json"));
  assert.equal(await page.locator(".bar").count(), attempts.length);
  for (const attempt of attempts) {
    const kind = attempt.id.includes("_r_") ? "reduce" : attempt.locality;
    const bar = page.locator(`.bar[href$="${attempt.id}"] rect`).first();
    const key = page.locator(`.legend .${kind} .swatch`);
    const colour = await key.evaluate((swatch) => getComputedStyle(swatch).backgroundColor);
    assert.equal(await bar.evaluate((rect) => getComputedStyle(rect).fill), colour);
  }
  const keys = page.locator(".legend :is(.node, .rack, .remote, .reduce) .swatch");
  assert.equal(
    new Set(
      await keys.evaluateAll((all) => all.map((one) => getComputedStyle(one).backgroundColor)),
    ).size,
    4,
  );
  await inspect(page, "job");

  await page.locator(".bar.failed").click();
  await shows(page.locator("pre"), new RegExp(`^${IMAGE.replace(/[()]/g, "\\$&")}\\s*$`));
  await follow(page, "Logs");
  await shows(page.locator("pre"), "20000\n<script>alert(1)</script>");
  await shows(page.locator("main"), "The last 32 KiB of");
  await inspect(page, "job-logs");
  await follow(page, "Counters");
  await shows(card(page, IMAGE), `${SCRIPT}\t7,000,000,000,000,000,007`);
  await inspect(page, "job-counters");
  await follow(page, "/out#1");
  await shows(page.locator("tbody"), "_SUCCESS");
});

test("a failed job names its record, and a log that is gone is not shown as empty", async (t) => {
  await put("/rows", `1\n2\n${IMAGE}\n4\n`);
  const mapper = `--mapper=awk '/img/ { print "bad row" > "/dev/stderr"; exit 1 }'`;
  const id = await cluster.run("job", "run", "--detach", "--input=/rows", "--output=/no", mapper);
  const page = await visit(t, `#/jobs/${id}`);
  await shows(page.locator("h1"), "failed");
  await shows(page.locator("main .banner"), `record: "${IMAGE}"`);
  await shows(
    card(page, "Failed attempts"),
    /Map 0\s.*at "\/rows" line 3: [^]*Map 0, try 4.*line 3/,
  );
  await inspect(page, "failed-job");

  await cluster.run("fs", "rm", "-r", "-skipTrash", `/user/*/.keelfs/logs/${id}`);
  await page.locator(".bar.failed").first().click();
  await shows(page.locator("main"), "was saved, and has since been removed");
});

test("commands in the server's messages are code, and users' backticks are kept", async (t) => {
  const name = "a `b` c";
  await put(`/${name}`, 'x\nsay "y `z` w\n');
  const mapper = "awk '/say/ { print > \"/dev/stderr\"; exit 1 }' `echo -`";
  const flags = ["--name", name, `--input=/${name}`, "--output=/ticks", `--mapper=${mapper}`];
  const id = await cluster.run("job", "run", "--detach", ...flags);
  const page = await visit(t, `#/jobs/${id}`, { failures: /40[14]/ });
  const codeIn = (/** @type {string} */ selector) =>
    page.locator(`${selector} code`).allInnerTexts();
  await shows(page.locator("h1"), `${name} failed`);
  assert.deepEqual(await codeIn("main .banner"), [mapper]);
  await shows(page.locator("main .banner"), `"/${name}"`);
  await shows(page.locator("main .banner"), /record: "say "y `z` w"[^]*\n {2}say "y `z` w/);
  assert.equal(await card(page, "Failed attempts").locator("code").first().innerText(), mapper);
  assert.doesNotMatch(String(await page.locator(".bar title").first().textContent()), /`awk/);
  await follow(page, "Logs");
  await shows(page.locator("pre"), 'say "y `z` w');
  await go(page, `#/files/${encodeURIComponent(`no ${name}`)}`);
  await shows(page.getByRole("alert"), `no ${name}`);
  assert.deepEqual(await codeIn("main"), []);

  await cluster.run("admin", "safemode", "enter");
  try {
    await follow(page, "Overview");
    await shows(page.locator(".health code"), /^keelfs admin safemode leave$/);
    assert.doesNotMatch(await page.locator("body").innerText(), /`/);
  } finally {
    await cluster.run("admin", "safemode", "leave");
  }

  const advice = `run \`${IMAGE}\`, or \`b\`; a lone \` stays`;
  const shown = `run ${IMAGE}, or b; a lone \` stays`;
  await editReports(page, (report) => {
    const obstacles = [{ cause: advice, blocks: 1 }];
    report.repairs = report.datanodes[0].drain = { blocks: 1, copying: 0, obstacles };
    report.health.findings = [{ kind: "missing_blocks", severity: "critical", text: "Lost." }];
    report.missing_files = { paths: [`/${encodeURIComponent(name)}`], more: true };
  });
  await shows(card(page, "Repair"), shown);
  assert.deepEqual(await codeIn(".repair"), [IMAGE, "b"]);
  assert.deepEqual(await codeIn(".health"), ["keelfs admin fsck"]);
  await shows(page.locator(".health a"), name);
  await follow(page, "Nodes");
  await shows(page.locator(".datanodes"), shown);
  for (const [status, selector] of /** @type {const} */ ([
    [404, "main [role=alert]"],
    [401, "#refusal"],
  ])) {
    await page.route("**/api/jobs?", (route) => route.fulfill({ status, json: { error: advice } }));
    await go(page, `#/jobs?status=${status}`);
    await shows(page.locator(selector), shown.slice(1));
    assert.deepEqual(await codeIn(selector), [IMAGE, "b"]);
  }
  await inspect(page, "log-in-refused");
});

test("a NameNode's address leads to its console, and a DataNode's to its page", async (t) => {
  const [leader, follower] = await cluster.namenodes();
  const page = await visit(t, "#/nodes");
  tab.allow(`http://${follower.address}`);
  await shows(card(page, "NameNodes").getByRole("link"), follower.address);
  assert.doesNotMatch(await page.content(), /keel1/);
  await follow(page, follower.address);
  await card(page, "File operations").getByRole("link", { name: leader.address }).click();
  await page.waitForURL(`${origin}/#/`);
  await shows(page.locator("#user"), "olga");

  const dn2 = (await cluster.members()).find(({ name }) => name === "dn2");
  await follow(page, "Nodes");
  await follow(page, String(dn2?.address));
  await shows(card(page, "DataNode dn2"), /live[^]*\/rack2/);
  const [{ id }] = JSON.parse(await cluster.run("job", "list", "--json"));
  for (const [address, link] of [
    ["#/", ".racks a"],
    ["#/files/big", ".replica a"],
    [`#/jobs/${id}`, ".timeline > a"],
  ]) {
    await go(page, address);
    const name = await page.locator(link).first().innerText();
    await page.locator(link).first().click();
    await shows(card(page, `DataNode ${name}`), "Replicas");
  }
  await go(page, "#/nodes/absent");
  await shows(page.locator("main"), "no DataNode with this name");

  await go(page, `#token=${await cluster.token("ada")}`);
  await shows(page.locator("#user"), "ada");
  await go(page, "#/files/big");
  await shows(page.locator(".replica"), "dn");
  assert.equal(await page.locator(".replica a").count(), 0);
});

test("only members become links, and one that is down is not given the token", async (t) => {
  const [, follower] = await cluster.namenodes();
  const malformed = ["javascript:alert(1)", "a@b.invalid:1", "b.invalid/x:1", "b.invalid:99999"];
  const page = await visit(t, "#/nodes");
  await editReports(page, (report) => {
    const addresses = [follower.address, ...malformed];
    report.namenodes = addresses.map((address, id) => ({ id, address, state: "unreachable" }));
    report.datanodes[0].problems = ["datanode_dead"];
    report.datanodes[0].name = "lost";
    report.health.findings = [
      ["namenode_unreachable", `Unreachable: ${addresses.join(", ")}, http://b.invalid:1/.`],
      ["datanode_dead", "1 DataNode is dead: lost."],
      ["writes_fail", "A disk is lost."],
    ].map(([kind, text]) => ({ kind, text, severity: "warning" }));
  });
  await shows(page.locator(".health"), "A disk is lost");
  const targets = await page
    .locator("main :is(.health, section.card:nth-of-type(2)) a")
    .evaluateAll((links) => links.map((link) => link.getAttribute("href")));
  const url = `http://${follower.address}/`;
  assert.deepEqual(targets, [url, "#/nodes/lost", url]);

  tab.allow(`http://${follower.address}`);
  await follow(page, follower.address);
  // With the token, the URL would have ended in `#token=` and then in `#/`.
  await page.waitForURL(url);
  await page.locator("#log-in, .health").filter({ visible: true }).waitFor();
  assert.equal(page.url(), url);
});

test("every view fits a phone, also with long names and trouble", async (t) => {
  const long = "a_long_name_without_any_spaces_".repeat(3);
  await cluster.run("fs", "mkdir", "-p", `/${long}/sub`);
  await put(`/${long}/${long}`, "x\n");
  await cluster.run("fs", "chown", "-R", `${long.slice(0, 30)}:${long.slice(0, 30)}`, `/${long}`);
  await cluster.run("admin", "quota", "set", `/${long}`, "--space", "1GiB", "--names", "100");
  const mapper = `--mapper=echo reporter:counter:${long},${long},1 >&2; echo ${long} >&2; cat`;
  const flags = ["--name", long, `--input=/${long}/${long}`, `--output=/${long}/out`, mapper];
  const id = await cluster.run("job", "run", "--detach", ...flags);
  /** @type {{id: string, state: string}[]} */
  const jobs = JSON.parse(await cluster.run("job", "list", "--json"));
  const failed = jobs.find(({ state }) => state === "failed")?.id;

  const page = await visit(t, "#/", { token: await cluster.token(long.slice(0, 30), "--admin") });
  await editReports(page, (report) => {
    const cause = `too few DataNodes have room; run \`keelfs admin report ${long}\``;
    report.repairs = { blocks: 12, copying: 0, obstacles: [{ cause, blocks: 12 }] };
    Object.assign(report.datanodes[0], {
      name: long,
      address: `${long}.invalid:7421`,
      rack: `/${long}`,
      state: "dead",
      duty: "decommissioning",
      problems: ["datanode_dead", "volume_failed"],
      failed_volumes: 1,
      troubled_volumes: [{ path: `/${long}`, state: "hung" }],
      drain: report.repairs,
    });
    report.health.status = "critical";
    report.health.findings = [
      { kind: "writes_fail", severity: "critical", text: `Writes fail: ${cause}.` },
      { kind: "datanode_dead", severity: "warning", text: `1 DataNode is dead: ${long}.` },
    ];
  });
  for (const [name, address, text] of [
    ["overview", "#/", "held up"],
    ["nodes", "#/nodes", "Role"],
    ["datanode", `#/nodes/${long}`, "hung"],
    ["job", `#/jobs/${id}`, `${long} succeeded`],
    ["job-counters", `#/jobs/${id}/counters`, "Value"],
    ["job-logs", `#/jobs/${id}/logs`, "attempt_"],
    ["failed-job", `#/jobs/${failed}`, "Failed attempts"],
    ["jobs", "#/jobs", "Queues"],
    ["files", `#/files/${long}`, "Quotas"],
    ["file", `#/files/${long}/${long}`, "3 of 3"],
  ]) {
    await go(page, address);
    await shows(page.locator("main"), text);
    if (name === "failed-job") await page.getByText("As a table").click();
    await inspectOnPhones(page, name);
  }
  await page.getByRole("button", { name: "Log out" }).click();
  await logIn(page, "hunter2");
  await inspectOnPhones(page, "log-in");
  await logIn(page, await cluster.token("ada"));
  await follow(page, "Overview");
  await shows(page.locator("main"), "Browse");
  await inspectOnPhones(page, "user");
  await cluster.run("fs", "rm", "-r", "-skipTrash", `/${long}`);
});

test("an ordinary user sees space, and only the files and jobs that are open to them", async (t) => {
  await cluster.run("fs", "chown", "olga", "/odd");
  await cluster.run("fs", "chmod", "700", "/odd", "/lines");
  const [{ id }] = JSON.parse(await cluster.run("job", "list", "--json"));
  const page = await visit(t, "#/", { token: await cluster.token(IMAGE), failures: /403/ });
  await shows(page.locator("#user"), IMAGE);
  await shows(card(page, "Capacity"), "available of");
  assert.deepEqual(await page.locator("#sections a").allInnerTexts(), [
    "Overview",
    "Files",
    "Jobs",
  ]);
  await inspect(page, "user");
  await follow(page, "Jobs");
  await shows(page.locator("main"), "There is no job that you may view");
  await go(page, "#/files/big");
  await shows(card(page, "Replicas"), "3 of 3");
  await go(page, "#/files/lines");
  await shows(card(page, "Replicas"), "Permission denied");
  for (const address of ["#/nodes", "#/files/odd", `#/jobs/${id}/logs`]) {
    await go(page, "#/files");
    await shows(page.locator("tbody"), "big");
    await go(page, address);
    await shows(page.getByRole("alert"), "Permission denied");
  }
});

test("a file whose replicas are all damaged turns the banner red, with a link to it", async (t) => {
  const path = `/${IMAGE} #1`;
  const replicas = async () =>
    (await readdir(cluster.dir, { recursive: true })).filter((name) => name.endsWith(".data"));
  const before = new Set(await replicas());
  await put(path, randomBytes(1 << 20));
  for (const replica of (await replicas()).filter((name) => !before.has(name))) {
    await writeFile(join(cluster.dir, replica), Buffer.alloc(1024), { flag: "r+" });
  }
  await assert.rejects(cluster.run("fs", "get", path, "unreadable"));
  const page = await visit(t, "#/");
  await shows(page.locator(".health.bad"), /in trouble\s+1 block is missing/);
  await shows(card(page, "Blocks"), "1 missing, 0 under-replicated, 1 corrupt");
  await shows(page.locator(".health a"), path);
  await inspect(page, "overview-missing");
  await follow(page, path);
  await shows(card(page, "Replicas"), "missing");
  await cluster.run("fs", "rm", "-skipTrash", path);
  await follow(page, "Overview");
  await shows(page.locator(".health"), WELL);
});

test("the overview follows a drain until its node is safe to stop", async (t) => {
  const page = await visit(t, "#/");
  // With two of the four nodes leaving, no block can get its three replicas elsewhere.
  await cluster.run("admin", "decommission", "dn1", "dn2");
  t.after(() => cluster.run("admin", "recommission", "dn1", "dn2"));
  await shows(
    page.locator(".health"),
    /dn1 is being decommissioned, and NOT safe to stop: \d+ blocks? to go.*too few DataNodes/,
  );
  await shows(card(page, "Blocks"), "0 missing, 0 under-replicated");
  assert.doesNotMatch(await page.locator(".health").innerText(), /under-replicated/);
  await inspect(page, "overview-drain");
  await cluster.run("admin", "recommission", "dn2");
  await shows(page.locator(".health"), "dn1 is decommissioned, and safe to stop");
  await shows(card(page, "/rack1"), /dn1\s+live\s*decommissioned\s*safe to stop/);
});

test("in safe mode an ordinary user is told that files are read-only", async (t) => {
  const page = await visit(t, "#/", { token: await cluster.token("ada") });
  await cluster.run("admin", "safemode", "enter");
  await shows(page.locator(".health.bad"), /read-only: the cluster is in safe mode/);
  await inspect(page, "user-safe-mode");
  await cluster.run("admin", "safemode", "leave");
  await shows(page.locator(".health:not(.bad)"), /can be read and written|nearly full/);
});

test("each console works and names a frozen follower", async (t) => {
  const [leader, ...followers] = await cluster.namenodes();
  const page = await visit(t, "#/", { failures: /503/ });
  for (const [frozen, other] of [followers, followers.toReversed()]) {
    const thaw = cluster.freeze(frozen);
    try {
      for (const { address } of [leader, other]) {
        tab.allow(`http://${address}`);
        await page.goto("about:blank");
        await page.goto(`http://${address}/#token=${admin}`);
        await shows(page.locator(".health"), `1 NameNode is unreachable: ${frozen.address}.`);
      }
    } finally {
      thaw();
    }
    await shows(page.locator(".tiles"), "3 of 3");
  }
});

test("a console whose own NameNode freezes says so before its request gives up", async (t) => {
  const [, follower, other] = await cluster.namenodes();
  const page = await visit(t, "#/", { at: `http://${follower.address}` });
  let gaveUp = false;
  const note = (/** @type {Request} */ request) => (gaveUp ||= request.url().includes("/report"));
  page.on("requestfailed", note);
  t.after(() => page.off("requestfailed", note));
  const thaw = cluster.freeze(follower);
  try {
    await shows(page.getByRole("alert"), /^This NameNode does not answer/);
    assert.equal(gaveUp, false);
    assert.equal(await page.locator(".health").isVisible(), false);
    await shows(page.getByRole("alert").getByRole("link"), other.address);
  } finally {
    thaw();
  }
  await page.locator(".health").waitFor();
});

test("a dead DataNode shows in the banner and in a file's replicas, and its repair is followed", async (t) => {
  await cluster.run("fs", "rm", "-skipTrash", "/lines");
  // Whichever node dies has some of these blocks, and their repair takes long enough to be seen.
  await put("/spread", randomBytes(8 << 20));
  await put("/single", randomBytes(1 << 20), "-D", "dfs.replication=1");
  const page = await visit(t, "#/files/single");
  const holder = await page.locator(".replica bdi").first().innerText();
  await follow(page, "Overview");
  await cluster.kill(holder);
  await shows(page.locator(".health"), `1 DataNode is dead: ${holder}.`);
  await shows(
    page.locator(".health"),
    /in trouble\s+\d+ blocks? (is|are) missing[^]*under-replicated/,
  );
  await shows(card(page, "Repair"), /blocks? to go, [1-9]\d* being copied/);
  await inspect(page, "overview-repair");
  await go(page, "#/files/single");
  await shows(card(page, "Replicas"), new RegExp(`missing\\s+${holder} /rack\\d dead or corrupt`));
  await inspect(page, "file-missing");
  await go(page, "#/nodes");
  await shows(page.locator("tr", { hasText: holder }), /dead\s*silent for/);
  await inspect(page, "nodes");

  await cluster.run("fs", "rm", "-skipTrash", "/single");
  await follow(page, "Overview");
  await shows(card(page, "Repair"), "Nothing to repair");
  await go(page, "#/files/big");
  await shows(card(page, "Replicas"), "3 of 3");
  assert.deepEqual(await page.locator("tbody .badge").allInnerTexts(), Array(8).fill("3 of 3"));
  await inspect(page, "file");
});

test("a large cluster fits, with the racks in trouble first", async (t) => {
  const page = await visit(t, "#/");
  await page.route("**/api/report?", async (route) => {
    const report = await (await route.fetch()).json();
    const sound = {
      ...report.datanodes[0],
      state: "live",
      problems: [],
      capacity: 1000,
      used: 500,
      available: 500,
    };
    report.datanodes = Array.from({ length: 2000 }, (_, at) => ({
      ...sound,
      name: `n${at}`,
      rack: `/r${Math.floor(at / 40)}`,
    }));
    Object.assign(report.datanodes[1999], {
      state: "stale",
      name: IMAGE,
      problems: ["datanode_stale"],
    });
    report.health.findings.push({ kind: "datanode_stale", severity: "warning", text: IMAGE });
    await route.fulfill({ json: report });
  });
  await shows(page.locator(".health"), IMAGE);
  await shows(page.locator(".racks .card").first(), /^\/r49[^]*32 more nodes/);

  await follow(page, "38 more racks");
  await shows(page.locator(".pager"), "DataNodes 1 to 500 of 2,000");
});

test("a follower serves the console, and says when the cluster cannot be reached", async (t) => {
  const [leader, follower, other] = await cluster.namenodes();
  const page = await visit(t, "#/", {
    at: `http://${follower.address}`,
    failures: /503|ERR_CONNECTION/,
  });
  await shows(card(page, "File operations"), leader.address);
  await cluster.kill(other.name);
  await shows(page.locator(".health"), `1 NameNode is unreachable: ${other.address}.`);
  await cluster.kill(leader.name);
  await shows(
    page.getByRole("alert"),
    /^The cluster cannot be reached: reads and writes fail: .* What is shown is from \d\d:\d\d:\d\d/,
  );
  assert.equal(await page.locator(".health").isVisible(), false);
  for (const { address } of [leader, other]) {
    const link = page.getByRole("alert").getByRole("link", { name: address });
    assert.equal(await link.getAttribute("data-log-in"), null, "a dead NameNode gets the token");
  }
  await inspect(page, "outage");
  await inspectOnPhones(page, "outage");

  await cluster.start();
  await page.locator(".health").waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("the console of a NameNode that is killed links to the others, which log the user in", async (t) => {
  const [leader, ...others] = await cluster.namenodes();
  const page = await visit(t, "#/", {
    at: `http://${leader.address}`,
    failures: /503|ERR_CONNECTION|ERR_EMPTY_RESPONSE/,
  });
  await cluster.kill(leader.name);
  const links = page.getByRole("alert").getByRole("link");
  await shows(links, others.map(({ address }) => address).join("\n"));
  assert.doesNotMatch(await page.getByRole("alert").innerHTML(), /keel1/);
  await inspect(page, "outage-own");
  tab.allow(`http://${others[0].address}`);
  await follow(page, others[0].address);
  await shows(page.locator(".health"), `1 NameNode is unreachable: ${leader.address}.`);
});
