// The console's JSON API: the types of its answers, the request itself, and the user's token.

/**
 * @typedef {{user: string, admin: boolean, version: string, other_namenodes: string[]}} Session
 * @typedef {{capacity: number, used: number, available: number}} Space
 * @typedef {{snapshots: number, snapshot_space: number}} SnapshotTotals
 * @typedef {{blocks: number, copying: number, incomplete: boolean,
 *   obstacles: {cause: string, blocks: number}[]}} Backlog
 * @typedef {{kind: string, severity: "info" | "warning" | "critical", text: string}} Finding
 * @typedef {{status: "healthy" | "degraded" | "critical", findings: Finding[]}} Verdict
 * @typedef {{paths: string[], more: boolean}} MissingFiles
 * @typedef {{id: number, address: string, leader: boolean, state: string}} NameNode
 * @typedef {Space & {name: string, address: string, host: string, rack: string, state: string,
 *   silent_ms: number, replicas: number, failed_volumes: number, duty: string,
 *   safe_to_stop: boolean, problems: string[], drain: Backlog | null, slow: string | null,
 *   troubled_volumes: {path: string, state: string}[]}} DataNode
 * @typedef {Space & SnapshotTotals & {namenodes: NameNode[], datanodes: DataNode[], inodes: number,
 *   blocks: number, missing_blocks: number, under_replicated_blocks: number,
 *   corrupt_blocks: number, repairs: Backlog, health: Verdict,
 *   missing_files: MissingFiles | null}} Report
 * @typedef {{age_ms: number, read: number, written: number, calls: number | null,
 *   repairs: number | null}} Point
 * @typedef {{span_ms: number, points: Point[], repairs_peak: number}} Activity
 *
 * @typedef {{kind: string, length: number, mode: number, owner: string,
 *   group: string, modified_ms: number, replication: number, block_size: number,
 *   acl: string | null, symlink: string | null, being_written: boolean}} Status
 * @typedef {{length: number | null, names: number | null, space: number | null,
 *   denied: boolean}} TreeSize
 * @typedef {{path: string, of_names: boolean, left: string, limit: string | null}} Headroom
 * @typedef {{entries: {name: string, status: Status, size: TreeSize}[], next: string | null,
 *   total: number, size: TreeSize, sorted_by_space: boolean,
 *   headroom: Headroom[]}} Listing
 * @typedef {{node: string, rack: string}} Replica
 * @typedef {{offset: string, length: number, block: string, replication: number, good: Replica[],
 *   doubtful: Replica[], condition: {health: string, live_replicas: number} | null}} Extent
 * @typedef {{extents: Extent[], next: string | null}} Layout
 *
 * @typedef {{kind: "live"} | {kind: "listing", root: string} |
 *   {kind: "inside", root: string, name: string, part: string, taken_ms: number, restore: string} |
 *   {kind: "indirect", in_snapshot: boolean}} Place
 * @typedef {{name: string, number: number, taken_ms: number, by: "user" | "schedule" | "backup",
 *   next: string | null}} Snapshot
 * @typedef {Page<Snapshot> &
 *   {schedule: {every_ms: number, keep: number, failure: string | null} | null}} Snapshots
 * @typedef {Record<number, {bytes: number | null, space: number | null}>} SnapshotSizes
 * @typedef {{kind: "created" | "deleted" | "renamed" | "entries" | "contents" | "appended" |
 *   "attributes" | "time", path: string, to: string, is_directory: boolean}} Change
 * @typedef {{changes: Change[], found: number, more: boolean, command: string}} Diff
 *
 * @typedef {{total: number, running: number, succeeded: number, progress: number}} Phase
 * @typedef {{id: string, name: string, user: string, queue: string, priority: string, state: string,
 *   error: string | null, output: string, submitted: string, elapsed_ms: number, maps: Phase,
 *   reduces: Phase, locality: {node: number, rack: number} | null,
 *   counters: [string, [string, string][]][]}} Job
 * @typedef {{name: string, weight: number, jobs: number, tasks: number}} Queue
 * @typedef {{id: string, try: number, host: string, start_ms: number, elapsed_ms: number,
 *   outcome: string, error: string | null, locality: string | null, backup: boolean}} Attempt
 * @typedef {{attempt: string, text: string, shown_bytes: number, bytes: number,
 *   note: string | null}} Log
 */

/**
 * @template T
 * @typedef {{items: T[], from: number, size: number, total: number}} Page
 */

/**
 * @typedef {object} Answers
 * @property {Session} session
 * @property {Report} report
 * @property {Activity} activity
 * @property {Space & SnapshotTotals & {health: Verdict}} space
 * @property {{status: Status, place: Place, listing?: Listing, snapshots?: Snapshots,
 *   layout?: Layout, refusal?: string}} file
 * @property {SnapshotSizes} snapshot-sizes
 * @property {{root: string, part: string}[]} snapshots-above
 * @property {Diff} diff
 * @property {{url: string}} download
 * @property {{jobs: Page<Job>, queues: Queue[], runners: number}} jobs
 * @property {{job: Job, attempts: Page<Attempt>, failures: Page<Attempt>}} job
 * @property {Page<Log>} logs
 */

const TOKEN_KEY = "keelfs.token";
/** Longer than the NameNode's own time limit, because its error says more than a timeout would. */
const TIMEOUT_MS = 10_000;

export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status, or 0 if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the request itself is at fault, so that a retry would fail in the same way. */
  get isFinal() {
    return this.status >= 400 && this.status < 500;
  }
}

/**
 * Finds the token in pasted text: bare, broken over lines, in a link or in a `client.toml`.
 * @param {string} text
 */
export function findToken(text) {
  const quoted = /token\s*=\s*["']+\s*(keel1\.[\w-]+)/.exec(text.replace(/^\s*#.*\n/gm, ""));
  return quoted?.[1] ?? /keel1\.[\w-]+/.exec(text.replace(/\s/g, ""))?.[0];
}

/**
 * Adds the token to the URL of another NameNode's console, which then logs in the same user. The
 * token goes in the fragment, which the browser sends to no server.
 * @param {string} url
 */
export const withToken = (url) => `${url}#token=${sessionStorage.getItem(TOKEN_KEY)}`;

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const keepToken = (/** @type {string} */ token) => sessionStorage.setItem(TOKEN_KEY, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);

/**
 * @template {keyof Answers} Subject
 * @param {Subject} subject
 * @param {Record<string, string | undefined>} params The values are percent-escaped already.
 * @param {number} timeoutMs
 * @returns {Promise<Answers[Subject]>}
 */
export async function request(subject, params = {}, timeoutMs = TIMEOUT_MS) {
  const query = Object.entries(params).flatMap(([key, value]) => (value ? `${key}=${value}` : []));
  let response, text;
  try {
    response = await fetch(`/console/api/${subject}?${query.join("&")}`, {
      headers: { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` },
      signal: AbortSignal.timeout(timeoutMs),
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "This NameNode does not answer");
  }
  if (response.ok) return JSON.parse(text);
  const isFromApi = response.headers.get("Content-Type") === "application/json";
  throw new ApiError(
    response.status,
    isFromApi ? JSON.parse(text).error : `HTTP ${response.status}`,
  );
}
