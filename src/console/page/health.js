// The health banner. The NameNode judges the cluster, and this only shows its verdict.

import { html } from "./dom.js";
import { fileLink, printable, readable } from "./names.js";
import { quote } from "./parts.js";

/** @import {Finding, MissingFiles, Report, Verdict} from "./api.js" */

const TONES = { healthy: "good", degraded: "warn", critical: "bad" };

/** @param {Report} report */
export function healthBanner({ health, missing_files: files }) {
  const well = "Every node in service answers, and every block has its replicas.";
  return banner(health, "The cluster is healthy", well, files);
}

/** For those who may not see the nodes. @param {Verdict} verdict */
export function userBanner(verdict) {
  const well = "Only administrators see its nodes and repairs.";
  return banner(verdict, "Files can be read and written", well, null);
}

/**
 * @param {Verdict} verdict
 * @param {string} healthy The headline if nothing is wrong.
 * @param {string} otherwise What to say if there are no findings.
 * @param {MissingFiles | null} files
 */
function banner({ status, findings }, healthy, otherwise, files) {
  const headlines = {
    healthy,
    degraded: "The cluster needs attention",
    critical: "The cluster is in trouble",
  };
  const item = (/** @type {Finding} */ { kind, severity, text }) =>
    html(`li.${severity}`, {}, printable(text), kind === "missing_blocks" && files && links(files));
  return html(
    `section.banner.health.${TONES[status]}`,
    { role: "status" },
    html("h1", {}, headlines[status]),
    findings.length ? html("ul", {}, findings.map(item)) : html("p", {}, otherwise),
  );
}

/** @param {MissingFiles} files */
function links({ paths, more }) {
  const items = paths.flatMap((path, index) => [
    index ? ", " : " Affected: ",
    html("a", { href: fileLink(path.split("/").filter(Boolean)) }, quote(readable(path))),
  ]);
  return [...items, more && ", and more that `keelfs admin fsck` names"];
}
