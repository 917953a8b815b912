// The views of nodes: the list of all NameNodes and DataNodes, and the page of one DataNode.

import { request } from "./api.js";
import { html } from "./dom.js";
import { count, duration, number, percent, size } from "./format.js";
import { healthBanner } from "./health.js";
import { decodeName, nodeUrl, printable } from "./names.js";
import {
  LIVE_MS,
  badge,
  card,
  dataNodeAnchor,
  facts,
  message,
  meter,
  nameNodeAnchor,
  note,
  numberedPager,
  table,
  userText,
} from "./parts.js";

/**
 * @import {DataNode, NameNode, Report, Space} from "./api.js"
 * @import {Route, Tone, View} from "./parts.js"
 */

const NODES_PER_PAGE = 500;
const SUMMARY_RACKS_MAX = 12;
const SUMMARY_NODES_MAX = 8;

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @type {(route: Route) => Promise<View>} */
export async function nodes({ params }) {
  const report = await request("report");
  const all = byRack(report.datanodes).flatMap(([, members]) => members);
  const from = Math.max(0, Math.min(Math.trunc(Number(params.from)) || 0, all.length - 1));
  const page = {
    items: all.slice(from, from + NODES_PER_PAGE),
    from,
    size: NODES_PER_PAGE,
    total: all.length,
  };
  const namenodes = report.namenodes.map((node) => [
    nameNodeAnchor(node.address, node.state !== "unreachable"),
    String(node.id),
    role(node),
  ]);
  const headings = ["Name", "Address", "State", ">Replicas", ">Used", ">Available", "Disks"];
  const racks = byRack(page.items).map(([rack, members]) =>
    card(userText(rack), html("div.datanodes", {}, table(headings, members.map(row)))),
  );
  return {
    title: "Nodes",
    refreshMs: LIVE_MS,
    content: [
      healthBanner(report),
      card(
        "NameNodes",
        note(
          "NameNodes keep the directory tree. One is the leader, and the others copy its changes.",
        ),
        table(["Address", "ID", "Role"], namenodes),
      ),
      html("h2", {}, "DataNodes by rack"),
      note("DataNodes store the contents of files, in blocks. Each copy of a block is a replica."),
      ...racks,
      numberedPager(page, "DataNodes", "#/nodes"),
    ],
  };
}

/**
 * The page of the DataNode that the route names. A job's attempts know only their host, so the
 * route may name a host instead, and then the page has each DataNode on that host.
 * @type {(route: Route) => Promise<View>}
 */
export async function dataNode({ path: [escaped] }) {
  const { datanodes } = await request("report");
  const title = decodeName(escaped);
  const named = datanodes.filter(({ name }) => printable(name) === title);
  const shown = named.length ? named : datanodes.filter(({ host }) => printable(host) === title);
  const content = [
    html(
      "h1.path",
      {},
      html("a", { href: "#/nodes" }, "Nodes"),
      html("span.quiet", {}, " / "),
      userText(title),
    ),
    ...shown.map(details),
    shown.length === 0 && note("The cluster has no DataNode with this name, or on this host."),
  ];
  return { title, content, refreshMs: LIVE_MS };
}

/** @param {DataNode} node */
function details(node) {
  const url = nodeUrl(node.address);
  return card(
    html("span", {}, "DataNode ", userText(node.name)),
    html("p", {}, status(node)),
    node.slow !== null &&
      html("p", {}, "Writers avoid it because it is slow: ", message(node.slow)),
    node.troubled_volumes.map(({ path, state }) =>
      html("p", {}, "The volume ", userText(path), " ", badge("warn", state)),
    ),
    facts({
      Address: userText(node.address),
      Host: userText(node.host),
      Rack: userText(node.rack),
      Replicas: number(node.replicas),
      Used: size(node.used),
      Available: size(node.available),
      Disks: diskGauge(node),
    }),
    url &&
      note(
        "To ask the DataNode itself whether it is ready, run ",
        html("code", {}, `curl ${url}ready`),
      ),
  );
}

/**
 * The overview's card for each rack. If not all racks or nodes fit, those in trouble come first.
 * @param {Report} report
 */
