// A cluster of real processes in a temporary folder.

import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

/** @typedef {{name: string, role: string, pid: number | null, leader: boolean, address: string}} Member */

export class Cluster {
  /** @param {string} dir */
  constructor(dir) {
    this.dir = dir;
    this.config = join(dir, "cluster/client.toml");
  }

  static async make() {
    return new Cluster(await mkdtemp(join(tmpdir(), "keelfs-console-")));
  }

  /** Also starts the nodes that were killed. @param {string[]} flags */
  start(...flags) {
    return this.local("start", ...flags);
  }

  async remove() {
    await this.local("stop").finally(() => rm(this.dir, { recursive: true }));
  }

  /** Runs a command as the administrator, and returns what it prints. @param {string[]} args */
  async run(...args) {
    const env = { ...process.env, KEELFS_CONFIG: this.config };
    const { stdout } = await promisify(execFile)(String(process.env.KEELFS), args, {
      env,
      cwd: this.dir,
    });
    return stdout.trim();
  }

  /**
   * @param {string} command
   * @param {string[]} flags
   */
  local(command, ...flags) {
    return this.run("local", command, "--dir", "cluster", ...flags);
  }

  /** @returns {Promise<Member[]>} */
  async members() {
    return JSON.parse(await this.local("status", "--json")).nodes;
  }

  /** The leader, and then the others. */
  async namenodes() {
    const all = (await this.members()).filter(({ role }) => role === "namenode");
    return all.sort((a, b) => Number(b.leader) - Number(a.leader));
  }

  /**
   * Stops a node with SIGSTOP, and returns the function that lets it go on.
   * @param {Member} member
   */
  freeze({ name, pid }) {
    if (!pid) throw new Error(`${name} is not running`);
    process.kill(pid, "SIGSTOP");
    return () => void process.kill(pid, "SIGCONT");
  }

  /** @param {string} name */
  async kill(name) {
    const pid = (await this.members()).find((member) => member.name === name)?.pid;
    if (!pid) throw new Error(`${name} is not running`);
    process.kill(pid, "SIGKILL");
  }

  clientFile() {
    return readFile(this.config, "utf8");
  }

  /**
   * @param {string} user
   * @param {string[]} flags
   */
  token(user, ...flags) {
    return this.run("admin", "token", "issue", user, ...flags);
  }
}
