// Formatting numbers, sizes, durations and times.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

export const number = (/** @type {number | bigint} */ value) => value.toLocaleString("en-US");

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** Rounds to one decimal below 100, and to a whole number above. @param {number} value */
export const rounded = (value) => number(Number(value.toFixed(value < 100 ? 1 : 0)));

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return `${rounded(power ? bytes / 1024 ** power : Math.round(bytes))} ${UNITS[power]}`;
}

/** Never rounds up to 100% or down to 0%. @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.01) return "<1%";
  return `${share < 1 ? Math.min(Math.round(100 * share), 99) : 100}%`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${rounded(ms / 1000)} s`;
  const [seconds, minutes, hours] = [1000, 60_000, 3_600_000].map((unit) => Math.floor(ms / unit));
  const parts = hours
    ? [`${hours} h`, `${minutes % 60} min`]
    : [`${minutes} min`, `${seconds % 60} s`];
  return parts.filter((part) => !part.startsWith("0")).join(" ");
}

/** A schedule's interval, exactly, in the largest unit that divides it. @param {number} ms */
export function interval(ms) {
  const units = Object.entries({ day: 86_400_000, hour: 3_600_000, minute: 60_000 });
  const [unit, length] = units.find(([, length]) => ms % length === 0) ?? ["second", 1000];
  return ms === length ? unit : count(ms / length, unit);
}

/**
 * A date and time in the browser's zone. The Swedish locale gives the form 2025-01-31 23:59:00.
 * @param {number | string} when
 */
export const dateTime = (when) => new Date(when).toLocaleString("sv-SE");

export const timeOfDay = (/** @type {number} */ when) => new Date(when).toLocaleTimeString("sv-SE");

export const capitalize = (/** @type {string} */ text) =>
  text.charAt(0).toUpperCase() + text.slice(1);
