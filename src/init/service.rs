//! The systemd units of a machine, and the script that installs and starts them.

use std::path::PathBuf;

use keelfs_runner::TASK_USER;

use super::files::NodeFile;
use crate::output::shell_word;

/// Where a machine's folder is to be copied.
pub(super) const HOME: &str = "/var/lib/keelfs";
pub(super) const SCRIPT_FILE: &str = "install.sh";
/// The extra lines of a DataNode's unit, which its task runner needs.
const RUNNER_LINES: &str = "\
# With these, the node runs users' tasks under a uid of their own. No task keeps them.
AmbientCapabilities=CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL CAP_SETGID CAP_SETUID CAP_SYS_ADMIN CAP_SYS_PTRACE
# The node limits each task's processes. Under one limit for all, a task could use up the node's.
TasksMax=infinity
";

pub(super) fn unit_name(node: &NodeFile) -> String {
    format!("keelfs-{}.service", node.stem)
}

pub(super) fn unit(NodeFile { command, stem, .. }: &NodeFile) -> String {
    let runner_lines = if *command == "datanode" { RUNNER_LINES } else { "" };
    format!(
        "[Unit]
Description=KeelFS {stem}
Wants=network-online.target
After=network-online.target local-fs.target
StartLimitIntervalSec=0

[Service]
User=keelfs
ExecStart=/usr/local/bin/keelfs {command} --config {HOME}/{stem}.toml
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Restart=always
RestartSec=5
KillMode=mixed
# The kernel's killer takes a task first, and the node goes on without it.
OOMPolicy=continue
LimitNOFILE=524288
NoNewPrivileges=yes
ProtectSystem=full
{runner_lines}
[Install]
WantedBy=multi-user.target
"
    )
}

pub(super) fn script(nodes: &[&NodeFile], volumes: &[PathBuf]) -> String {
    let units = Vec::from_iter(nodes.iter().map(|node| unit_name(node))).join(" ");
    let has_datanode = nodes.iter().any(|node| node.command == "datanode");
    let make = |volume: &PathBuf| {
        format!("install -d -m 700 -o keelfs -g keelfs {}\n", shell_word(volume))
    };
    let volumes: String = volumes.iter().filter(|_| has_datanode).map(make).collect();
    format!(
        "#!/bin/sh
# Run this as root, once this folder is {HOME} and the executable is /usr/local/bin/keelfs.
set -eu
cd {HOME}
id keelfs >/dev/null 2>&1 || useradd --system --user-group --home-dir {HOME} --shell /usr/sbin/nologin keelfs
id {TASK_USER} >/dev/null 2>&1 || useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin {TASK_USER}
install -m 644 {units} /etc/systemd/system/
chown -h keelfs:keelfs . ./*
chmod 700 .
{volumes}systemctl daemon-reload
systemctl enable --now {units}
"
    )
}
