// Downloading a file. The API gives a link that works once, so the token is in no URL.

import { ApiError, request } from "./api.js";
import { html } from "./dom.js";
import { refusalBanner } from "./parts.js";

/** Why the last download did not start. @type {{visit: number, reason: string} | undefined} */
let refusal;

/**
 * The button, on whose click `main.js` calls `download`, and why its last click failed.
 * @param {string} path
 * @param {number} visit
 */
export function downloadButton(path, visit) {
  return [
    html("p", {}, html("button", { type: "button", "data-download": path }, "Download")),
    refusal?.visit === visit && refusalBanner(refusal.reason),
  ];
}

/**
 * Has the browser save a file. Returns whether the view has something new to say.
 * @param {string} path
 * @param {number} visit
 */
export async function download(path, visit) {
  const before = refusal;
  try {
    const { url } = await request("download", { path });
    /** @type {HTMLElement} */ (html("a", { href: url, download: "" })).click();
    refusal = undefined;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    refusal = { visit, reason: error.message };
  }
  return refusal !== before;
}
