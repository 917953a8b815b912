//! A cluster with one user's files, writer and job, and the credentials that must not get at them.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use futures::channel::mpsc;
use keelfs_client::{Attributes, Client, CreateOptions, FileWriter, TokenOptions};
use keelfs_net::grpc;
use keelfs_net::services::namespace_client::NamespaceClient;
use keelfs_net::transport::Transport;
use keelfs_proto::Result;
use keelfs_proto::wire::{self, Call, CallBatch, ReplyBatch, Target, call, outcome, query};
use serde_json::{Value, json};
use tonic::Streaming;
use tonic::transport::Channel;

use crate::support::cluster::Cluster;
use crate::support::{eventually, succeed};

pub(super) const PRIVATE: &str = "/user/ada/private";
pub(super) const TEXT: &str = "only ada may read this";

pub(super) struct Stage {
    pub(super) ada: Client,
    /// It has a map's output on the DataNode, and does not end.
    pub(super) job: String,
    /// Of `/user/ada/open`.
    pub(super) writer: FileWriter,
    pub(super) cluster: Cluster,
}

/// Ada's tokens that were good a moment ago, and another user's that still is.
pub(super) struct Tokens {
    pub(super) expiring: String,
    pub(super) revocable: String,
    pub(super) mallory: String,
}

impl Stage {
    pub(super) async fn set(login: &str) -> Stage {
        let cluster = Cluster::unstarted(1, 1).with("hadoop_login", login).with("replication", 1);
        let cluster = cluster.with("session_timeout", "5min").with("compaction_rate", 0);
        cluster.start_all().await;
        let (root, token) = (cluster.client().await, cluster.token("ada", false));
        root.create_dir_all("/user/ada", 0o755).await.unwrap();
        root.set_attributes("/user/ada", &Attributes::new().owner("ada").mode(0o711))
            .await
            .unwrap();
        root.close().await.unwrap();
        let ada = Client::connect(cluster.config().with_token(&token)).await.unwrap();
        ada.create_dir("/user/ada/closed", 0o700).await.unwrap();
        for (path, mode) in
            [("/user/ada/closed/file", 0o600), ("/user/ada/public", 0o644), (PRIVATE, 0o600)]
        {
            let text = if mode == 0o644 { "anyone may read this" } else { TEXT };
            ada.write(path, text, &CreateOptions::new().mode(mode)).await.unwrap();
        }
        let mut writer =
            ada.create("/user/ada/open", &CreateOptions::new().mode(0o600)).await.unwrap();
        writer.write_bytes(TEXT.into()).await.unwrap();
        writer.sync().await.unwrap();

        let file = cluster.home.path().join("ada.toml");
        fs::write(&file, keelfs_client_core::config::client_file(&cluster.config(), &token, None))
            .unwrap();
        let mut submit = cluster.keelfs(&format!(
            "job streaming -input {PRIVATE} -output out -mapper cat --detach -reducer"
        ));
        let job = succeed(submit.arg("sleep 600").env("KEELFS_CONFIG", file)).trim().to_owned();
        let stage = Stage { ada, job, writer, cluster };
        eventually("the reduce to start", async || {
            let running = std::path::Path::new("/.keelfs/jobs/running");
            let dir = running.join(&root.list(running).await.ok()?.first()?.name);
            let has_begun = stage.job_status()["reduces"]["progress"].as_f64()? > 0.5;
            (has_begun && root.list(dir).await.ok()?.len() == 2).then_some(())
        })
        .await;
        eventually("the idle packs to be given up", async || {
            let rows = stage.everything().await;
            let of = |table: &'static str| rows.iter().filter(move |row| row["table"] == table);
            let streams = of("open_blocks").filter(|row| row["row"]["inode"].is_u64());
            (of("session_blocks").count() == streams.count()).then_some(())
        })
        .await;
        stage
    }

    pub(super) fn namenode(&self) -> String {
        self.cluster.namenodes[0].address()
    }

    pub(super) fn datanode(&self) -> String {
        self.cluster.datanodes[0].address()
    }

    /// Ada's are an administrator's, so that nothing but their end can be why they are refused.
    pub(super) async fn tokens(&self) -> Tokens {
        let (admin, hour) = (self.cluster.admin(), Duration::from_secs(3600));
        let issue = async |user, is_admin, lifetime| {
            admin.issue_token(&TokenOptions::new(user, lifetime).admin(is_admin)).await.unwrap()
        };
        let (revocable, mallory) =
            (issue("ada", true, hour).await, issue("mallory", false, hour).await);
        Tokens { revocable, mallory, expiring: issue("ada", true, Duration::from_secs(6)).await }
    }

