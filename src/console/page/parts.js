// The pieces that several views are made of.

import { html, svg, svgPercent } from "./dom.js";
import { number } from "./format.js";
import { dataNodeLink, nodeUrl, printable } from "./names.js";

/**
 * @import {Child} from "./dom.js"
 * @import {Page, Session} from "./api.js"
 * @typedef {"good" | "warn" | "bad" | "busy" | "idle"} Tone
 * @typedef {{path: string[], params: Record<string, string | undefined>, session: Session,
 *   visit: number}} Route
 *   The part of the URL's fragment after the section, still percent-escaped. `visit` changes when
 *   the user opens a view or asks for a refresh, and stays the same while the view is polled.
 * @typedef {{title: string, content: Child[], refreshMs?: number}} View
 */

/** How often a view of changing figures is refreshed. */
export const LIVE_MS = 2000;

/** The server puts a user's path, name or key in double quotes, with backslash escapes. */
const QUOTED = /"(?:[^"\\]|\\.)*"/;
/**
 * The server puts a command in backticks. A job's shell command may have backticks of its own, so
 * pairs of them are allowed inside, and the outer ones must be at the edges of words.
 */
const COMMAND = /(?<![^\s(])`(?:[^`]|`[^`]*`)+?(?<!\s)`(?=[.,;:)]*(?:\s|$))/;
/** A word without the punctuation after it. It may be a node's name or address. */
const WORD = /[^\s",;()]*[^\s",;().:]/;
const MESSAGE_PART = new RegExp(`(${QUOTED.source})|(${COMMAND.source})|${WORD.source}`, "g");

/**
 * Text that a user chose, such as a file name. The `bdi` element keeps right-to-left text from
 * reordering the words around it.
 * @param {string} text
 */
export const userText = (text) => html("bdi", {}, printable(text));

/**
 * A message from the server, with each command in backticks shown as code. Whatever the message
 * has in double quotes is a user's text, and keeps its backticks.
 * @param {string} text
 * @param {(word: string) => Child} linkTo Makes the link for a word that names a node.
 */
export function message(text, linkTo = () => undefined) {
  /** @type {Child[]} */
  const parts = [];
  let end = 0;
  for (const { 0: part, 1: quoted, 2: command, index } of text.matchAll(MESSAGE_PART)) {
    if (quoted) continue;
    const element = linkTo(part) || (command && html("code", {}, printable(command.slice(1, -1))));
    if (!element) continue;
    parts.push(printable(text.slice(end, index)), element);
    end = index + part.length;
  }
  return html("bdi.message", {}, parts, printable(text.slice(end)));
}

/** Why the server refused a request. @param {string} reason */
export const refusalBanner = (reason) => html("p.banner.warn", { role: "alert" }, message(reason));

/**
 * A NameNode's address, as a link to its console. The `href` never has the token, so a copied link
 * gives nothing away. `main.js` adds the token when a link with `data-log-in` is clicked.
 * @param {string} address It must come from the cluster's member list, never from free text.
 * @param {boolean} isUp A NameNode that is down gets no token: the browser's error page would leave
 *   the token in the address bar, and another program may have taken the NameNode's port.
 */
export function nameNodeAnchor(address, isUp) {
  const url = nodeUrl(address);
  if (!url) return userText(address);
  const attributes =
    address === location.host ? { href: "#/" } : { href: url, "data-log-in": isUp && "" };
  return html("a", attributes, userText(address));
}

/**
 * A link to the console's page for a DataNode. The DataNode itself has no page to link to, and
 * refuses every request that comes by a link from another origin.
 * @param {string} name The DataNode's name, or its host's.
 * @param {string} text
 */
export const dataNodeAnchor = (name, text = name) =>
  html("a", { href: dataNodeLink(name) }, userText(text));

/**
 * A DataNode's name or host, which is a link for administrators, since only they may see nodes.
 * @param {string} name
 * @param {Session} session
 */
export const dataNodeName = (name, session) =>
  session.admin ? dataNodeAnchor(name) : userText(name);

export const note = (/** @type {Child[]} */ ...text) => html("p.quiet", {}, text);

