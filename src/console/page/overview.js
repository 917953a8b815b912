// The first page: health, capacity, traffic, repairs and racks.

import { request } from "./api.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { count, number, percent, rounded, size } from "./format.js";
import { healthBanner, userBanner } from "./health.js";
import { rackSummaries, spaceMeter } from "./nodes.js";
import { LIVE_MS, card, message, meter, nameNodeAnchor, note, tile } from "./parts.js";

/**
 * @import {Backlog, SnapshotTotals, Space} from "./api.js"
 * @import {Route, View} from "./parts.js"
 */

/** @type {(route: Route) => Promise<View>} */
export async function overview({ session }) {
  const content = await (session.admin ? forAdministrator() : forUser(session.user));
  return { title: "Overview", content, refreshMs: LIVE_MS };
}

async function forAdministrator() {
  const [report, activity] = await Promise.all([request("report"), request("activity")]);
  const { datanodes, namenodes } = report;
  const live = datanodes.filter(({ state }) => state === "live").length;
  const reachable = namenodes.filter(({ state }) => state !== "unreachable").length;
  const racks = new Set(datanodes.map(({ rack }) => rack)).size;
  const leader = namenodes.find((node) => node.leader);
  const damage = [
    `${number(report.missing_blocks)} missing`,
    `${number(report.under_replicated_blocks)} under-replicated`,
    `${number(report.corrupt_blocks)} corrupt`,
  ].join(", ");
  const isFollower = activity.points.at(-1)?.repairs === null;
  const askLeader = () =>
    note(
      "Only the leading NameNode has this chart. ",
      ...(leader ? ["Its console is at ", nameNodeAnchor(leader.address, true), "."] : []),
    );
  // The report is newer than the last sample, and the chart must agree with the words beneath it.
  const latest = { age_ms: 0, read: 0, written: 0, calls: null, repairs: report.repairs.blocks };
  const speed = (/** @type {number} */ bytes) => `${size(bytes)}/s`;
  const rate = (/** @type {number} */ calls) => `${rounded(calls)}/s`;
  return [
    healthBanner(report),
    html(
      "div.tiles",
      {},
      capacity(report),
      tile("DataNodes", outOf(live, datanodes.length), note(`live, in ${count(racks, "rack")}`)),
      tile(
        "NameNodes",
        outOf(reachable, namenodes.length),
        note("up", ...(leader ? ["; the leader is ", nameNodeAnchor(leader.address, true)] : [])),
      ),
      tile("Blocks", number(report.blocks), note(damage)),
      tile("Files and directories", number(report.inodes), note("also called inodes")),
    ),
    html(
      "div.charts",
      {},
      card(
        "Throughput of the DataNodes",
        chart(
          activity,
          [
            { key: "written", name: "Written" },
            { key: "read", name: "Read" },
          ],
          speed,
          64 << 10,
          2,
        ),
      ),
      card(
        "File operations",
        isFollower ? askLeader() : chart(activity, [{ key: "calls", name: "Calls" }], rate, 10, 10),
      ),
      card(
        "Repair",
        isFollower
          ? askLeader()
          : chart(
              { ...activity, points: [...activity.points, latest] },
              [{ key: "repairs", name: "Blocks waiting" }],
              number,
              10,
              10,
            ),
        repairProgress(report.repairs, isFollower ? null : activity.repairs_peak),
      ),
    ),
    html("h2", {}, "DataNodes by rack"),
    ...rackSummaries(report),
  ];
}

/** @param {string} user */
async function forUser(user) {
  const space = await request("space");
  const home = `#/files/user/${encodeURIComponent(user)}`;
  return [
    userBanner(space.health),
    html(
      "div.tiles",
      {},
      capacity(space),
      tile(
        "Files",
        html("a", { href: "#/files" }, "Browse"),
        note("or go to ", html("a", { href: home }, "your home directory")),
      ),
      tile("Jobs", html("a", { href: "#/jobs" }, "List"), note("the jobs that you may view")),
    ),
  ];
}

/**
 * @param {number} some
 * @param {number} all
 */
function outOf(some, all) {
  return html("span", {}, number(some), html("span.quiet", {}, ` of ${number(all)}`));
}

/** @param {Space & SnapshotTotals} space */
function capacity(space) {
  const key = (/** @type {string} */ kind, /** @type {string} */ text) =>
    html(`li.${kind}`, {}, html("span.swatch"), text);
  return tile(
    "Capacity",
    html(
      "span",
      {},
      size(space.available),
      html("span.quiet", {}, ` available of ${size(space.capacity)}`),
    ),
    spaceMeter(space),
    html(
      "ul.legend.quiet",
      {},
      key("used", `Replicas ${size(space.used)}`),
      key(
        "other",
        `Other data ${size(Math.max(space.capacity - space.used - space.available, 0))}`,
      ),
    ),
    space.snapshots > 0 &&
      note(
        `${size(space.snapshot_space)} is held only by ${count(space.snapshots, "snapshot")}, ` +
          "with replicas",
      ),
  );
}

/**
 * @param {Backlog} backlog
 * @param {number | null} peak The most blocks that have waited since none did. Only the leader
 *   knows that number.
 */
function repairProgress({ blocks, copying, incomplete, obstacles }, peak) {
  if (blocks === 0 && obstacles.length > 0) return note("Paused: ", message(obstacles[0].cause));
  if (blocks === 0) return note(incomplete ? "Checking the blocks…" : "Nothing to repair.");
  const done = 1 - blocks / Math.max(peak ?? 0, blocks);
  const left = `${incomplete ? "At least " : ""}${count(blocks, "block")} to go, ${number(copying)} being copied`;
  return html(
    "div.repair",
    {},
    peak !== null &&
      html("span.gauge", {}, meter("Repaired", { used: done }), `${percent(done)} done`),
    html("p", {}, left),
    obstacles.map((obstacle) =>
      note(`${count(obstacle.blocks, "block")} held up: `, message(obstacle.cause)),
    ),
  );
}
