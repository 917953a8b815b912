// Snapshots in the file browser: a directory's list of them, and the banner within one.

import { ApiError, request } from "./api.js";
import { html } from "./dom.js";
import { count, dateTime, interval, number, size, timeOfDay } from "./format.js";
import { decodeName, fileLink, namesOf, snapshotLink } from "./names.js";
import { card, message, note, numberedPager, pager, table, userText } from "./parts.js";

/**
 * @import {Place, Snapshot, SnapshotSizes, Snapshots} from "./api.js"
 * @typedef {{sizes?: SnapshotSizes, at?: number, failure?: string}} Measurement
 *   It is empty until the answer comes.
 */

/** The page waits this long for the sizes. If they take longer, a later refresh shows them. */
const PATIENCE_MS = 1000;
const TAKEN_BY = { user: "a user", schedule: "the schedule", backup: "a backup" };

/**
 * Makes a function that calls `ask` once in a visit, and repeats its answer at each poll.
 * @template T
 * @param {(path: string) => Promise<T>} ask
 */
function oncePerVisit(ask) {
  /** @type {{visit: number, path: string, answer: Promise<T>} | undefined} */
  let last;
  return (/** @type {number} */ visit, /** @type {string} */ path) => {
    if (last?.visit !== visit || last.path !== path) last = { visit, path, answer: ask(path) };
    return last.answer;
  };
}

/** A failure is not tried again either, since the NameNode may have run out of time. */
const measure = oncePerVisit(async (path) => {
  /** @type {Measurement} */
  const measurement = {};
  const answered = request("snapshot-sizes", { path }).then(
    (sizes) => Object.assign(measurement, { sizes, at: Date.now() }),
    (error) => (measurement.failure = error.message),
  );
  await Promise.race([answered, new Promise((resume) => setTimeout(resume, PATIENCE_MS))]);
  return measurement;
});

const rootsAbove = oncePerVisit((path) =>
  request("snapshots-above", { path }).catch((error) => {
    // These links are an extra. The view's own request reports the outage or the refusal.
    if (error instanceof ApiError) return [];
    throw error;
  }),
);

/**
 * A directory's snapshots and its schedule.
 * @param {string} root
 * @param {Snapshots} snapshots
 * @param {number} visit
 * @param {{isAll?: boolean, within?: string}} options `isAll` is for the page of `.snapshot`.
 *   There, `within` is a path beneath `root` at which each snapshot opens.
 */
export async function snapshotsCard(root, snapshots, visit, { isAll, within = "" } = {}) {
  const { items, total, schedule } = snapshots;
  const measurement = total > 0 ? await measure(visit, root) : {};
  const row = (/** @type {Snapshot} */ { name, number: id, taken_ms: taken, by, next }) => {
    const { bytes = null, space = null } = measurement.sizes?.[id] ?? {};
    const diff = `${fileLink(namesOf(root))}?diff=${name}`;
    return [
      html("a", { href: snapshotLink(root, name, within) }, userText(decodeName(name))),
      html("time", {}, dateTime(taken)),
      TAKEN_BY[by],
      bytes === null ? "–" : size(bytes),
      space === null ? "–" : size(space),
      [
        html("a.choice", { href: diff }, "now"),
        next && html("a.choice", { href: `${diff}&to=${next}` }, "the next"),
      ],
    ];
  };
  const all = snapshotLink(root);
  return card(
    "Snapshots",
    within && note("Each name opens ", pathText(root, within), " as that snapshot has it."),
    scheduleWords(schedule),
    isAll
      ? numberedPager(snapshots, "Snapshots", within ? `${all}?within=${within}` : all)
      : pager(`The newest ${number(items.length)} of ${count(total, "snapshot")}`, {
          "Show all": total > items.length && all,
        }),
    items.length
      ? table(
          ["Snapshot", "Taken", "By", ">Holds alone", ">With replicas", "Compare with"],
          items.map(row),
        )
      : note(total ? "There are no more snapshots." : "This directory has no snapshots."),
    items.length > 0 && sizesNote(measurement),
  );
}

/** @param {Snapshots["schedule"]} schedule */
function scheduleWords(schedule) {
  if (!schedule) return [note("This directory has no schedule.")];
  const { every_ms: every, keep, failure } = schedule;
  return [
    html(
      "p",
      {},
      `A snapshot is taken every ${interval(every)}, and the schedule keeps the last ${number(keep)}.`,
    ),
    failure &&
      html("p.banner.warn", {}, "The schedule took no snapshot last time: ", message(failure)),
  ];
}

/** @param {Measurement} measurement */
function sizesNote({ sizes, at = 0, failure }) {
  if (failure) return note("What each holds alone could not be measured: ", message(failure));
  if (!sizes) return note("Measuring what each holds alone…");
  if (Object.values(sizes).some(({ bytes }) => bytes === null)) {
    return note("Only the directory’s owner and administrators see what each holds alone.");
  }
  return note(
    "Deleting a snapshot frees what it holds alone, unless a clone or a restored file shares it. ",
    `Measured at ${timeOfDay(at)}; Refresh measures again.`,
  );
}

/**
 * Links to the snapshots of the directories above a path, which may have it as it was.
 * @param {string} path
 * @param {number} visit
 */
export async function earlierVersions(path, visit) {
  const links = (await rootsAbove(visit, path)).flatMap(({ root, part }, index) => [
    index > 0 && ", or in ",
    html(
      "a",
      { href: `${snapshotLink(root)}?within=${part}` },
      "the snapshots of ",
      pathText(root),
    ),
  ]);
  return links.length > 0 && note("Look for earlier versions in ", ...links, ".");
}

/**
 * Says that the page shows the past, and how to bring that back.
 * @param {Place} place
 * @param {boolean} isDirectory
 */
export function placeBanner(place, isDirectory) {
  if (place.kind === "indirect") {
    const text = place.in_snapshot
      ? "This is in a snapshot, and read-only. A link leads here, so the path may not say which."
      : "This is not in the snapshot. A link leads out of it, to the files as they are now.";
    return html("p.banner.snapshot.warn", { role: "status" }, text);
  }
  if (place.kind !== "inside") return undefined;
  const { root, name, part, taken_ms: taken, restore } = place;
  return html(
    "section.banner.snapshot.busy",
    { role: "status" },
    html(
      "p",
      {},
      html("b", {}, "Snapshot ", userText(decodeName(name))),
      ". This is ",
      pathText(root, part),
      ` as it was at ${dateTime(taken)}. It is read-only. See `,
      html("a", { href: fileLink(namesOf(root, part)) }, "what is there now"),
      ", or ",
      html("a", { href: `${snapshotLink(root)}?within=${part}` }, "other snapshots"),
      ".",
    ),
    html(
      "p",
      {},
      `To put it back as shown${isDirectory ? ", and remove what was added since" : ""}: `,
      html("code.command", {}, userText(restore)),
    ),
  );
}

/** @param {string[]} parts */
const pathText = (...parts) => userText(decodeName(`/${namesOf(...parts).join("/")}`));
