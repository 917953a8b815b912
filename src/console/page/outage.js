// Noticing that this page's NameNode has stopped answering, and what the page says then.

import { Failure, ask, hasToken } from "./api.js";
import { html } from "./dom.js";
import { clock } from "./format.js";
import { printable } from "./names.js";
import { quote } from "./parts.js";

/** @import {Session} from "./api.js" */

/** A frozen NameNode is noticed within the sum of these two. */
const PING_INTERVAL_MS = 1000;
const PING_TIMEOUT_MS = 1500;

/**
 * Pings the NameNode while somebody is logged in and looking. A view's own request cannot show that
 * the node is frozen, because it may rightly take seconds, as during an election.
 * @param {object} listener
 * @param {(session: Session) => void} listener.answered
 * @param {(failure: Failure) => void} listener.silent
 * @param {() => void} listener.outdated The node is back or refuses the token, so the view is wrong.
 */
export async function watchNameNode({ answered, silent, outdated }) {
  let wasSilent = false;
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PING_INTERVAL_MS));
    if (document.hidden || !hasToken()) continue;
    try {
      answered(await ask("session", {}, PING_TIMEOUT_MS));
      if (wasSilent && hasToken()) outdated();
      wasSilent = false;
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      wasSilent = error.status === 0;
      if (!hasToken()) continue;
      if (wasSilent) silent(error);
      else outdated();
    }
  }
}

/**
 * @param {Failure} failure
 * @param {number | undefined} shownAt When the view on the screen was fetched, if there is one.
 * @param {string[]} others The addresses of the other NameNodes.
 */
export function outageNotice({ status, message }, shownAt, others) {
  const what =
    status === 500 ? "The cluster has answered with an error" : "The cluster cannot be reached";
  const cause = status === 0 ? message : `${what}: ${printable(message)}`;
  const age = shownAt ? ` What is shown is from ${clock(shownAt)}.` : "";
  const links = others.flatMap((address, index) => [
    index ? ", " : "Other NameNodes serve the console too: ",
    html("a", { href: `${location.protocol}//${address}/` }, quote(address)),
  ]);
  const notice = [html("p", {}, `${cause}.${age} Trying again…`)];
  return links.length ? [...notice, html("p", {}, links)] : notice;
}
