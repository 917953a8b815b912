// Logging in and out, choosing the view that the address names, and keeping it fresh.

import { Failure, ask, findToken, forgetToken, hasToken, keepToken, withToken } from "./api.js";
import { html, update } from "./dom.js";
import { files } from "./files.js";
import { capital, clock } from "./format.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { escapeTyped, printable } from "./names.js";
import { nodes } from "./nodes.js";
import { outageNotice, watchNameNode } from "./outage.js";
import { overview } from "./overview.js";
import { LIVE_MS, quote } from "./parts.js";

/**
 * @import {Session} from "./api.js"
 * @import {Route, View} from "./parts.js"
 */

/** @type {{key: string, name: string, forAdmins?: boolean, view: (route: Route) => Promise<View>}[]} */
const SECTIONS = [
  { key: "", name: "Overview", view: overview },
  { key: "nodes", name: "Nodes", view: nodes, forAdmins: true },
  { key: "files", name: "Files", view: files },
  { key: "jobs", name: "Jobs", view: (route) => (route.path.length ? job(route) : jobs(route)) },
];
/** A view that has waited this long for its answer is dimmed. */
const PATIENCE_MS = 1000;

const element = (/** @type {string} */ id) =>
  /** @type {HTMLElement} */ (document.getElementById(id));
const tokenInput = /** @type {HTMLInputElement} */ (element("token"));

/** @type {Session | undefined} */
let session;
/** What is on the screen. @type {{address: string, at: number} | undefined} */
let shown;
/** Counts the loads, so that a late answer cannot replace a later one. */
let turn = 0;
let timer = 0;

async function load() {
  const [mine, address] = [++turn, location.hash];
  clearTimeout(timer);
  if (!hasToken()) return logOut("");
  timer = setTimeout(() => element("view").classList.add("waiting"), PATIENCE_MS);
  const { section, path, params } = parse(address);
  let refreshMs;
  try {
    const known = session ?? (await ask("session"));
    if (mine !== turn) return;
    session = known;
    showFrame(session, section.key);
    const view = await section.view({ path, params, session });
    if (mine !== turn) return;
    show(view, address);
    refreshMs = view.refreshMs;
  } catch (error) {
    if (mine !== turn) return;
    if (!(error instanceof Failure)) throw error;
    if (error.status === 401) return logOut(`${capital(error.message)}.`);
    if (error.isFinal) {
      show(
        {
          title: section.name,
          content: [html("p.banner.warn", { role: "alert" }, quote(error.message))],
        },
        address,
      );
    } else {
      showOutage(error, address);
      refreshMs = LIVE_MS;
    }
  }
  clearTimeout(timer);
  element("view").classList.remove("waiting");
  if (refreshMs) timer = setTimeout(whenSeen, refreshMs);
}

/** A tab that nobody sees asks for nothing. */
function whenSeen() {
  if (document.hidden) element("view").classList.add("waiting");
  else if (hasToken()) load();
}

/** Takes `#/section/path?key=value` apart, and leaves each part escaped. @param {string} address */
function parse(address) {
  const [, place, query] = /^#?([^?]*)\??(.*)$/s.exec(address) ?? [];
  const escape = (/** @type {string} */ part) => part.replace(/[#&]/g, encodeURIComponent);
  const [key = "", ...path] = place.split("/").filter(Boolean).map(escape);
  const params = Object.fromEntries(query.split("&").map((pair) => pair.split("=").map(escape)));
  return { section: SECTIONS.find((section) => section.key === key) ?? SECTIONS[0], path, params };
}

/**
 * @param {Session} who
 * @param {string} current
 */
function showFrame(who, current) {
  const links = SECTIONS.filter(({ forAdmins }) => who.admin || !forAdmins).map(({ key, name }) =>
    html("a", { href: `#/${key}`, "aria-current": key === current && "page" }, name),
  );
  update(element("sections"), links);
  say("user", printable(who.user));
  say("version", `KeelFS ${who.version}`);
  element("log-in").hidden = true;
  element("account").hidden = element("console").hidden = false;
}

/**
 * @param {View} view
 * @param {string} address
 */
function show({ title, content }, address) {
  const view = element("view");
  if (shown?.address !== address) {
    view.replaceChildren();
    view.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  update(view, [...html("div", {}, content).childNodes]);
  view.classList.remove("stale");
  shown = { address, at: Date.now() };
  document.title = `${title} · KeelFS`;
  hideOutage();
  say("updated", `Updated at ${clock(shown.at)}`);
}

/**
 * @param {Failure} failure
 * @param {string} address
 */
function showOutage(failure, address) {
  if (shown?.address !== address) clear();
  update(element("outage"), outageNotice(failure, shown?.at, session?.other_namenodes ?? []));
  element("outage").hidden = false;
  element("view").classList.add("stale");
  element("log-in").hidden = true;
  element("account").hidden = element("console").hidden = false;
  document.title = "No answer · KeelFS";
}

function hideOutage() {
  element("outage").replaceChildren();
  element("outage").hidden = true;
}

function clear() {
  shown = undefined;
  element("view").replaceChildren();
  say("updated", "");
}

/**
 * Hides an element that has nothing to say. The same words are not said again, since a screen reader
 * would repeat them.
 * @param {string} id
 * @param {string} text
 */
function say(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
  element(id).hidden = !text;
}

/** @param {string} pasted */
function logIn(pasted) {
  const token = findToken(pasted);
  logOut(token ? "" : "That holds no token. One starts with “keel1.”");
  if (!token) return;
  keepToken(token);
  load();
}

/** @param {string} reason */
function logOut(reason) {
  turn += 1;
  clearTimeout(timer);
  forgetToken();
  session = undefined;
  clear();
  element("sections").replaceChildren();
  say("user", "");
  hideOutage();
  say("refusal", reason);
  element("account").hidden = element("console").hidden = true;
  element("log-in").hidden = false;
  document.title = "Log in · KeelFS";
  tokenInput.value = "";
  tokenInput.focus();
}

function followAddress() {
  const address = location.hash;
  if (!address.startsWith("#token=")) return load();
  history.replaceState(null, "", "#/");
  return logIn(address);
}

element("log-out").addEventListener("click", () => logOut(""));
element("refresh").addEventListener("click", load);
element("log-in").addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(tokenInput.value);
});
// The field would drop the line ends that tell a file's comments from its token.
tokenInput.addEventListener("paste", (event) => {
  const token = findToken(event.clipboardData?.getData("text") ?? "");
  if (!token) return;
  event.preventDefault();
  tokenInput.value = token;
});
element("view").addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  location.hash = form.dataset.link + escapeTyped(String(new FormData(form).get("to")));
});
// The token joins the link only now, so that a copied link gives nothing away.
element("outage").addEventListener("click", (event) => {
  const link = /** @type {Element} */ (event.target).closest("a");
  if (!link) return;
  event.preventDefault();
  location.assign(withToken(link.href));
});
document.addEventListener(
  "visibilitychange",
  () => element("view").classList.contains("waiting") && whenSeen(),
);
addEventListener("hashchange", followAddress);
followAddress();
watchNameNode({
  answered: (current) => (session &&= current),
  silent: (failure) => showOutage(failure, location.hash),
  outdated: load,
});
