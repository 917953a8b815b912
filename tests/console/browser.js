// Headless Chromium. A test fails if the page runs foreign code, asks another origin for
// anything, or logs an error that the test has not asked for.

import assert from "node:assert/strict";
import { setTimeout as pause } from "node:timers/promises";
import { chromium } from "playwright-core";

/**
 * @import {TestContext} from "node:test"
 * @import {Locator, Page} from "playwright-core"
 */

const DEADLINE_MS = 30_000;

/** One tab serves every test, since each new one costs about a second. */
export class Tab {
  /** @type {string[]} */
  #faults = [];
  /** @type {string[]} */
  #origins = [];
  /** @type {RegExp | undefined} */
  #failures;

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    page.setDefaultTimeout(DEADLINE_MS);
    page.on("pageerror", (error) => this.#faults.push(String(error.stack)));
    page.on("dialog", (dialog) => {
      this.#faults.push(`a script opened a dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    page.on("console", (message) => {
      const text = message.text();
      const isExpected = text.startsWith("Failed to load resource") && this.#failures?.test(text);
      if (!isExpected) this.#faults.push(text);
    });
    page.on("request", (request) => {
      const url = request.url();
      if (!this.#origins.includes(new URL(url).origin) || url.includes("keel1.")) {
        this.#faults.push(`a request for ${url}`);
      }
    });
  }

  static async launch() {
    const args = [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
    ];
    const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
    const page = await browser.newPage();
    // The page refreshes itself four times as often, so that tests wait less.
    await page.addInitScript(() => {
      const later = window.setTimeout;
      const sooner = (/** @type {TimerHandler} */ action, ms = 0) =>
        later(action, ms < 2000 ? ms : ms / 4);
      Object.assign(window, { setTimeout: sooner });
    });
    return new Tab(page);
  }

  /**
   * Loads the page anew for one test, and fails that test at its end if the page misbehaved.
   * @param {TestContext} t
   * @param {string} url
   * @param {RegExp} [failures] Matches the errors of requests that may fail.
   */
  async open(t, url, failures) {
    const { page } = this;
    [this.#origins, this.#failures] = [[new URL(url).origin], failures];
    await page.setViewportSize({ width: 1280, height: 800 });
    await page.emulateMedia({ colorScheme: "light" });
    await page.goto(url);
    t.after(async () => {
      await page.unrouteAll({ behavior: "wait" });
      await page.evaluate(() => sessionStorage.clear());
      await page.goto("about:blank");
      assert.deepEqual(this.#faults.splice(0), []);
    });
    return page;
  }

  /** Lets the current test go on to another NameNode's console. @param {string} origin */
  allow(origin) {
    this.#origins.push(origin);
  }

  close() {
    return this.page.context().browser()?.close();
  }
}

/**
 * Waits until `check` stops throwing.
 * @param {() => Promise<unknown>} check
 */
export async function eventually(check) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await pause(50);
    }
  }
}

/**
 * Waits until what can be seen of an element has this text.
 * @param {Locator} element
 * @param {string | RegExp} wanted
 */
export function shows(element, wanted) {
  return eventually(async () => {
    const text = (await element.filter({ visible: true }).allInnerTexts()).join("\n");
    const isThere = typeof wanted === "string" ? text.includes(wanted) : wanted.test(text);
    assert.ok(isThere, `${element} should show ${wanted}, and shows:\n${text}`);
  });
}

/**
 * @param {Page} page
 * @param {string} title
 */
export function card(page, title) {
  return page.locator("section.card").filter({ has: page.locator("h2", { hasText: title }) });
}

/**
 * @param {Page} page
 * @param {string} name
 */
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/**
 * @param {Page} page
 * @param {string} address
 */
export const go = (page, address) =>
  page.evaluate((address) => void (location.hash = address), address);

/**
 * Saves a screenshot, and checks that the page is no wider than its window and that no text has
 * become markup.
 * @param {Page} page
 * @param {string} name
 */
export async function inspect(page, name) {
  await page.screenshot({ path: `screenshots/${name}.png`, fullPage: true });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth), 0);
  assert.equal(await page.locator("body script, main img, #account img").count(), 0);
}

/**
 * Checks the view on two sizes of phone, one light and one dark: nothing scrolls sideways, not even
 * a table, and every control is large enough to tap. Links within a sentence are exempt, and so are
 * the timeline's bars, whose links are also in the table below them.
 * @param {Page} page
 * @param {string} name
 */
export async function inspectOnPhones(page, name) {
  for (const [width, height, colorScheme] of /** @type {const} */ ([
    [360, 740, "light"],
    [390, 844, "dark"],
  ])) {
    await page.setViewportSize({ width, height });
    await page.emulateMedia({ colorScheme });
    await inspect(page, `${name}-phone-${colorScheme}`);
    const faults = await page.evaluate(() => {
      const all = (/** @type {string} */ selector) =>
        [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
      const tooWide = all(".scroll, .card, .banner, pre, button").filter(
        (element) => element.scrollWidth > element.clientWidth,
      );
      const tooSmall = all("a:not(.bar, .banner a, p.quiet a), button, input, summary").filter(
        (element) => {
          const box = element.getBoundingClientRect();
          return Math.round(Math.min(box.width, box.height)) < 44;
        },
      );
      return [
        ...tooWide.map((element) => `too wide: ${element.textContent?.slice(0, 60)}`),
        ...tooSmall.map((element) => `too small: ${element.outerHTML.slice(0, 100)}`),
      ];
    });
    assert.deepEqual(faults, [], `${name} at ${width}x${height}`);
  }
  await page.setViewportSize({ width: 1280, height: 800 });
  await page.emulateMedia({ colorScheme: "light" });
}