export function rackSummaries(report) {
  const racks = byRack(report.datanodes);
  const cards = troubledFirst(racks, SUMMARY_RACKS_MAX, ([, members]) =>
    members.some(isTroubled),
  ).map(([rack, members]) => {
    const live = members.filter(({ state }) => state === "live").length;
    const rows = troubledFirst(members, SUMMARY_NODES_MAX, isTroubled).map((node) =>
      html(
        "li",
        {},
        dataNodeAnchor(node.name),
        html("span", {}, badges(node)),
        spaceMeter(node),
        html("span.quiet.number", {}, `${size(node.used)} used`),
      ),
    );
    return card(
      html(
        "span.spread",
        {},
        userText(rack),
        html("span.quiet", {}, `${live} of ${members.length} live`),
      ),
      html("ul.rack", {}, rows),
      more(members.length - rows.length, "more node"),
    );
  });
  return [html("div.racks", {}, cards), more(racks.length - cards.length, "more rack")];
}

/** A bar of the space that replicas take, and that other data takes. @param {Space} space */
export function spaceMeter({ capacity, used, available }) {
  const label = `${size(used)} of replicas and ${size(available)} available, of ${size(capacity)}`;
  return meter(label, { used: used / capacity, other: (capacity - used - available) / capacity });
}

/** @param {NameNode} node */
function role({ state }) {
  return badge(state === "unreachable" ? "bad" : state === "joining" ? "busy" : "good", state);
}

/** @param {DataNode} node */
function row(node) {
  return [
    dataNodeAnchor(node.name),
    dataNodeAnchor(node.name, node.address),
    status(node),
    number(node.replicas),
    size(node.used),
    size(node.available),
    diskGauge(node),
  ];
}

/** @param {DataNode} node */
function diskGauge(node) {
  const full = node.capacity > 0 && `${percent(1 - node.available / node.capacity)} full`;
  return html("span.gauge", {}, spaceMeter(node), full);
}

/** The badges, how long the node has been silent, and its drain. @param {DataNode} node */
function status(node) {
  const draining = node.drain && !node.safe_to_stop ? node.drain : null;
  const remarks = [
    node.state !== "live" && `silent for ${duration(node.silent_ms)}`,
    draining &&
      `still needed by ${draining.incomplete ? "at least " : ""}${count(draining.blocks, "block")}`,
    ...(draining?.obstacles ?? []).map(
      ({ blocks, cause }) => `${count(blocks, "block")} held up: ${cause}`,
    ),
  ];
  return [...badges(node), html("span.quiet", {}, message(remarks.filter(Boolean).join("; ")))];
}

/** @param {DataNode} node */
function badges(node) {
  const has = (/** @type {string} */ problem) => node.problems.includes(problem);
  /** @type {Tone} */
  const silence = has("datanode_dead") ? "bad" : has("datanode_stale") ? "warn" : "idle";
  return [
    badge(node.state === "live" ? "good" : silence, node.state),
    node.duty !== "in_service" && badge("idle", node.duty.replaceAll("_", " ")),
    node.safe_to_stop && badge("good", "safe to stop"),
    node.failed_volumes > 0 && badge("warn", count(node.failed_volumes, "failed volume")),
    has("datanode_slow") && badge("warn", "slow"),
    has("volume_slow") && badge("warn", "slow volume"),
    has("datanode_nearly_full") && badge("warn", "nearly full"),
  ];
}

/** @param {DataNode} node */
function isTroubled(node) {
  return node.problems.length > 0;
}

/** @param {DataNode[]} all */
function byRack(all) {
  /** @type {Map<string, DataNode[]>} */
  const racks = new Map();
  for (const node of [...all].sort((a, b) => byName(a.rack, b.rack) || byName(a.name, b.name))) {
    const members = racks.get(node.rack) ?? [];
    members.push(node);
    racks.set(node.rack, members);
  }
  return [...racks];
}

/**
 * All items if there are at most `most`, and otherwise that many, starting with those in trouble.
 * @template T
 * @param {T[]} all
 * @param {number} most
 * @param {(item: T) => boolean} isInTrouble
 */
function troubledFirst(all, most, isInTrouble) {
  if (all.length <= most) return all;
  return [...all.filter(isInTrouble), ...all.filter((item) => !isInTrouble(item))].slice(0, most);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
function more(amount, noun) {
  return amount > 0 && note(html("a", { href: "#/nodes" }, count(amount, noun)));
}
