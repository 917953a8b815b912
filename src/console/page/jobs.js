// The list of jobs, and the queues.

import { ask } from "./api.js";
import { html } from "./dom.js";
import { count, duration, moment, number, percent } from "./format.js";
import { LIVE_MS, badge, card, meter, note, numberedPager, quote, table } from "./parts.js";

/**
 * @import {Phase} from "./api.js"
 * @import {Route, Tone, View} from "./parts.js"
 */

/** @type {Record<string, Tone>} */
const TONES = { running: "busy", succeeded: "good", failed: "bad" };

/** @type {(route: Route) => Promise<View>} */
export async function jobs({ params }) {
  const { jobs, queues, runners } = await ask("jobs", { from: params.from });
  const rows = jobs.items.map((job) => [
    [
      html("a", { href: jobLink(job.id) }, quote(job.name || job.id)),
      html("div.quiet.small", {}, job.id),
    ],
    outcome(job.state),
    quote(job.user),
    quote(job.queue),
    progress(job.maps),
    progress(job.reduces),
    html("time", {}, moment(job.submitted)),
    duration(job.elapsed_ms),
  ]);
  const headings = ["Job", "State", "User", "Queue", "Maps", "Reduces", "Submitted", ">Time"];
  const shares = queues.map(({ name, weight, jobs, tasks }) => [
    quote(name),
    ...[weight, jobs, tasks].map(number),
  ]);
  return {
    title: "Jobs",
    refreshMs: LIVE_MS,
    content: [
      html("h1", {}, "Jobs"),
      html(
        "section.card",
        {},
        numberedPager(jobs, "Jobs", "#/jobs"),
        rows.length ? table(headings, rows) : note("There is no job that you may view."),
      ),
      card(
        `Queues, which share ${count(runners, "node")}`,
        table(["Queue", ">Weight", ">Jobs", ">Running tasks"], shares),
      ),
    ],
  };
}

export const jobLink = (/** @type {string} */ id) => `#/jobs/${encodeURIComponent(id)}`;

/** Of a job or of an attempt. @param {string} state */
export const outcome = (state) => badge(TONES[state] ?? "idle", state);

/** @param {Phase} phase */
export function progress({ total, succeeded, progress }) {
  if (total === 0) return html("span.quiet", {}, "none");
  return html(
    "span.gauge",
    {},
    meter(percent(progress), { used: progress }),
    `${number(succeeded)} of ${number(total)}`,
  );
}
