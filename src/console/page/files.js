// The file browser: a directory's entries, or a file's extents and their replicas.

import { ApiError, request } from "./api.js";
import { diffCard } from "./diff.js";
import { html } from "./dom.js";
import { downloadButton } from "./download.js";
import { count, dateTime, number, size } from "./format.js";
import { decodeName, fileLink, namesOf } from "./names.js";
import {
  badge,
  card,
  dataNodeName,
  facts,
  goToForm,
  message,
  note,
  pager,
  refusalBanner,
  table,
  userText,
} from "./parts.js";
import { earlierVersions, placeBanner, snapshotsCard } from "./snapshots.js";

/**
 * @import {Extent, Headroom, Layout, Listing, Replica, Session, Status, TreeSize} from "./api.js"
 * @import {Route, View} from "./parts.js"
 */

/** Slower than other views, because each refresh counts in the chart of file operations. */
const REFRESH_MS = 5000;

/** @type {(route: Route) => Promise<View>} */
export async function files({ path, params, session, visit }) {
  const whole = `/${path.join("/")}`;
  const title = decodeName(whole);
  const head = html("div.spread", {}, breadcrumbs(path), goToForm("Go to a path", "#/files/"));
  if (params.diff) return { title, content: [head, await diffCard(whole, params.diff, params.to)] };
  let answer;
  try {
    const { start, sort, from } = params;
    answer = await request("file", { path: whole, start, sort, from });
  } catch (error) {
    if (!(error instanceof ApiError && error.isFinal && error.status !== 401)) throw error;
    const earlier = error.status === 404 && (await earlierVersions(whole, visit));
    return { title, content: [head, refusalBanner(error.message), earlier] };
  }
  const { status, place, listing, snapshots, layout, refusal } = answer;
  if (place.kind === "listing" && snapshots) {
    const options = { isAll: true, within: params.within };
    const all = await snapshotsCard(place.root, snapshots, visit, options);
    return { title, content: [head, all], refreshMs: REFRESH_MS };
  }
  const content = [
    head,
    placeBanner(place, status.kind === "directory"),
    html(
      "section.card",
      {},
      attributes(status, listing, Boolean(snapshots?.total)),
      layout && downloadButton(whole, visit),
      place.kind === "live" && path.length > 0 && (await earlierVersions(whole, visit)),
    ),
    listing && listing.headroom.length > 0 && quotas(listing.headroom),
    snapshots &&
      (snapshots.total > 0 || snapshots.schedule) &&
      (await snapshotsCard(whole, snapshots, visit)),
    listing && directory(path, listing, params),
    layout && replicas(path, layout, params.from, session),
    refusal && card("Replicas", note(message(refusal))),
  ];
  // A directory in a snapshot never changes, and each listing of it takes a walk of its tree.
  const isFixed =
    listing && (place.kind === "indirect" ? place.in_snapshot : place.kind !== "live");
  return { title, content, refreshMs: isFixed ? undefined : REFRESH_MS };
}

/** @param {string[]} path */
function breadcrumbs(path) {
  const steps = path.flatMap((name, depth) => [
    html("span.quiet", {}, " / "),
    html("a", { href: fileLink(path.slice(0, depth + 1)) }, userText(decodeName(name))),
  ]);
  return html("h1.path", {}, html("a", { href: fileLink([]) }, "Files"), steps);
}

/**
 * @param {Status} status
 * @param {Listing | undefined} listing
 * @param {boolean} hasSnapshots The totals are those of a quota, which counts what snapshots hold.
 */
function attributes(status, listing, hasSnapshots) {
  const isFile = status.kind === "file";
  const { length, names = null, space = null } = listing?.size ?? { length: status.length };
  const exact = (/** @type {number} */ bytes) =>
    size(bytes) + (bytes < 1024 ? "" : ` (${count(bytes, "byte")})`);
  return facts({
    Size:
      listing && length === null
        ? unknownSize(listing.size)
        : (listing || isFile) && exact(length ?? 0),
    Replication: isFile && String(status.replication),
    "Block size": isFile && size(status.block_size),
    [`Files and directories in the tree${hasSnapshots ? " and its snapshots" : ""}`]:
      names !== null && number(names),
    [`Space, with replicas${hasSnapshots ? " and snapshots" : ""}`]: space !== null && exact(space),
    Owner: owner(status),
    Permissions: permissions(status),
    ACL: status.acl && userText(status.acl.replaceAll(",", ", ")),
    Modified: dateTime(status.modified_ms),
    State: status.being_written && badge("busy", "being written"),
  });
}

/** Why a tree's length is not shown. @param {TreeSize} tree */
function unknownSize({ denied }) {
  return denied
    ? html("span.quiet", { title: "You may not list every directory below this one." }, "no access")
    : html(
        "span.quiet",
        { title: "The command keelfs fs du -s gives the size." },
        "too many files",
      );
}

