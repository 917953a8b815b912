// The list of jobs, and the queues.

import { request } from "./api.js";
import { html } from "./dom.js";
import { count, dateTime, duration, number, percent } from "./format.js";
import { LIVE_MS, badge, card, meter, note, numberedPager, table, userText } from "./parts.js";

/**
 * @import {Phase} from "./api.js"
 * @import {Route, Tone, View} from "./parts.js"
 */

/** @type {Record<string, Tone>} */
const TONES = { running: "busy", succeeded: "good", failed: "bad" };

/** @type {(route: Route) => Promise<View>} */
export async function jobs({ params }) {
  const { jobs, queues, runners } = await request("jobs", { from: params.from });
  const rows = jobs.items.map((job) => [
    [
      html("a", { href: jobLink(job.id) }, userText(job.name || job.id)),
      html("div.quiet.small", {}, job.id),
    ],
    outcome(job.state),
    userText(job.user),
    userText(job.queue),
    progress(job.maps),
    progress(job.reduces),
    html("time", {}, dateTime(job.submitted)),
    duration(job.elapsed_ms),
  ]);
  const headings = [
    "Job",
    "State",
    "User",
    "Queue",
    "Map tasks",
    "Reduce tasks",
    "Submitted",
    ">Duration",
  ];
  const shares = queues.map(({ name, weight, jobs, tasks }) => [
    userText(name),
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

/** The badge for the state of a job or an attempt. @param {string} state */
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
