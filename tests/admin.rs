//! The output and exit status of `keelfs admin` commands against a running cluster.

use std::fs;

use keelfs_client::blocking::Client;
use keelfs_client::{CreateOptions, ErrorKind};
use keelfs_net::token::Secret;
use serde_json::{Value, json};

use crate::support::local::LocalCluster;
use crate::support::{refuse, succeed, wait_for};

/// The exit code and the JSON of a command.
fn ask(cluster: &LocalCluster, command: &str) -> (i32, Value) {
    let output = cluster.run(&["admin", command, "--json"]);
    let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), json)
}

#[test]
fn fsck_and_report_follow_the_loss_and_return_of_nodes() {
    const PATH: &str = "/two\nlines\x1b[2J";
    let cluster = LocalCluster::start(&["--datanodes", "2", "--set", "dead_after=2s"]);
    let client = Client::connect(cluster.config()).unwrap();
    client.write(PATH, "hello", &CreateOptions::new()).unwrap();
    client.create_dir("/empty", 0o755).unwrap();
    client.close().unwrap();
    let fsck_shows = |missing: u64, under_replicated: u64| {
        wait_for("fsck to catch up", || {
            let (code, health) = ask(&cluster, "fsck");
            let counts = [&health["missing_blocks"], &health["under_replicated_blocks"]];
            (counts == [missing, under_replicated]).then_some((code, health))
        })
    };
    let (code, health) = fsck_shows(0, 0);
    assert_eq!((code, &health["healthy"], &health["bytes"]), (0, &json!(true), &json!(5)));

    cluster.kill("dn1");
    let (code, health) = fsck_shows(0, 1);
    assert_eq!((code, &health["troubles"][0]["path"]), (1, &json!(PATH)));
    wait_for("dn1 to be dead", || {
        (ask(&cluster, "report").1["datanodes"][0]["state"] == "dead").then_some(())
    });
    assert!(cluster.ok(&["admin", "report"]).contains("1 of 2 DataNodes live"));

    cluster.kill("dn2");
    fsck_shows(1, 0);
    let text = String::from_utf8(cluster.run(&["admin", "fsck"]).stdout).unwrap();
    assert!(
        text.starts_with("/two\\nlines\\u{1b}[2J: 1 MISSING block; bring back dn1, dn2\n"),
        "{text}"
    );
    assert!(text.contains("keelfs admin report"), "{text}");
    assert!(cluster.ok(&["admin", "fsck", "/empty"]).contains("HEALTHY"));
    assert!(refuse(cluster.command().args(["admin", "fsck", "/absent"])).contains("/absent"));

    succeed(&mut cluster.local("start"));
    assert_eq!(fsck_shows(0, 0).0, 0);
}

#[test]
fn checkpoint_reaches_every_member_and_fails_if_one_is_down() {
    let cluster = LocalCluster::start(&["--namenodes", "3", "--datanodes", "1"]);
    assert_eq!(cluster.ok(&["admin", "checkpoint"]).matches("wrote a checkpoint").count(), 3);
    cluster.kill("nn2");
    let (code, outcome) = ask(&cluster, "checkpoint");
    let failed = [0, 1, 2].map(|member| outcome["namenodes"][member]["error"].is_string());
    assert_eq!((code, failed), (1, [false, true, false]));
}

#[test]
fn an_issued_token_carries_its_user_and_no_more_power_than_asked() {
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    let issue = |flags: &[&str]| {
        let mut command = cluster.command();
        command.args(["admin", "token", "issue", "--secret-file", "cluster/secret"]).args(flags);
        command
    };
    let token = succeed(&mut issue(&["ada", "--group", "a", "--group", "b c", "--lifetime", "1h"]));
    let secret: Secret = fs::read_to_string(cluster.dir().join("secret")).unwrap().parse().unwrap();
    let claims = secret.verify_token(token.trim()).unwrap();
    assert_eq!(claims.groups, ["a", "b c"]);
    let left = claims.expires - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!((3400..=3600).contains(&left), "{left}");

    let ada = Client::connect(cluster.config().with_token(token)).unwrap();
    assert_eq!(ada.user(), "ada");
    assert_eq!(ada.create_dir("/ada", 0o755).unwrap_err().kind(), ErrorKind::PermissionDenied);
    let token = succeed(&mut issue(&["bob", "--admin"]));
    Client::connect(cluster.config().with_token(token)).unwrap().create_dir("/bob", 0o755).unwrap();

    assert!(refuse(&mut issue(&["a\nb"])).contains("control character"));
    assert!(refuse(&mut issue(&["ada", "--lifetime", "30"])).contains("--lifetime"));
    assert!(refuse(&mut issue(&["ada", "--lifetime", "30M"])).contains("minutes"));
}
