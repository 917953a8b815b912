// The NameNodes, and the DataNodes by rack.

import { ask } from "./api.js";
import { html } from "./dom.js";
import { count, duration, number, percent, size } from "./format.js";
import { healthBanner } from "./health.js";
import { LIVE_MS, badge, card, meter, note, numberedPager, quote, table } from "./parts.js";

/**
 * @import {DataNode, NameNode, Report, Space} from "./api.js"
 * @import {Route, Tone, View} from "./parts.js"
 */

const NODES_PER_PAGE = 500;
const GLANCE_RACKS_MAX = 12;
const GLANCE_NODES_MAX = 8;

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @type {(route: Route) => Promise<View>} */
export async function nodes({ params }) {
  const report = await ask("report");
  const all = byRack(report.datanodes).flatMap(([, members]) => members);
  const from = Math.max(0, Math.min(Math.trunc(Number(params.from)) || 0, all.length - 1));
  const page = {
    items: all.slice(from, from + NODES_PER_PAGE),
    from,
    size: NODES_PER_PAGE,
    total: all.length,
  };
  const namenodes = report.namenodes.map((node) => [
    String(node.id),
    quote(node.address),
    role(node),
  ]);
  const headings = ["Name", "Address", "State", ">Replicas", ">Used", ">Available", "Disks"];
  const racks = byRack(page.items).map(([rack, members]) =>
    card(quote(rack), html("div.datanodes", {}, table(headings, members.map(row)))),
  );
  return {
    title: "Nodes",
    refreshMs: LIVE_MS,
    content: [
      healthBanner(report),
      card("NameNodes", table(["Id", "Address", "Role"], namenodes)),
      ...racks,
      numberedPager(page, "DataNodes", "#/nodes"),
    ],
  };
}

/** A card for each rack. Where not all fit, those in trouble come first. @param {Report} report */
export function racksAtAGlance(report) {
  const racks = byRack(report.datanodes);
  const cards = pick(racks, GLANCE_RACKS_MAX, ([, members]) => members.some(isTroubled)).map(
    ([rack, members]) => {
      const live = members.filter(({ state }) => state === "live").length;
      const rows = pick(members, GLANCE_NODES_MAX, isTroubled).map((node) =>
        html(
          "li",
          {},
          quote(node.name),
          html("span", {}, condition(node)),
          spaceMeter(node),
          html("span.quiet.number", {}, `${size(node.used)} used`),
        ),
      );
      return card(
        html(
          "span.spread",
          {},
          quote(rack),
          html("span.quiet", {}, `${live} of ${members.length} live`),
        ),
        html("ul.rack", {}, rows),
        more(members.length - rows.length, "more node"),
      );
    },
  );
  return [html("div.racks", {}, cards), more(racks.length - cards.length, "more rack")];
}

/** What replicas take, and then what else is on the disks. @param {Space} space */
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
  const draining = node.drain && !node.safe_to_stop ? node.drain : null;
  const remarks = [
    node.state !== "live" && `silent for ${duration(node.silent_ms)}`,
    draining &&
      `needed by ${draining.incomplete ? "at least " : ""}${count(draining.blocks, "block")}`,
    ...(draining?.obstacles ?? []).map(
      ({ blocks, cause }) => `${number(blocks)} held up: ${cause}`,
    ),
  ];
  const full = node.capacity ? percent(1 - node.available / node.capacity) : "";
  return [
    quote(node.name),
    quote(node.address),
    [...condition(node), html("span.quiet", {}, remarks.filter(Boolean).join("; "))],
    number(node.replicas),
    size(node.used),
    size(node.available),
    html("span.gauge", {}, spaceMeter(node), full && `${full} full`),
  ];
}

/** @param {DataNode} node */
function condition(node) {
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
 * @template T
 * @param {T[]} all
 * @param {number} most
 * @param {(item: T) => boolean} matters
 */
function pick(all, most, matters) {
  if (all.length <= most) return all;
  return [...all.filter(matters), ...all.filter((item) => !matters(item))].slice(0, most);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
function more(amount, noun) {
  return amount > 0 && note(html("a", { href: "#/nodes" }, count(amount, noun)));
}
