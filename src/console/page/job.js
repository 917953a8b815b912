// One job: its timeline, its counters or its logs.

import { request } from "./api.js";
import { html } from "./dom.js";
import { dateTime, duration, number, percent, size } from "./format.js";
import { jobLink, outcome, progress } from "./jobs.js";
import { decodeName, printable } from "./names.js";
import {
  LIVE_MS,
  card,
  dataNodeName,
  facts,
  message,
  note,
  numberedPager,
  table,
  userText,
} from "./parts.js";
import { localityName, taskName, timeline } from "./timeline.js";

/**
 * @import {Attempt, Job, Log, Page, Session} from "./api.js"
 * @import {Route, View} from "./parts.js"
 */

const TABS = { "": "Timeline", counters: "Counters", logs: "Logs" };

/** @type {(route: Route) => Promise<View>} */
export async function job({ path: [id, tab = "", attempt], params: { from }, session }) {
  const { job, attempts, failures } = await request("job", { id, from });
  const link = jobLink(job.id);
  const tabs = Object.entries(TABS).map(([key, name]) =>
    html("a", { href: key ? `${link}/${key}` : link, "aria-current": key === tab && "page" }, name),
  );
  /** @type {View["content"]} */
  const content = [
    html("h1", {}, userText(job.name || job.id), " ", outcome(job.state)),
    job.error && html("p.banner.bad.verbatim", {}, failureLines(job.error)),
    html("section.card", {}, summary(job)),
    html("nav.tabs", { "aria-label": "Parts of the job" }, tabs),
  ];
  const title = printable(job.name || job.id);
  if (tab === "logs") {
    // The cluster reads all of a job's logs for each page of them, so they are not polled.
    return {
      title,
      content: [...content, ...logs(job, await request("logs", { id, attempt, from }), attempt)],
    };
  }
  content.push(...(tab === "counters" ? [counters(job)] : tasks(job, attempts, failures, session)));
  return { title, content, refreshMs: job.state === "running" ? LIVE_MS : undefined };
}

/**
 * Why a job failed. The line with the bad record, and the indented lines from the task's standard
 * error, are the user's own text and are shown as they are.
 * @param {string} error
 */
function failureLines(error) {
  return error
    .split("\n")
    .flatMap((line, index) => [
      index > 0 && "\n",
      /^(\s|record: )/.test(line) ? line : message(line),
    ]);
}

/** @param {Job} job */
function summary(job) {
  const { locality } = job;
  return facts({
    ID: job.id,
    User: userText(job.user),
    Queue: userText(`${job.queue}, ${job.priority.replace("_", " ")} priority`),
    Submitted: dateTime(job.submitted),
    Duration: duration(job.elapsed_ms),
    "Map tasks": progress(job.maps),
    "Reduce tasks": progress(job.reduces),
    "Input read from":
      locality && `same node ${percent(locality.node)}, same rack ${percent(locality.rack)}`,
    Output:
      job.output && html("a", { href: `#/files${job.output}` }, userText(decodeName(job.output))),
  });
}

/**
 * @param {Job} job
 * @param {Page<Attempt>} attempts
 * @param {Page<Attempt>} failures
 * @param {Session} session
 */
function tasks(job, attempts, failures, session) {
  if (attempts.total === 0) return [card("Attempts by node", note("No task has started."))];
  const logLink = (/** @type {Attempt} */ { id }) =>
    `${jobLink(job.id)}/logs/${encodeURIComponent(id)}`;
  const named = (/** @type {Attempt} */ attempt) =>
    html("a.task", { href: logLink(attempt) }, taskName(attempt));
  // The host is "unknown" for an attempt that a new leader knows only by its ID.
  const hostName = (/** @type {string} */ host) =>
    host === "unknown" ? userText(host) : dataNodeName(host, session);
  const rows = attempts.items.map((attempt) => [
    named(attempt),
    hostName(attempt.host),
    localityName(attempt),
    outcome(attempt.outcome),
    duration(attempt.start_ms),
    duration(attempt.elapsed_ms),
  ]);
  const errors = failures.items.map((attempt) => [
    named(attempt),
    hostName(attempt.host),
    message(attempt.error ?? ""),
  ]);
  const headings = ["Attempt", "Node", "Input", "Outcome", ">Started after", ">Duration"];
  return [
    card(
      "Attempts by node",
      numberedPager(attempts, "Attempts", jobLink(job.id)),
      timeline(attempts.items, logLink, hostName),
      html("details", {}, html("summary", {}, "As a table"), table(headings, rows)),
    ),
    failures.total > 0 &&
      card(
        "Failed attempts",
        table(["Attempt", "Node", "Error"], errors),
        failures.total > errors.length &&
          note(`These are the first ${errors.length} of ${number(failures.total)}.`),
      ),
  ];
}

/** @param {Job} job */
function counters({ counters }) {
  const groups = counters.map(([group, values]) =>
    card(
      userText(group),
      table(
        ["Counter", ">Value"],
        values.map(([name, value]) => [userText(name), number(BigInt(value))]),
      ),
    ),
  );
  return groups.length
    ? html("div.counters", {}, groups)
    : card("Counters", note("The job has no counters yet."));
}

/**
 * @param {Job} job
 * @param {Page<Log>} page
 * @param {string | undefined} only The one attempt whose log was asked for, if any.
 */
function logs(job, page, only) {
  const truncationNote = (/** @type {Log} */ { attempt, shown_bytes, bytes }) =>
    note(
      `The last ${size(shown_bytes)} of ${size(bytes)}. For the whole log, run `,
      html("code", {}, `keelfs job logs ${job.id} ${attempt}`),
    );
  const cards = page.items.map((log) =>
    card(
      userText(log.attempt),
      log.note !== null && note(message(log.note)),
      log.shown_bytes < log.bytes && truncationNote(log),
      log.bytes > 0 && html("pre", { tabindex: 0 }, log.text),
    ),
  );
  const nothing = only
    ? "The job has no such attempt."
    : "No task has written anything to standard error.";
  return [
    job.state === "running" && note("The job is still running. Refresh to see newer lines."),
    numberedPager(page, "Logs", `${jobLink(job.id)}/logs`),
    ...(cards.length ? cards : [card("Logs", note(nothing))]),
  ];
}
