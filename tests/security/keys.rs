//! Tokens from their issue to their end, and rotating the keys under load.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use keelfs_client::blocking::Client;
use keelfs_client::{Config, CreateOptions, ErrorKind};
use serde_json::{Value, json};

use super::await_audit;
use crate::support::local::LocalCluster;
use crate::support::{pattern, refuse, succeed, wait_for};

fn admin(cluster: &LocalCluster, line: &str) -> std::process::Command {
    let mut command = cluster.command();
    command.arg("admin").args(line.split(' '));
    command
}

fn ask(cluster: &LocalCluster, line: &str) -> Value {
    serde_json::from_str(&succeed(admin(cluster, line).arg("--json"))).unwrap()
}

#[test]
fn a_token_is_listed_until_it_is_revoked_and_that_outlasts_restarts_and_ends_its_job() {
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    let file = cluster.command().get_current_dir().unwrap().join("ada.toml");
    fs::write(&file, "token = 'old'\ntimeout = '45s'\n").unwrap();
    let id = ask(&cluster, "token issue ada --group staff --client-file ada.toml")["id"].clone();
    assert!(fs::read_to_string(&file).unwrap().contains("timeout = \"45s\""));
    let as_ada = |line: &str| {
        let mut command = cluster.command();
        command.args(["--config", "ada.toml"]).args(shlex::split(line).unwrap());
        command
    };
    succeed(&mut as_ada("fs put ada.toml in"));
    assert!(refuse(&mut as_ada("admin token issue ada --admin")).contains("not an administrator"));
    let job =
        succeed(&mut as_ada("job streaming -input in -output out -mapper 'sleep 600' --detach"));
    let users = |flags: &str| {
        let tokens = ask(&cluster, &format!("token list{flags}"))["tokens"].clone();
        let others = tokens.as_array().unwrap().iter().filter(|token| token["admin"] == false);
        Vec::from_iter(
            others.map(|token| format!("{} {}", token["user"], token["state"]).replace('"', "")),
        )
    };
    // One that is signed without the cluster is listed from its first use.
    let offline = ask(&cluster, "token issue bob --secret-file cluster/secret")["token"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(users(""), ["ada valid"]);
    let bob = Client::connect(cluster.config().with_token(&offline)).unwrap();
    assert_eq!(users(""), ["ada valid", "bob valid"]);

    succeed(&mut admin(&cluster, &format!("token revoke {}", id.as_str().unwrap())));
    succeed(&mut admin(&cluster, "token revoke --user bob"));
    assert_eq!(bob.stat("/").unwrap_err().kind(), ErrorKind::Unauthenticated);
    let ended = String::from_utf8(cluster.run(&["job", "wait", job.trim()]).stderr).unwrap();
    assert!(ended.contains("token has been revoked"), "{ended}");
    assert!(!cluster.ok(&["fs", "ls", "/user/ada"]).contains(".keelfs-job"));
    for (line, mention) in
        [("0123456789abcdef", "on record"), ("ada", "--user"), ("--user eve", "on record")]
    {
        assert!(refuse(&mut admin(&cluster, &format!("token revoke {line}"))).contains(mention));
    }
    let issued = format!("user=ada admin=false token={}", id.as_str().unwrap());
    await_audit(&cluster.dir().join("nn1/meta"), json!({"op": "issue_token", "subject": issued}));

    // From the log, and then from a checkpoint.
    for _ in 0..2 {
        succeed(&mut cluster.local("stop"));
        succeed(&mut cluster.local("start"));
        assert!(refuse(&mut as_ada("fs ls")).contains("revoked"));
        cluster.ok(&["admin", "checkpoint"]);
    }
    assert_eq!(
        (users(""), users(" --all")),
        (vec![], vec!["ada revoked".into(), "bob revoked".into()])
    );
}

#[test]
fn keys_rotate_while_a_client_and_a_job_go_on() {
    let cluster = LocalCluster::start(&["--tls", "--namenodes", "3", "--set", "block_size=1MiB"]);
    succeed(&mut admin(&cluster, "token issue ada --client-file ada.toml"));
    let old = Config::load(cluster.scratch().join("ada.toml")).unwrap();
    let old_secret = cluster.scratch().join("stolen");
    fs::copy(cluster.dir().join("secret"), &old_secret).unwrap();
    let (ada, done) = (Client::connect(old.clone()).unwrap(), AtomicBool::new(false));
    ada.write("/user/ada/in", "a b a\n", &CreateOptions::new()).unwrap();
    let gate = cluster.scratch().join("gate");
    let reducer = format!("sh -c 'until [ -e {} ]; do sleep 0.05; done; cat'", gate.display());
    let job = cluster.ok(&[
        "job",
        "streaming",
        "-input",
        "/user/ada/in",
        "-output",
        "/out",
        "-reducer",
        &reducer,
        "--detach",
    ]);

    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut rounds = 0;
            while !done.load(Ordering::Relaxed) {
                let data = pattern(rounds, [1000, 1_200_000][rounds as usize % 2]);
                ada.write("/user/ada/file", data.clone(), &CreateOptions::new().overwrite(true))
                    .unwrap();
                assert!(ada.read("/user/ada/file").unwrap() == data);
                rounds += 1;
            }
            rounds
        });
        let steps = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            cluster.kill("dn3");
            assert!(refuse(&mut admin(&cluster, "key rotate")).contains("nothing was changed"));
            succeed(&mut cluster.local("start"));
            let keys = ask(&cluster, "key rotate")["keys"].clone();
            let mut counts = Vec::from_iter(
                keys.as_array()
                    .unwrap()
                    .iter()
                    .map(|key| [&key["signing"], &key["accepting"]].map(|n| n.as_u64().unwrap())),
            );
            counts.sort();
            assert_eq!(counts, [[0, 6], [6, 6]]);

            // The next leader takes the job up, although an older key signed it.
            let follower = cluster
                .nodes()
                .into_iter()
                .find(|node| node["role"] == "namenode" && node["leader"] == false);
            succeed(&mut admin(
                &cluster,
                &format!("namenode lead {}", &follower.unwrap()["name"].as_str().unwrap()[2..]),
            ));
            fs::write(&gate, "").unwrap();
            cluster.ok(&["job", "wait", job.trim()]);

            assert!(refuse(&mut admin(&cluster, "key retire")).contains("your own token"));
            succeed(&mut admin(
                &cluster,
                "token issue boss --admin --client-file cluster/client.toml",
            ));
            assert!(
                refuse(&mut admin(&cluster, "key retire")).contains("2 valid tokens would end")
            );
            succeed(&mut admin(&cluster, "token issue ada --client-file ada.toml"));
            assert!(refuse(&mut admin(&cluster, "key retire")).contains("1 valid token would end"));
            assert_eq!(ask(&cluster, "key retire --force")["keys"].as_array().unwrap().len(), 1);
            assert_eq!(
                succeed(&mut admin(&cluster, "token list --all")).matches("retired").count(),
                2
            );
            cluster.ok(&["job", "wordcount", "/out", "/counts"]);
        }));
        done.store(true, Ordering::Relaxed);
        assert!(load.join().unwrap() > 2 && steps.is_ok());
    });
    assert_eq!(cluster.ok(&["fs", "cat", "/counts/part-*"]), "a\t2\nb\t1\n");
    ada.write("/user/ada/after", "its file has a new token", &CreateOptions::new()).unwrap();

    let forged = succeed(&mut admin(&cluster, "token issue eve --admin --secret-file stolen"));
    for token in [old.token(), &forged] {
        let refusal = Client::connect(cluster.config().with_token(token)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unauthenticated);
    }
    succeed(&mut cluster.local("stop"));
    succeed(&mut cluster.local("start"));
    wait_for("fsck", || cluster.run(&["admin", "fsck"]).status.success().then_some(()));
    let [now, then] =
        [cluster.dir().join("secret"), old_secret].map(|path| fs::read_to_string(path).unwrap());
    assert!(now.lines().count() == 1 && now != then);
}
