// A line chart of the NameNode's samples from the last few minutes.

import { html, svg, svgPercent } from "./dom.js";
import { duration } from "./format.js";

/**
 * @import {Activity, Point} from "./api.js"
 * @typedef {{key: "read" | "written" | "calls" | "repairs", name: string}} Series
 */

/** The time axis grows by whole minutes, so that a new NameNode's few samples are not a dot. */
const MINUTE_MS = 60_000;

/**
 * @param {Activity} activity
 * @param {Series[]} series
 * @param {(value: number) => string} format
 * @param {number} least The scale reaches at least this high, so that a small value looks small.
 * @param {number} base 2 for bytes, 10 for counts.
 */
export function chart({ points, span_ms }, series, format, least, base) {
  const span = Math.min(
    span_ms,
    Math.max(1, Math.ceil((points[0]?.age_ms ?? 0) / MINUTE_MS)) * MINUTE_MS,
  );
  const shown = points.filter((point) => point.age_ms <= span);
  const peak = Math.max(0, ...series.flatMap(({ key }) => shown.map((point) => point[key] ?? 0)));
  const top = roundUp(Math.max(peak, least), base);
  const x = (/** @type {Point} */ point) => 1 - point.age_ms / span;
  const text = (/** @type {number | null | undefined} */ value) =>
    typeof value === "number" ? format(value) : "–";

  const lines = series.flatMap(({ key }) =>
    knownRuns(shown, key).flatMap((run) => {
      const line = run
        .map((point) => `${x(point).toFixed(4)},${(1 - (point[key] ?? 0) / top).toFixed(4)}`)
        .join(" ");
      const area = `${x(run[0])},1 ${line} ${x(run[run.length - 1])},1`;
      return [svg(`polygon.${key}`, { points: area }), svg(`polyline.${key}`, { points: line })];
    }),
  );
  const grid = [0, 0.5, 1].map((y) =>
    svg("line.grid", { x2: "100%", y1: svgPercent(y), y2: svgPercent(y) }),
  );
  const scale = [format(top), format(top / 2), "0"].map((label) => html("span", {}, label));
  const readouts = shown.map((point, index) => {
    const left = index ? x(shown[index - 1]) : x(point);
    const values = series.map(({ key, name }) => `${name} ${text(point[key])}`).join(", ");
    const title = svg("title", {}, `${values}, ${duration(point.age_ms)} ago`);
    return svg(
      "rect.readout",
      { x: svgPercent(left), width: svgPercent(x(point) - left), height: "100%" },
      title,
    );
  });
  const legend = series.map(({ key, name }) =>
    html(
      `li.${key}`,
      {},
      html("span.stroke"),
      `${name} `,
      html("b", {}, text(shown.at(-1)?.[key])),
    ),
  );
  return [
    html("ul.legend", {}, legend),
    html(
      "div.plot",
      {},
      html("div.scale", { "aria-hidden": "true" }, scale),
      svg(
        "svg.chart",
        { role: "img", "aria-label": `At most ${format(peak)} in the last ${duration(span)}` },
        grid,
        svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, lines),
        readouts,
      ),
      html("p.axis", {}, html("span", {}, `${duration(span)} ago`), html("span", {}, "now")),
    ),
  ];
}

/**
 * Rounds up to a top for the scale. Half of the result is round too, for the middle grid line.
 * @param {number} value
 * @param {number} base
 */
function roundUp(value, base) {
  const power = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = base === 2 ? [1, 1.5] : [1, 2, 4, 6, 8];
  return power * (steps.find((step) => step * power >= value) ?? base);
}

/**
 * Splits the samples where values are missing, which is while this NameNode was not the leader.
 * @param {Point[]} points
 * @param {Series["key"]} key
 */
function knownRuns(points, key) {
  /** @type {Point[][]} */
  const runs = [[]];
  for (const point of points) {
    if (point[key] === null) runs.push([]);
    else runs[runs.length - 1].push(point);
  }
  return runs.filter((run) => run.length > 0);
}
