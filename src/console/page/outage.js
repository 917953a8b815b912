// Noticing that this page's NameNode has stopped answering, and what the page says then.

import { ApiError, hasToken, request } from "./api.js";
import { html } from "./dom.js";
import { timeOfDay } from "./format.js";
import { message, nameNodeAnchor } from "./parts.js";

/** @import {Session} from "./api.js" */

/** A frozen NameNode is noticed within the sum of these two. */
const PING_INTERVAL_MS = 1000;
const PING_TIMEOUT_MS = 1500;

/**
 * Pings the NameNode while somebody is logged in and looking. A view's own request cannot show
 * that the NameNode is frozen, because that request may rightly take seconds, as in an election.
 * @param {object} listener
 * @param {(session: Session) => void} listener.answered
 * @param {(failure: ApiError) => void} listener.silent
 * @param {() => void} listener.outdated The NameNode is back, or refuses the token. Either way,
 *   the view must be loaded again.
 */
export async function watchNameNode({ answered, silent, outdated }) {
  let wasSilent = false;
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PING_INTERVAL_MS));
    if (document.hidden || !hasToken()) continue;
    try {
      answered(await request("session", {}, PING_TIMEOUT_MS));
      if (wasSilent && hasToken()) outdated();
      wasSilent = false;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      wasSilent = error.status === 0;
      if (!hasToken()) continue;
      if (wasSilent) silent(error);
      else outdated();
    }
  }
}

/**
 * @param {ApiError} failure
 * @param {number | undefined} shownAt When the view on the screen was fetched, if there is one.
 * @param {string[]} others The addresses of the other NameNodes.
 */
export function outageNotice({ status, message: reason }, shownAt, others) {
  const summary =
    status === 500 ? "The cluster has answered with an error" : "The cluster cannot be reached";
  // The reason names a NameNode only to say that it did not answer.
  const silent = new Set();
  const cause = message(status === 0 ? reason : `${summary}: ${reason}`, (word) => {
    if (!others.includes(word)) return undefined;
    silent.add(word);
    return nameNodeAnchor(word, false);
  });
  const age = shownAt ? ` What is shown is from ${timeOfDay(shownAt)}.` : "";
  const links = others
    .filter((address) => !silent.has(address))
    .flatMap((address, index) => [
      index ? ", " : "Other NameNodes serve the console too: ",
      nameNodeAnchor(address, true),
    ]);
  const notice = [html("p", {}, cause, `.${age} Trying again…`)];
  return links.length ? [...notice, html("p", {}, links)] : notice;
}