/**
 * A short status. Each tone has its own symbol as well as its colour.
 * @param {Tone} tone
 * @param {Child[]} text
 */
export const badge = (tone, ...text) => html(`span.badge.${tone}`, {}, text);

/**
 * @param {Child} title
 * @param {(Child | Child[])[]} content
 */
export const card = (title, ...content) =>
  html("section.card", {}, html("h2", {}, title), ...content);

/**
 * @param {string} title
 * @param {Child} figure
 * @param {Child[]} details
 */
export function tile(title, figure, ...details) {
  return card(title, html("p.figure", {}, figure), details);
}

/**
 * A bar of shares that lie end to end.
 * @param {string} label
 * @param {Record<string, number>} shares Each share, from 0 to 1, by its CSS class.
 */
export function meter(label, shares) {
  let end = 0;
  const parts = Object.entries(shares).map(([name, share]) => {
    const [x, width] = [end, Math.min(Math.max(share || 0, 0), 1)];
    end += width;
    return svg(`rect.${name}`, { x: svgPercent(x), width: svgPercent(width), height: "100%" });
  });
  return svg("svg.meter", { role: "img", "aria-label": label }, parts);
}

/**
 * A table. On a phone, each row of a table with more than two columns becomes a block in which
 * the cells have their headings as labels.
 * @param {string[]} headings A leading `>` marks a column of numbers.
 * @param {(Child | Child[])[][]} rows
 * @param {Record<string, {href: string, order: "ascending" | "descending" | false}>} sorting
 *   By heading: the link that sorts by that column, and its order if the rows are sorted by it.
 */
export function table(headings, rows, sorting = {}) {
  const kind = (/** @type {number} */ column) => (headings[column].startsWith(">") ? "number" : "");
  const labels = headings.map((heading) => heading.replace(">", ""));
  const head = labels.map((text, column) => {
    const sort = sorting[text];
    const attributes = { scope: "col", "aria-sort": sort?.order };
    const content = sort ? html("a", { href: sort.href }, text) : text;
    return html(`th.${kind(column)}`, attributes, content);
  });
  const body = rows.map((row) =>
    html(
      "tr",
      {},
      row.map((cell, column) => html(`td.${kind(column)}`, { "data-label": labels[column] }, cell)),
    ),
  );
  return html(
    "div.scroll",
    {},
    html(
      headings.length > 2 ? "table.wide" : "table",
      {},
      html("thead", {}, html("tr", {}, head)),
      html("tbody", {}, body),
    ),
  );
}

/** Labelled values. @param {Record<string, Child>} values An empty value is left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return html(
    "dl.facts",
    {},
    known.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}

/**
 * @param {string} text
 * @param {Record<string, string | false | null | undefined>} links Each URL by its label.
 */
export function pager(text, links) {
  const shown = Object.entries(links).map(
    ([words, href]) => href && html("a.button", { href }, words),
  );
  return (
    shown.some(Boolean) &&
    html("nav.pager", { "aria-label": "Pages" }, html("span", {}, text), shown)
  );
}

/**
 * @param {Page<unknown>} page
 * @param {string} things
 * @param {string} link The URL of the first page.
 */
export function numberedPager({ items, from, size, total }, things, link) {
  const end = from + items.length;
  const at = (/** @type {number} */ start) =>
    `${link}${link.includes("?") ? "&" : "?"}from=${Math.max(start, 0)}`;
  return pager(`${things} ${number(from + 1)} to ${number(end)} of ${number(total)}`, {
    First: from > size && link,
    Previous: from > 0 && at(from - size),
    Next: end < total && at(end),
    Last: end + size < total && at(Math.floor((total - 1) / size) * size),
  });
}

/**
 * A form of one field. Submitting it goes to `link` with the typed text appended.
 * @param {string} label
 * @param {string} link
 */
export function goToForm(label, link) {
  const input = html("input", {
    name: "to",
    "aria-label": label,
    placeholder: label,
    autocomplete: "off",
    required: "",
  });
  return html("form.jump", { "data-link": link }, input, html("button", {}, "Go"));
}
