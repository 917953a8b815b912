// Logging in and out, choosing the view that the URL's fragment names, and refreshing that view.

import {
  ApiError,
  findToken,
  forgetToken,
  hasToken,
  keepToken,
  request,
  withToken,
} from "./api.js";
import { html, update } from "./dom.js";
import { download } from "./download.js";
import { files } from "./files.js";
import { capitalize, timeOfDay } from "./format.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { escapeTyped, printable } from "./names.js";
import { dataNode, nodes } from "./nodes.js";
import { outageNotice, watchNameNode } from "./outage.js";
import { overview } from "./overview.js";
import { LIVE_MS, message, refusalBanner } from "./parts.js";

/**
 * @import {Session} from "./api.js"
 * @import {Route, View} from "./parts.js"
 * @typedef {{key: string, name: string, forAdmins?: boolean,
 *   view: (route: Route) => Promise<View>}} Section
 */

/** @type {Section[]} */
const SECTIONS = [
  { key: "", name: "Overview", view: overview },
  {
    key: "nodes",
    name: "Nodes",
    view: (route) => (route.path.length ? dataNode(route) : nodes(route)),
    forAdmins: true,
  },
  { key: "files", name: "Files", view: files },
  { key: "jobs", name: "Jobs", view: (route) => (route.path.length ? job(route) : jobs(route)) },
];
/** A view that has waited this long for its answer is dimmed. */
const DIM_AFTER_MS = 1000;

const element = (/** @type {string} */ id) =>
  /** @type {HTMLElement} */ (document.getElementById(id));
const tokenInput = /** @type {HTMLInputElement} */ (element("token"));

/** @type {Session | undefined} */
let session;
/**
 * The fragment of the view on the screen, and when that view was fetched.
 * @type {{address: string, at: number} | undefined}
 */
let shown;
/** Numbers the loads, so that a slow answer cannot replace the view of a later load. */
let latestLoad = 0;
let visit = 0;
let timer = 0;

/** Loads the view because the user has asked for it, and so also what is too costly to poll. */
function open() {
  visit += 1;
  return load();
}

async function load() {
  const [thisLoad, address] = [++latestLoad, location.hash];
  clearTimeout(timer);
  if (!hasToken()) return logOut("");
  timer = setTimeout(() => element("view").classList.add("waiting"), DIM_AFTER_MS);
  const { section, path, params } = parse(address);
  let refreshMs;
  try {
    const known = session ?? (await request("session"));
    if (thisLoad !== latestLoad) return;
    session = known;
    showFrame(session, section.key);
    const view = await section.view({ path, params, session, visit });
    if (thisLoad !== latestLoad) return;
    show(view, address);
    refreshMs = view.refreshMs;
  } catch (error) {
    if (thisLoad !== latestLoad) return;
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401) return logOut(`${capitalize(error.message)}.`);
    if (error.isFinal) {
      show({ title: section.name, content: [refusalBanner(error.message)] }, address);
    } else {
      showOutage(error, address);
      refreshMs = LIVE_MS;
    }
  }
  clearTimeout(timer);
  element("view").classList.remove("waiting");
  if (refreshMs) timer = setTimeout(refreshIfVisible, refreshMs);
}

/** A hidden tab sends no requests. It is refreshed when it becomes visible again. */
function refreshIfVisible() {
  if (document.hidden) element("view").classList.add("waiting");
  else if (hasToken()) load();
}

/** Takes `#/section/path?key=value` apart, and leaves each part escaped. @param {string} address */
function parse(address) {
  const [, pathname, query] = /^#?([^?]*)\??(.*)$/s.exec(address) ?? [];
  const escape = (/** @type {string} */ part) => part.replace(/[#&]/g, encodeURIComponent);
  const [key = "", ...path] = pathname.split("/").filter(Boolean).map(escape);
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
  setText("user", printable(who.user));
  setText("version", `KeelFS ${who.version}`);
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
  setText("updated", `Updated at ${timeOfDay(shown.at)}`);
}

/**
 * @param {ApiError} failure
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
  setText("updated", "");
}

/**
 * Sets an element's text, and hides the element if the text is empty. Unchanged text is left alone,
 * because a screen reader would read it out again.
 * @param {string} id
 * @param {string} text
 */
function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
  element(id).hidden = !text;
}

/** @param {string} pasted */
function logIn(pasted) {
  const token = findToken(pasted);
  logOut(token ? "" : "That text has no token in it. A token starts with `keel1.`");
  if (!token) return;
  keepToken(token);
  open();
}

/** @param {string} reason Shown above the log-in form, unless it is empty. */
function logOut(reason) {
  latestLoad += 1;
  clearTimeout(timer);
  forgetToken();
  session = undefined;
  clear();
  element("sections").replaceChildren();
  setText("user", "");
  hideOutage();
  update(element("refusal"), [message(reason)]);
  element("refusal").hidden = !reason;
  element("account").hidden = element("console").hidden = true;
  element("log-in").hidden = false;
  document.title = "Log in · KeelFS";
  tokenInput.value = "";
  tokenInput.focus();
}

/** Loads the view that the fragment names, or logs in with the token that the fragment holds. */
function followAddress() {
  const address = location.hash;
  if (!address.startsWith("#token=")) return open();
  history.replaceState(null, "", "#/");
  return logIn(address);
}

element("log-out").addEventListener("click", () => logOut(""));
element("refresh").addEventListener("click", open);
element("log-in").addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(tokenInput.value);
});
// A password field drops line breaks, and without them a `client.toml`'s comments cannot be told
// from its token. So the token is picked out while the text is pasted.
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
element("view").addEventListener("click", async (event) => {
  const path = /** @type {HTMLElement} */ (event.target).dataset.download;
  if (path && (await download(path, visit))) load();
});
// Each NameNode is an origin of its own, and cannot read this tab's token. A plain click on a link
// to another NameNode hands the token over. Opening the link in a new tab or window does not.
element("console").addEventListener("click", (event) => {
  const link = /** @type {Element} */ (event.target).closest("a[data-log-in]");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!(link instanceof HTMLAnchorElement) || opensElsewhere) return;
  // A view from before an outage cannot know which NameNodes are still up.
  if (link.closest(".stale")) return;
  event.preventDefault();
  location.assign(withToken(link.href));
});
document.addEventListener(
  "visibilitychange",
  () => element("view").classList.contains("waiting") && refreshIfVisible(),
);
addEventListener("hashchange", followAddress);
followAddress();
watchNameNode({
  answered: (current) => (session &&= current),
  silent: (failure) => showOutage(failure, location.hash),
  outdated: load,
});