    /// Returns when both nodes know, and `expiring` has expired.
    pub(super) async fn end(&self, tokens: &Tokens) {
        self.cluster.admin().revoke_token(&tokens.revocable).await.unwrap();
        eventually("the tokens to end", async || {
            let refuses = |token| {
                let header = format!("Authorization: Bearer {token}");
                crate::support::hadoop::http_with(&self.datanode(), "GET /metrics", &[&header])
                    .contains(" 401 ")
            };
            (refuses(&tokens.revocable) && refuses(&tokens.expiring)).then_some(())
        })
        .await;
    }

    fn job_status(&self) -> Value {
        serde_json::from_str(&succeed(
            &mut self.cluster.keelfs(&format!("job status {} --json", self.job)),
        ))
        .unwrap()
    }

    /// All that a refused call might have changed, but for the record of the calls themselves.
    pub(super) async fn everything(&self) -> Vec<Value> {
        let backup = self.cluster.home.path().join("backup");
        // A backup with a life would itself add a row.
        let (admin, mut image) = (self.cluster.admin(), Vec::new());
        admin.backup_with_life(&mut image, Some(Duration::ZERO)).await.unwrap();
        fs::write(&backup, image).unwrap();
        let rows = succeed(&mut self.cluster.keelfs("admin dump backup"));
        let mut rows: Vec<Value> =
            rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let header = rows.remove(0);
        let tables = ["clients", "replies", "sessions", "named_sessions", "session_names"];
        rows.retain(|row| tables.iter().all(|table| row["table"] != *table));
        let files = self.cluster.datanodes[0].files(".data").into_iter().chain([self
            .cluster
            .home
            .path()
            .join("keys/secret")]);
        let files: BTreeMap<_, _> = files
            .map(|path| (path.clone(), blake3::hash(&fs::read(path).unwrap()).to_string()))
            .collect();
        let (job, image) = (self.job_status(), &header["image"]);
        let jobs = succeed(&mut self.cluster.keelfs("job list")).lines().count();
        rows.push(json!([
            files,
            image["membership"],
            image["meta"]["safe_mode"],
            job["state"],
            job["priority"],
            job["maps"],
            jobs
        ]));
        rows
    }
}

/// The same token with a letter of its user's name changed.
pub(super) fn altered(token: &str) -> String {
    let mut bytes = token.as_bytes().to_vec();
    bytes[10] = if bytes[10] == b'G' { b'H' } else { b'G' };
    String::from_utf8(bytes).unwrap()
}

pub(super) fn at(path: &str) -> Option<Target> {
    Some(Target { path: path.to_owned().into(), ..Target::default() })
}

pub(super) fn channel(address: &str) -> Channel {
    Transport::default().channel(&grpc::endpoint(address).unwrap())
}

/// A stream of calls that makes no second try.
pub(super) struct Line {
    calls: mpsc::UnboundedSender<CallBatch>,
    replies: Streaming<ReplyBatch>,
}

impl Line {
    pub(super) async fn open(address: &str, token: &str) -> Line {
        let (calls, queue) = mpsc::unbounded();
        let replies = NamespaceClient::new(channel(address))
            .calls(grpc::request(queue, token).unwrap())
            .await;
        Line { calls, replies: replies.unwrap().into_inner() }
    }

    pub(super) async fn call(&mut self, body: call::Body) -> Result<outcome::Body> {
        let (client, calls) = (
            rand::random::<[u8; 16]>().to_vec().into(),
            vec![Call { id: 1, body: Some(body), attribution: None }],
        );
        self.calls.unbounded_send(CallBatch { client, calls, ..CallBatch::default() }).unwrap();
        match self
            .replies
            .message()
            .await
            .unwrap()
            .unwrap()
            .replies
            .remove(0)
            .outcome
            .unwrap()
            .body
            .unwrap()
        {
            outcome::Body::Failure(failure) => Err(failure.into()),
            answer => Ok(answer),
        }
    }

    /// The first extent of a file, with its grant.
    pub(super) async fn locate(&mut self, path: &str) -> wire::LocatedExtent {
        let body =
            Some(query::Body::Locate(wire::Locate { target: at(path), ..Default::default() }));
        let Ok(outcome::Body::Layout(mut layout)) =
            self.call(call::Body::Query(wire::Query { body, ..Default::default() })).await
        else {
            panic!("cannot locate {path}")
        };
        layout.extents.remove(0)
    }
}
