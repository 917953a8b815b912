//! Who may do what through a mount.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use keelfs_client::{Attributes, CreateOptions};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::mount::{Mount, require_mounts};
use crate::support::{refuse, succeed, wait_for};

/// Accounts that no machine has.
const ANN: u32 = 3_000_001;
const BOB: u32 = 3_000_002;

#[tokio::test(flavor = "multi_thread")]
async fn roots_mount_admits_each_user_under_their_own_permissions() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let (mount, client) = (
        Mount::start(&cluster.config(), &["--suid", "--cache-timeout", "1h"]),
        cluster.client().await,
    );
    let as_user = |uid, script| {
        let mut command = mount.sh(script);
        command.uid(uid).gid(uid);
        command
    };
    client.create_dir("/tmp", 0o1777).await.unwrap();
    client.write("/theirs", "secret", &CreateOptions::new().mode(0o600)).await.unwrap();
    client.set_attributes("/theirs", &Attributes::new().owner("someone else")).await.unwrap();
    succeed(&mut as_user(
        ANN,
        "cd tmp; echo a >private; chmod 600 private; echo b >tool; chmod 6777 tool",
    ));
    let status = client.stat("/tmp/private").await.unwrap();
    assert_eq!((status.owner, status.group), (ANN.to_string(), ANN.to_string()));

    for (uid, script, message) in [
        (BOB, "cat tmp/private", "Permission denied"),
        (BOB, "rm -f tmp/tool", "Operation not permitted"),
        (BOB, "mkdir d", "Permission denied"),
        (65534, "cat theirs", "Permission denied"),
    ] {
        let stderr = refuse(&mut as_user(uid, script));
        assert!(stderr.contains(message), "{script}: {stderr}");
    }
    for change in ["echo c >>tmp/tool", "truncate -s 1 tmp/tool", "fallocate -l 9 tmp/tool"] {
        succeed(&mut as_user(ANN, "chmod 6777 tmp/tool"));
        succeed(&mut as_user(BOB, change));
        assert_eq!(client.stat("/tmp/tool").await.unwrap().mode, 0o777, "{change}");
    }

    // Version 2, effective, with no capability in it.
    let capabilities = [[1, 0, 0, 2], [0; 4], [0; 4], [0; 4], [0; 4]].concat();
    client.set_xattr("/tmp/tool", "security.capability", capabilities).await.unwrap();
    succeed(&mut as_user(BOB, "echo d >>tmp/tool; cat tmp/tool"));
    assert!(client.list_xattrs("/tmp/tool").await.unwrap().is_empty());

    client.set_attributes("/tmp/tool", &Attributes::new().mode(0o600)).await.unwrap();
    let stderr = refuse(&mut as_user(BOB, "cat tmp/tool"));
    assert!(stderr.contains("Permission denied"), "the cached mode let him in: {stderr}");

    let mut bobs = Mount::unstarted(&cluster.config().with_token(cluster.token("bob", false)));
    let stderr = refuse(bobs.keelfs().args(["mount", "mnt", "--allow-other"]));
    assert!(stderr.contains("administrator's token"), "{stderr}");
    bobs.restart(&["--allow-other", "--read-only"]);
    assert_eq!(succeed(bobs.sh("ls tmp").uid(BOB)), "private\ntool\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_ordinary_user_mounts_through_fusermount3_with_the_tokens_rights() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    client.create_dir("/ada", 0o755).await.unwrap();
    client.set_attributes("/ada", &Attributes::new().owner("ada")).await.unwrap();
    client.write("/ada/roots", "secret", &CreateOptions::new().mode(0o600)).await.unwrap();
    client.write("/ada/public", "public", &CreateOptions::new()).await.unwrap();
    let mount = Mount::unstarted(&cluster.config().with_token(cluster.token("ada", false)));
    let home = mount.home.path();
    // The build may lie where other users cannot reach it.
    fs::hard_link(env!("CARGO_BIN_EXE_keelfs"), home.join("keelfs"))
        .or_else(|_| fs::copy(env!("CARGO_BIN_EXE_keelfs"), home.join("keelfs")).map(drop))
        .unwrap();
    fs::set_permissions(mount.config_file(), fs::Permissions::from_mode(0o644)).unwrap();
    let user = "
        ./keelfs mount mnt --background --config client.toml --log mnt.log
        trap 'cd; fusermount3 -u mnt' EXIT
        cd mnt; mkdir d 2>&1 || cd ada
        cat roots 2>&1 || chmod 666 public 2>&1 || test -w public || test -w .
        exec 3<public; rm -f public; cat <&3; exec 3<&-
        exec 4<>own; chmod 0 own; echo ' own' >&4; exec 4>&-; chmod 400 own
        cp -p own copy; cat copy; stat -c %u:%g copy";
    // As on a desktop, anyone may open the device, but only in this test's own namespace.
    let set_up = "mkdir dev; mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse; chown 65534 . mnt
        exec setpriv --reuid 65534 --regid 65534 --clear-groups bash -ec \"$0\"";
    let mut command = Command::new("unshare");
    command.args(["--mount", "bash", "-ec", set_up, user]).current_dir(home);
    assert_eq!(
        succeed(command.env("HOME", home).env("LC_ALL", "C")),
        "mkdir: cannot create directory 'd': Permission denied\n\
         cat: roots: Permission denied\n\
         chmod: changing permissions of 'public': Operation not permitted\n\
         public own\n65534:65534\n"
    );
    assert_holds(&client, "/ada/copy", b" own\n").await;
    assert_eq!(client.stat("/ada/copy").await.unwrap().owner, "ada");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_audit_log_names_the_caller_and_the_path_of_a_shared_mounts_changes() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    cluster.client().await.create_dir("/top", 0o777).await.unwrap();
    let mount = Mount::start(&cluster.config(), &["--subtree", "/top"]);
    let script = "umask 0; mkdir d; echo a >d/f; mv d e; chmod 666 e/f";
    succeed(mount.sh(script).uid(ANN).gid(ANN));
    succeed(mount.sh("echo b >>e/f; rm e/f").uid(BOB).gid(BOB));
    let log = cluster.namenodes[0].home.join("data/audit.log");
    let log = wait_for("the last line", || {
        fs::read_to_string(&log).ok().filter(|log| log.contains("delete") && log.ends_with('\n'))
    });
    let lines = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let lines = Vec::from_iter(lines.filter(|line| line["via"] == "root"));
    for (user, op, path) in [
        (ANN, "mkdir", "/top/d"),
        (ANN, "create", "/top/d/f"),
        (ANN, "write", "/top/d/f"),
        (ANN, "rename", "/top/d -> /top/e"),
        (ANN, "set_attributes", "/top/e/f mode=0666"),
        (BOB, "open_for_writing", "/top/e/f"),
        (BOB, "write", "/top/e/f"),
        (BOB, "delete", "/top/e/f"),
    ] {
        let (user, path) = (user.to_string(), format!(" path={path}"));
        let fits = |line: &serde_json::Value| {
            line["user"] == user
                && line["op"] == op
                && line["subject"].as_str().unwrap().contains(&path)
        };
        assert!(lines.iter().any(fits), "{user} {op}{path}: {log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_owner_is_stored_while_accounts_cannot_be_looked_up() {
    require_mounts!();
    let cluster = Cluster::start(1, 1).await;
    let client = cluster.client().await;
    client.create_dir("/tmp", 0o1777).await.unwrap();
    let mount = Mount::unstarted(&cluster.config());
    // In this test's own namespace, the file of accounts is first one that cannot be opened.
    let script = format!(
        "echo 'passwd: files' >nsswitch; mount --bind nsswitch /etc/nsswitch.conf
        printf '%s:x:%s:0::/:\\n' root 0 ann {ANN} keelfs {BOB} >passwd; mknod broken c 0 0
        \"$0\" mount mnt --background --config client.toml --log log; trap 'umount mnt' EXIT
        mount --bind broken /etc/passwd
        if chown +{ANN} mnt/tmp 2>/dev/null; then exit 1; fi
        umount /etc/passwd; mount --bind passwd /etc/passwd
        for _ in {{1..600}}; do chown +{ANN} mnt/tmp 2>/dev/null && break; sleep 0.1; done
        setpriv --reuid {BOB} touch mnt/tmp/nodes; stat -c %u mnt mnt/tmp/nodes"
    );
    let mut command = Command::new("unshare");
    command.args(["--mount", "bash", "-ec", &script, env!("CARGO_BIN_EXE_keelfs")]);
    // The cluster's own user is root here, and never the account under which a node runs.
    assert_eq!(succeed(command.current_dir(mount.home.path())), format!("0\n{BOB}\n"));
    assert_eq!(client.stat("/tmp").await.unwrap().owner, "ann");
}