/** Every limit that applies to the directory. @param {Headroom[]} limits */
function quotas(limits) {
  const rows = limits.map(({ path, of_names: ofNames, left, limit }) => {
    const amount = (/** @type {bigint} */ value) => {
      const exact = `${number(value)} ${ofNames ? "name" : "byte"}${value === 1n ? "" : "s"}`;
      return ofNames || value < 1024n ? exact : `${exact} (${size(Number(value))})`;
    };
    const room = BigInt(left);
    return [
      html("a", { href: fileLink(namesOf(path)) }, userText(decodeName(path))),
      ofNames ? "Files and directories" : "Space, with replicas",
      room > 0n ? amount(room) : badge("bad", room ? `over by ${amount(-room)}` : "none"),
      limit !== null && amount(BigInt(limit)),
    ];
  });
  return card("Quotas", table(["Directory", "Quota on", ">Left", ">Quota"], rows));
}

/**
 * @param {string[]} path
 * @param {Listing} listing
 * @param {Route["params"]} params
 */
function directory(path, listing, { start, sort, from }) {
  const { entries, next, total } = listing;
  const rows = entries.map(({ name, status, size: tree }) => {
    const hasSize = status.kind === "file" || status.kind === "directory";
    return [
      [
        html(
          `a.entry.${status.kind}`,
          { href: fileLink([...path, name]) },
          userText(decodeName(name)),
        ),
        status.symlink !== null &&
          html("span.quiet", {}, " → ", userText(decodeName(status.symlink))),
        status.being_written && badge("busy", "being written"),
      ],
      hasSize && (tree.length === null ? unknownSize(tree) : size(tree.length)),
      hasSize && tree.space !== null && size(tree.space),
      status.kind === "file" && String(status.replication),
      owner(status),
      permissions(status),
      html("time", {}, dateTime(status.modified_ms)),
    ];
  });
  const [link, isBySize, skipped] = [fileLink(path), sort === "size", Number(from ?? 0)];
  const bySize = `${link}?sort=size`;
  const pages = pager(
    `${number(entries.length)} of ${count(total, "name")}`,
    isBySize
      ? { First: skipped > 0 && bySize, Next: next && `${bySize}&from=${skipped + entries.length}` }
      : { First: start && link, Next: next && `${link}?start=${next}` },
  );
  const typed = isBySize ? "" : decodeName(start ?? "");
  const isAbsent = !decodeName(entries[0]?.name ?? "").startsWith(typed);
  const headings = ["Name", ">Size", ">With replicas", ">Replication"];
  const sorted = listing.sorted_by_space ? "With replicas" : "Size";
  return html(
    "section.card",
    {},
    total > 0 && html("div.spread", {}, pages, goToForm("Find a name", `${link}?start=`)),
    isAbsent && note("No name starts with “", userText(typed), "”."),
    rows.length
      ? table([...headings, "Owner", "Permissions", "Modified"], rows, {
          Name: { href: link, order: !isBySize && "ascending" },
          [sorted]: { href: bySize, order: isBySize && "descending" },
        })
      : !isAbsent && note(total ? "There are no more entries." : "This directory is empty."),
  );
}

/**
 * @param {string[]} path
 * @param {Layout} layout
 * @param {string | undefined} from
 * @param {Session} session
 */
function replicas(path, { extents, next }, from, session) {
  const holder = (/** @type {Replica} */ { node, rack }) => [
    dataNodeName(node, session),
    " ",
    html("span.quiet", {}, userText(rack)),
  ];
  const rows = extents.map((extent) => [
    number(BigInt(extent.offset)),
    extent.length ? size(extent.length) : "being written",
    extent.block,
    replicationBadge(extent),
    [
      ...extent.good.map((replica) => html("span.replica", {}, holder(replica))),
      ...extent.doubtful.map((replica) =>
        html("span.replica.doubtful", {}, holder(replica), " dead or corrupt"),
      ),
    ],
  ]);
  const link = fileLink(path);
  return card(
    "Replicas",
    pager(`Showing ${count(extents.length, "range")} of this file`, {
      First: from && link,
      Next: next && `${link}?from=${next}`,
    }),
    rows.length
      ? table([">Offset", ">Length", ">Block", "Live replicas", "DataNodes"], rows)
      : note("This file has no blocks."),
  );
}

/** @param {Extent} extent */
function replicationBadge({ condition, replication }) {
  if (!condition) return badge("idle", "unknown");
  const { health, live_replicas: live } = condition;
  if (health === "missing") return badge("bad", "missing");
  const racks = health === "misplaced" ? ", in too few racks" : "";
  return badge(health === "healthy" ? "good" : "warn", `${live} of ${replication}${racks}`);
}

const owner = (/** @type {Status} */ status) =>
  html("span", {}, userText(status.owner), ":", userText(status.group));

/** The mode as `ls` shows it, with an ACL's entries as a tooltip. @param {Status} status */
function permissions({ mode, acl }) {
  const letters = [..."rwxrwxrwx"].map((letter, index) => (mode & (0o400 >> index) ? letter : "-"));
  [..."sst"].forEach((letter, index) => {
    const at = 3 * index + 2;
    if (mode & (0o4000 >> index)) letters[at] = letters[at] === "x" ? letter : letter.toUpperCase();
  });
  if (acl === null) return html("code", {}, letters.join(""));
  return html("code", { title: acl.replaceAll(",", "\n") }, `${letters.join("")}+`);
}
