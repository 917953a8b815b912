// What has changed between a snapshot and a later one, or the directory as it is now.

import { ApiError, request } from "./api.js";
import { html } from "./dom.js";
import { count, number } from "./format.js";
import { decodeName, fileLink, namesOf, snapshotLink } from "./names.js";
import { badge, card, message, note, refusalBanner, table, userText } from "./parts.js";

/**
 * @import {Change, Diff} from "./api.js"
 * @import {Tone} from "./parts.js"
 */

/** @type {Record<Change["kind"], [Tone, string]>} */
const KINDS = {
  created: ["good", "created"],
  deleted: ["bad", "deleted"],
  renamed: ["busy", "renamed"],
  contents: ["warn", "overwritten"],
  appended: ["warn", "appended to"],
  entries: ["idle", "entries changed"],
  attributes: ["idle", "attributes changed"],
  time: ["idle", "time changed"],
};

/**
 * A comparison costs the NameNode time. So its view is not polled, and a failure is shown instead
 * of being tried again.
 * @param {string} root
 * @param {string} from
 * @param {string | undefined} to
 */
export async function diffCard(root, from, to) {
  const title = html(
    "span",
    {},
    "Changes from ",
    userText(decodeName(from)),
    " to ",
    to ? userText(decodeName(to)) : "now",
  );
  let diff;
  try {
    diff = await request("diff", { path: root, from, to });
  } catch (error) {
    if (!(error instanceof ApiError) || error.status === 401) throw error;
    const advice = "Refresh tries again. `keelfs snapshot diff` can wait longer than this page.";
    return card(title, refusalBanner(error.message), !error.isFinal && note(message(advice)));
  }
  const row = (/** @type {Change} */ change) => {
    const { kind } = change;
    const shown = (/** @type {string} */ path) =>
      userText(`${decodeName(path) || "."}${change.is_directory ? "/" : ""}`);
    const after = to ? snapshotLink(root, to, change.to) : fileLink(namesOf(root, change.to));
    return [
      [shown(change.path), ...(kind === "renamed" ? [" → ", shown(change.to)] : [])],
      badge(...KINDS[kind]),
      [
        kind !== "created" &&
          html("a.choice", { href: snapshotLink(root, from, change.path) }, "before"),
        kind !== "deleted" && html("a.choice", { href: after }, "after"),
      ],
    ];
  };
  return card(
    title,
    summary(diff),
    diff.changes.length > 0 && table(["Path", "Change", "Open"], diff.changes.map(row)),
  );
}

/** @param {Diff} diff */
function summary({ changes, found, more, command }) {
  if (found === 0) return note("Nothing has changed.");
  if (found === changes.length && !more) {
    return note(`${count(found, "change")}. A tree that was created, deleted or moved is one.`);
  }
  return html(
    "p.banner.warn",
    {},
    `These are only the first ${number(changes.length)} of ${more ? "more than " : ""}`,
    `${count(found, "change")}. To see them all: `,
    html("code.command", {}, userText(command)),
  );
}
