// The health banner. The NameNode judges the cluster, and the page only shows that verdict.

import { html } from "./dom.js";
import { decodeName, fileLink, namesOf } from "./names.js";
import { dataNodeAnchor, message, nameNodeAnchor, userText } from "./parts.js";

/**
 * @import {Finding, MissingFiles, Report, Verdict} from "./api.js"
 * @import {Child} from "./dom.js"
 */

const TONES = { healthy: "good", degraded: "warn", critical: "bad" };

/** @param {Report} report */
export function healthBanner(report) {
  const allIsWell = "Every node in service answers, and every block has its replicas.";
  return banner(report.health, "The cluster is healthy", allIsWell, (finding) => [
    message(finding.text, (word) => nodeAnchor(word, finding, report)),
    ...(finding.kind === "missing_blocks" ? affectedFiles(report.missing_files) : []),
  ]);
}

/** The banner for a user who is no administrator. @param {Verdict} verdict */
export function userBanner(verdict) {
  const allIsWell = "Only administrators see the cluster’s nodes and repairs.";
  return banner(verdict, "Files can be read and written", allIsWell, ({ text }) => [message(text)]);
}

/**
 * @param {Verdict} verdict
 * @param {string} healthy The headline if nothing is wrong.
 * @param {string} otherwise What to say if there are no findings.
 * @param {(finding: Finding) => Child[]} describe
 */
function banner({ status, findings }, healthy, otherwise, describe) {
  const headlines = {
    healthy,
    degraded: "The cluster needs attention",
    critical: "The cluster is in trouble",
  };
  const items = findings.map((finding) => html(`li.${finding.severity}`, {}, describe(finding)));
  return html(
    `section.banner.health.${TONES[status]}`,
    { role: "status" },
    html("h1", {}, headlines[status]),
    items.length ? html("ul", {}, items) : html("p", {}, otherwise),
  );
}

/**
 * The link for a word of a finding, if the word names a node. A DataNode's name can be any word,
 * such as "1", so it counts only in a finding about that DataNode.
 * @param {string} word
 * @param {Finding} finding
 * @param {Report} report
 */
function nodeAnchor(word, { kind }, { namenodes, datanodes }) {
  const namenode = namenodes.find(({ address }) => address === word);
  if (namenode) return nameNodeAnchor(word, namenode.state !== "unreachable");
  const datanode = datanodes.find(
    ({ name, address, problems, drain }) =>
      address === word || (name === word && (kind === "drain" ? drain : problems.includes(kind))),
  );
  return datanode && dataNodeAnchor(datanode.name, word);
}

/** @param {MissingFiles | null} files Null until the NameNode has searched for them. */
function affectedFiles(files) {
  if (!files) return [];
  const items = files.paths.flatMap((path, index) => [
    index ? ", " : " Affected files: ",
    html("a", { href: fileLink(namesOf(path)) }, userText(decodeName(path))),
  ]);
  return [...items, files.more && message(", and more. `keelfs admin fsck` lists them all.")];
}
