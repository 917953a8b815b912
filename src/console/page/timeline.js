// A job's attempts as bars: a band for each node, a colour for each locality.

import { html, svg, svgPercent } from "./dom.js";
import { duration, number } from "./format.js";
import { message } from "./parts.js";

/**
 * @import {Attempt} from "./api.js"
 * @import {Child} from "./dom.js"
 */

const KINDS = {
  node: "Node-local",
  rack: "Rack-local",
  remote: "Off-rack",
  none: "No input",
  reduce: "Reduce",
};
const OUTCOMES = { running: "Running", failed: "Failed", killed: "Killed" };
const LANE_PX = 18;
const TICKS_MAX = 6;
const SECOND_STEPS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600,
];

/**
 * @param {Attempt[]} attempts In the order of their starts.
 * @param {(attempt: Attempt) => string} linkOf
 * @param {(host: string) => Child} hostName
 */
export function timeline(attempts, linkOf, hostName) {
  const start = attempts[0].start_ms;
  const span = Math.max(10, ...attempts.map((attempt) => endOf(attempt) - start));
  const x = (/** @type {number} */ ms) => svgPercent((ms - start) / span);
  const marks = ticks(start, span);

  const bands = lanesByHost(attempts).flatMap(([host, lanes]) => {
    const bars = lanes.flatMap((lane, index) =>
      lane.map((attempt) => {
        const width = svgPercent(Math.max(attempt.elapsed_ms / span, 0.003));
        const box = {
          x: x(attempt.start_ms),
          y: index * LANE_PX + 5,
          width,
          height: LANE_PX - 2,
          rx: 2,
        };
        // The table below the timeline has the same links, for the keyboard and for fingers.
        return svg(
          `a.bar.${kindOf(attempt)}.${attempt.outcome}`,
          { href: linkOf(attempt), tabindex: -1 },
          svg("title", {}, describe(attempt)),
          svg("rect", box),
          attempt.outcome === "failed" && svg("rect.hatched", box),
        );
      }),
    );
    const grid = marks.map((ms) => svg("line.grid", { x1: x(ms), x2: x(ms), y2: "100%" }));
    return [
      hostName(host),
      svg("svg.band", { height: lanes.length * LANE_PX + 8, "aria-hidden": "true" }, grid, bars),
    ];
  });
  const labels = marks.map((ms) =>
    svg("text", { x: x(ms), y: 15, "text-anchor": "middle" }, duration(ms)),
  );
  const hatch = svg(
    "pattern",
    {
      id: "hatch",
      width: 5,
      height: 5,
      patternUnits: "userSpaceOnUse",
      patternTransform: "rotate(45)",
    },
    svg("rect", { width: 2, height: 5 }),
  );
  const axis = svg(
    "svg.ticks",
    { height: 20, "aria-hidden": "true" },
    svg("defs", {}, hatch),
    labels,
  );
  return [legend(attempts), html("div.timeline", {}, bands, html("span"), axis)];
}

/** Such as "Map 7, try 2". @param {Attempt} attempt */
export function taskName({ id, try: ordinal, backup }) {
  const [kind, task] = id.split("_").slice(-3);
  const again = backup ? ", speculative" : ordinal > 1 ? `, try ${ordinal}` : "";
  return `${kind === "r" ? "Reduce" : "Map"} ${Number(task)}${again}`;
}

/** @param {Attempt} attempt */
export const localityName = (attempt) =>
  kindOf(attempt) === "reduce" ? "Map output" : KINDS[kindOf(attempt)];

/** @param {Attempt} attempt */
function kindOf({ id, locality }) {
  return /** @type {keyof typeof KINDS} */ (id.includes("_r_") ? "reduce" : (locality ?? "none"));
}

const endOf = (/** @type {Attempt} */ attempt) => attempt.start_ms + attempt.elapsed_ms;

/** A bar's tooltip, which can hold only plain text. @param {Attempt} attempt */
function describe(attempt) {
  const result = `${attempt.outcome}, ${duration(attempt.elapsed_ms)}`;
  const error = attempt.error && message(attempt.error).textContent;
  const lines = [taskName(attempt), `Input: ${localityName(attempt)}`, result, error];
  return lines.filter(Boolean).join("\n");
}

/**
 * The legend always has the three localities, and has the other kinds only if they occur.
 * @param {Attempt[]} attempts
 */
function legend(attempts) {
  const items = Object.entries({ ...KINDS, ...OUTCOMES }).map(([key, name]) => {
    const amount = attempts.filter(
      (attempt) => kindOf(attempt) === key || attempt.outcome === key,
    ).length;
    const isShown = amount > 0 || ["node", "rack", "remote"].includes(key);
    return (
      isShown &&
      html(`li.${key}`, {}, html("span.swatch"), `${name} `, html("b", {}, number(amount)))
    );
  });
  return html("ul.legend", {}, items);
}

/** Attempts that overlap get lanes of their own. @param {Attempt[]} attempts */
function lanesByHost(attempts) {
  /** @type {Map<string, Attempt[][]>} */
  const hosts = new Map();
  for (const attempt of attempts) {
    const lanes = hosts.get(attempt.host) ?? [];
    const free = lanes.find((lane) => endOf(lane[lane.length - 1]) <= attempt.start_ms);
    if (free) free.push(attempt);
    else lanes.push([attempt]);
    hosts.set(attempt.host, lanes);
  }
  return [...hosts].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
}

/**
 * The times to mark on the axis: round numbers of milliseconds since the job was submitted.
 * @param {number} start
 * @param {number} span
 */
function ticks(start, span) {
  const hours = 3600 * Math.ceil(span / TICKS_MAX / 3_600_000);
  const step = 1000 * (SECOND_STEPS.find((seconds) => 1000 * seconds * TICKS_MAX >= span) ?? hours);
  const marks = [];
  for (let ms = Math.ceil(start / step) * step; ms <= start + span; ms += step) marks.push(ms);
  return marks;
}
