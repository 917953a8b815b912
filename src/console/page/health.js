// Whether the cluster is well, in plain words.

import { html } from "./dom.js";
import { count, percent, size } from "./format.js";
import { printable } from "./names.js";

/**
 * @import {DataNode, Report, Space} from "./api.js"
 * @typedef {{grave: boolean, text: string}} Finding
 */

const NEARLY_FULL_SHARE = 0.1;
const NAMES_MAX = 5;

export const isNearlyFull = (/** @type {Space} */ space) =>
  space.available < NEARLY_FULL_SHARE * space.capacity;

/** A node that an operator has taken out is expected to be silent. @param {DataNode} node */
export const isExcused = (node) => node.safe_to_stop || node.duty === "in_maintenance";

/** @param {Report} report */
export function healthBanner(report) {
  const well = "Every node in service answers, and no block needs repair.";
  const unsure = "Every node in service answers. The blocks are still being checked.";
  return banner(
    findings(report),
    "The cluster is healthy",
    report.repairs.incomplete ? unsure : well,
  );
}

/** For those who may not see the nodes. @param {Space} space */
export function spaceBanner(space) {
  return banner(
    spaceFindings(space),
    "The cluster answers",
    "Only administrators see its nodes and repairs.",
  );
}

/**
 * @param {Finding[]} found
 * @param {string} headline
 * @param {string} otherwise
 */
function banner(found, headline, otherwise) {
  const isGrave = found.some(({ grave }) => grave);
  const tone = isGrave ? "bad" : found.length ? "warn" : "good";
  const headlines = {
    bad: "The cluster is in trouble",
    warn: "The cluster needs attention",
    good: headline,
  };
  const items = found.map(({ text }) => html("li", {}, text));
  return html(
    `section.banner.health.${tone}`,
    { role: "status" },
    html("h1", {}, headlines[tone]),
    found.length ? html("ul", {}, items) : html("p", {}, otherwise),
  );
}

/** The gravest first. @param {Report} report */
function findings(report) {
  const {
    missing_blocks: missing,
    corrupt_blocks: corrupt,
    read_only: readOnly,
    write_obstacle: obstacle,
  } = report;
  const lacking = report.repairs.blocks - missing;
  const expected = report.datanodes.filter((node) => !isExcused(node));
  const datanodes = (/** @type {(node: DataNode) => boolean} */ test) =>
    expected.filter(test).map(({ name }) => name);
  const unreachable = report.namenodes.filter(({ state }) => state === "unreachable");
  const grave = [
    missing > 0 &&
      `${are(missing, "block")} missing: no live node has a good replica. \`keelfs admin fsck\` names the files.`,
    readOnly && `No file can be changed: ${printable(readOnly)}.`,
    obstacle && !readOnly && `Writes fail: ${printable(obstacle)}.`,
  ];
  const lesser = [
    naming(
      unreachable.map(({ address }) => address),
      "NameNode",
      "unreachable",
    ),
    naming(
      datanodes(({ state }) => state === "dead"),
      "DataNode",
      "dead",
    ),
    naming(
      datanodes(({ state }) => state === "stale"),
      "DataNode",
      "stale, with heartbeats overdue",
    ),
    naming(
      datanodes((node) => node.failed_volumes > 0),
      "DataNode",
      "running with a failed volume",
    ),
    corrupt > 0 &&
      `${count(corrupt, "block")} ${corrupt === 1 ? "has" : "have"} a corrupt replica.`,
    lacking > 0 && `${are(lacking, "block")} under-replicated, or in too few racks.`,
    !isNearlyFull(report) &&
      naming(
        datanodes((node) => node.state === "live" && isNearlyFull(node)),
        "DataNode",
        "nearly full",
      ),
  ];
  return [
    ...grave.flatMap((text) => (text ? { grave: true, text } : [])),
    ...lesser.flatMap((text) => (text ? { grave: false, text } : [])),
    ...spaceFindings(report),
  ];
}

/** @param {Space} space */
function spaceFindings(space) {
  if (space.capacity === 0) return [{ grave: true, text: "No DataNode offers any space." }];
  const left = `${size(space.available)} (${percent(space.available / space.capacity)})`;
  return isNearlyFull(space)
    ? [{ grave: false, text: `The disks are nearly full: ${left} is left.` }]
    : [];
}

/**
 * @param {number} amount
 * @param {string} noun
 */
const are = (amount, noun) => `${count(amount, noun)} ${amount === 1 ? "is" : "are"}`;

/**
 * @param {string[]} names
 * @param {string} noun
 * @param {string} condition
 */
function naming(names, noun, condition) {
  const rest = names.length > NAMES_MAX ? ` and ${names.length - NAMES_MAX} more` : "";
  const listed = names.slice(0, NAMES_MAX).map(printable).join(", ");
  return names.length > 0 && `${are(names.length, noun)} ${condition}: ${listed}${rest}.`;
}
