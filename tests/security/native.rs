//! Every operation of our own protocols, with no token, an expired one, a revoked one, an altered
//! one and another user's. The lists are checked against the schemas, so a new operation cannot be
//! missed.

use std::collections::BTreeSet;
use std::io::Read;

use bytes::Bytes;
use keelfs_net::data::{Op, frame};
use keelfs_net::grpc;
use keelfs_proto::ErrorKind::{self, PermissionDenied, SessionExpired, Unauthenticated};
use keelfs_proto::wire::{
    self, BlockRange, OpReply, OpenMode, call, change, command, key_order, query,
};
use prost::Message;
use serde_json::json;
use tonic::Code;

use super::await_audit;
use super::stage::{Line, PRIVATE, Stage, TEXT, altered, at, channel};
use crate::support::hadoop::{dial, message, numbers};

const SCHEMAS: [&str; 4] = [
    include_str!("../../proto/schema/namespace.proto"),
    include_str!("../../proto/schema/cluster.proto"),
    include_str!("../../namenode/schema/raft.proto"),
    include_str!("../../compute/protocol/schema/jobs.proto"),
];
/// What any user may call. They concern nobody else, or leave out what does.
const OPEN_METHODS: [&str; 3] = ["Calls", "List", "Survey"];

/// Bytes that pass for any message.
#[derive(Debug, Default)]
struct Raw(Vec<u8>);

impl Message for Raw {
    fn encode_raw(&self, out: &mut impl bytes::BufMut) {
        out.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        number: u32,
        kind: prost::encoding::WireType,
        input: &mut impl bytes::Buf,
        context: prost::encoding::DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        prost::encoding::skip_field(kind, number, input, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// The path of each gRPC method.
fn methods() -> Vec<String> {
    let (mut paths, mut package, mut service) = (Vec::new(), "", "");
    for line in SCHEMAS.iter().flat_map(|schema| schema.lines()) {
        match line.trim().split([' ', '(', ';']).collect::<Vec<_>>()[..] {
            ["package", name, ..] => package = name,
            ["service", name, ..] => service = name,
            ["rpc", name, ..] => paths.push(format!("/{package}.{service}/{name}")),
            _ => {}
        }
    }
    paths
}

/// How many choices the `oneof`s of a message have in all.
fn choices(name: &str) -> usize {
    let message = SCHEMAS[0].split(&format!("\nmessage {name} {{\n")).nth(1).unwrap();
    let oneofs = message.split("\n}").next().unwrap().split("  oneof ").skip(1);
    let lines = oneofs.flat_map(|oneof| oneof.split("\n  }").next().unwrap().lines());
    lines.filter(|line| line.ends_with(';') && !line.trim().starts_with("//")).count()
}

async fn grpc_refusal(stage: &Stage, path: &str, token: Option<&str>) -> Option<ErrorKind> {
    let job = stage.job.as_bytes();
    let request = Raw(match path.rsplit('/').next().unwrap() {
        "Submit" => message(2, &[&message(4, &[b"/user/ada/planted"])]),
        "ReportLost" => message(1, &[&message(1, &[job])]),
        _ if path.contains("Scheduler") && !path.ends_with("Heartbeat") => message(1, &[job]),
        _ => Vec::new(),
    });
    let request = match token {
        Some(token) => grpc::request(request, token).unwrap(),
        None => tonic::Request::new(request),
    };
    let mut client = tonic::client::Grpc::new(channel(&stage.namenode()));
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<Raw, Raw>::default();
    let status = client.server_streaming(request, path.parse().unwrap(), codec).await.err()?;
    Some(match status.code() {
        Code::Aborted => {
            keelfs_proto::Error::from(wire::Failure::decode(status.details()).unwrap()).kind()
        }
        _ => grpc::error(&status).kind(),
    })
}

/// Each call as it would harm Ada or the cluster, and how another user is refused. `None` marks
/// those that concern only the caller.
fn calls(session: u64, inode: u64, block: u64) -> Vec<(call::Body, Option<ErrorKind>)> {
    use change::Body as C;
    use command::Body as O;
    use query::{Body as Q, Control};
    let (file, hidden, new) =
        (|| at(PRIVATE), || at("/user/ada/closed/file").unwrap(), || at("/user/ada/new"));
    let lock = wire::Lock {
        session,
        end: 9,
        mode: wire::LockMode::Exclusive.into(),
        ..Default::default()
    };
    let lock = || wire::SetLock { target: file(), lock: Some(lock) };
    let (empty, open_mode) = (wire::Empty {}, OpenMode::Lease.into());
    let commands = [
        O::SetAdminState(wire::SetAdminState {
            node: 1,
            admin_state: wire::AdminState::Decommission.into(),
            seconds: 0,
        }),
        O::ForgetNode(1),
        O::SafeMode(wire::SafeMode { on: true, discard_unknown_blocks: false }),
        O::AddMember(wire::Member { id: 9, ..Default::default() }),
        O::RemoveMember(1),
        O::TransferLeader(1),
        O::Balance(1),
        O::FinalizeUpgrade(empty),
        O::ShowBackups(empty),
        O::ReleaseBackups(empty),
        O::IssueToken(wire::IssueToken { claims: Some(wire::Claims::of_cluster()), seconds: 60 }),
        O::Revoke(wire::Revoke { body: Some(wire::revoke::Body::User("mallory".into())) }),
    ];
    let own_queries = [
        Q::Defaults(empty),
        Q::Space(empty),
        Q::Clocks(empty),
        Q::Replication(empty),
        Q::Suggest(Default::default()),
        Q::ListSnapshotRoots(0),
    ];
    let own_controls = [
        Control::WatchDirectories(empty),
        Control::FindSession("x".into()),
        Control::AwaitRecall(inode),
    ];
    let mut controls = vec![
        Control::RenewSession(session),
        Control::Checkpoint(empty),
        Control::ClaimRewrite("x".into()),
        Control::Keys(key_order::Body::Learn(vec![1; 32].into()).into()),
    ];
    let queries = [
        Q::Stat(hidden()),
        Q::List(wire::List { target: at("/user/ada"), ..Default::default() }),
        Q::Locate(wire::Locate {
            target: Some(wire::Target { opened_in: Some(session), ..file().unwrap() }),
            ..Default::default()
        }),
        Q::Summarize(at("/user").unwrap()),
        Q::GetXattrs(wire::GetXattrs { target: file(), ..Default::default() }),
        Q::Report(empty),
        Q::Check(hidden()),
        Q::Member(Default::default()),
        Q::Access(wire::Access { target: file(), wanted: 4 }),
        Q::TestLock(lock()),
        Q::Stream(wire::GetStreamState { session, block, target: None }),
        Q::Quota(at("/user/ada").unwrap()),
        Q::ListUsage(wire::ListUsage { target: at("/user/ada"), ..Default::default() }),
        Q::ListSnapshots(wire::ListSnapshots { target: at("/user/ada"), with_space: true }),
        Q::DiffSnapshots(wire::DiffSnapshots { target: at("/user/ada"), ..Default::default() }),
        Q::ListQuotas(0),
        Q::ListTokens(0),
        Q::ListOpenFiles(wire::ListOpenFiles { target: at("/"), ..Default::default() }),
    ];
    let kinds = |bodies: Vec<Vec<u8>>| {
        BTreeSet::from_iter(
            bodies.iter().map(|body| prost::encoding::decode_key(&mut &body[..]).unwrap().0),
        )
        .len()
    };
    let commands = commands.map(|body| wire::Command { body: Some(body) });
    assert_eq!(kinds(commands.iter().map(Message::encode_to_vec).collect()), choices("Command"));
    controls.extend(commands.map(Control::Command));
    let own_changes = [C::OpenSession(empty), C::OpenNamedSession("x".into())];
    let naming = Some(wire::NewFileName { target: file(), overwrite: true, ..Default::default() });
    let home = || at("/user/ada");
    let changes = [
        C::CloseSession(session),
        C::Mkdir(wire::Mkdir { target: new(), ..Default::default() }),
        C::Create(wire::Create { naming, ..Default::default() }),
        C::Open(wire::Open { target: file(), session, open_mode }),
        C::Allocate(wire::Allocate { session, ..Default::default() }),
        C::Commit(wire::Commit { session, inode, open_mode, close: true, ..Default::default() }),
        C::Rename(wire::Rename { from: file(), to: new(), ..Default::default() }),
        C::Delete(wire::Delete {
            target: at("/user/ada"),
            mode: wire::DeleteMode::Tree.into(),
            reference_in: 0,
        }),
        C::Symlink(wire::Symlink { target: new(), points_to: "x".into(), ownership: None }),
        C::Link(wire::Link { existing: file(), target: new() }),
        C::SetAttrs(wire::SetAttrs { target: file(), mode: Some(0o666), ..Default::default() }),
        C::SetXattr(wire::SetXattr {
            target: file(),
            name: "user.x".into(),
            value: Some("x".into()),
            exists: None,
        }),
        C::Truncate(wire::Truncate { target: file(), ..Default::default() }),
        C::Concat(wire::Concat { target: file(), sources: vec![hidden()] }),
        C::SetReplication(wire::SetReplication { target: file(), replication: 2 }),
        C::Relocate(wire::Relocate { session, inode, ..Default::default() }),
        C::Abandon(wire::Abandon { session, inode }),
        C::MakeSpecial(wire::MakeSpecial {
            target: new(),
            kind: wire::Kind::Fifo.into(),
            ..Default::default()
        }),
        C::Punch(wire::Punch { target: file(), length: 9, ..Default::default() }),
        C::CloneRange(wire::CloneRange {
            from: file(),
            to: new(),
            length: 9,
            ..Default::default()
        }),
        C::SetLock(lock()),
        C::RecoverLease(at("/user/ada/open").unwrap()),
        C::Reroute(wire::Reroute { session, block, pipeline: vec![1] }),
        C::CreateSnapshot(wire::CreateSnapshot { target: home(), ..Default::default() }),
        C::DeleteSnapshot(wire::DeleteSnapshot { target: home(), name: "s".into() }),
        C::RenameSnapshot(wire::RenameSnapshot {
            target: home(),
            from: "s".into(),
            to: "t".into(),
        }),
        C::ScheduleSnapshots(wire::ScheduleSnapshots { target: home(), schedule: None }),
        C::AllowSnapshots(wire::AllowSnapshots { target: home(), is_allowed: true }),
        C::Queued(wire::QueuedChanges { directory: inode, reserve: 1, ..Default::default() }),
        C::SetQuota(wire::SetQuota {
            target: at("/user/ada"),
            names: Some(wire::Limit { most: Some(1) }),
            space: None,
        }),
    ];
    let denied =
        queries.map(wire::Query::from).into_iter().chain(controls.into_iter().map(Into::into));
    let own = own_queries.map(wire::Query::from).into_iter().chain(own_controls.map(Into::into));
    let denied = denied.map(|query| (query, Some(PermissionDenied)));
    let queries: Vec<_> = denied.chain(own.map(|query| (query, None))).collect();
    let changes = changes
        .map(|body| (body, Some(PermissionDenied)))
        .into_iter()
        .chain(own_changes.map(|body| (body, None)));
    let changes: Vec<_> = changes
        .map(|(body, kind)| (wire::Change { body: Some(body), ..Default::default() }, kind))
        .collect();
    assert_eq!(
        kinds(queries.iter().map(|(query, _)| query.encode_to_vec()).collect()),
        choices("Query")
    );
    assert_eq!(
        kinds(changes.iter().map(|(change, _)| change.encode_to_vec()).collect()),
        choices("Change")
    );
    let changes = changes.into_iter().map(|(change, kind)| (call::Body::Change(change), kind));
    queries
        .into_iter()
        .map(|(query, kind)| (call::Body::Query(query), kind))
        .chain(changes)
        .collect()
}

fn data_request(stage: &Stage, op: Op, range: &BlockRange, token: &str) -> Vec<u8> {
    match op {
        Op::Write => {
            frame::request(op, &wire::WriteRequest { grant: range.grant.clone(), position: 0 })
        }
        Op::Read => frame::request(op, &wire::ReadRequest { ranges: vec![range.clone()] }),
        Op::ShortCircuit => frame::request(
            op,
            &wire::ShortCircuitRequest { grant: range.grant.clone(), ..Default::default() },
        ),
        Op::Keys => {
            let order = key_order::Body::Learn(vec![1; 32].into()).into();
            frame::request(op, &wire::KeyRequest { token: token.into(), order })
        }
        Op::Hosted => {
            let attempt = message(1, &[stage.job.as_bytes()]);
            frame::request(
                op,
                &Raw([message(1, &[&attempt]), numbers(2, &[0]), message(3, &[token.as_bytes()])]
                    .concat()),
            )
        }
        _ => frame::request(op, range),
    }
}

fn data_refusal(stage: &Stage, request: &[u8]) -> Option<ErrorKind> {
    let reply: OpReply = frame::read_blocking(&mut dial(&stage.datanode(), request)).unwrap();
    reply.into_result().err().map(|error| error.kind())
}

fn range(located: &wire::LocatedExtent, grant: &Bytes) -> BlockRange {
    let extent = located.extent.unwrap();
    BlockRange { grant: grant.clone(), offset: extent.block_offset, length: extent.length }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_native_operation_refuses_bad_credentials_and_changes_nothing() {
    let stage = Stage::set("none").await;
    let tokens = stage.tokens().await;
    let mut lines = Vec::new();
    for token in [&tokens.expiring, &tokens.revocable, &tokens.mallory] {
        lines.push(Line::open(&stage.namenode(), token).await);
    }
    let [mut expiring, mut revocable, mut mallory] = lines.try_into().ok().unwrap();
    let (private, short) = (revocable.locate(PRIVATE).await, expiring.locate(PRIVATE).await);
    let (public, open) =
        (mallory.locate("/user/ada/public").await, revocable.locate("/user/ada/open").await);
    let ops = Vec::from_iter((0..=u8::MAX).filter_map(|code| Op::parse([0, 28, code]).ok()));
    for op in [Op::Read, Op::Visible, Op::Checksums, Op::Verify, Op::ShortCircuit] {
        assert_eq!(
            data_refusal(&stage, &data_request(&stage, op, &range(&private, &private.grant), "")),
            None
        );
    }
    stage.end(&tokens).await;
    let before = stage.everything().await;

    let good = stage.cluster.token("ada", true);
    let bad =
        [None, Some(tokens.expiring.clone()), Some(tokens.revocable.clone()), Some(altered(&good))];
    assert!(methods().len() > 20);
    for path in methods() {
        for token in &bad {
            assert_eq!(
                grpc_refusal(&stage, &path, token.as_deref()).await,
                Some(Unauthenticated),
                "{path} {token:?}"
            );
        }
        let is_open = OPEN_METHODS.contains(&path.rsplit('/').next().unwrap());
        assert_eq!(
            grpc_refusal(&stage, &path, Some(&tokens.mallory)).await,
            (!is_open).then_some(PermissionDenied),
            "{path}"
        );
    }

    let session = stage.ada.core().session().await.unwrap().id().0;
    let inode = stage.ada.stat("/user/ada/open").await.unwrap().inode;
    for (body, refusal) in calls(session, inode, open.extent.unwrap().block) {
        for line in [&mut expiring, &mut revocable] {
            assert_eq!(
                line.call(body.clone()).await.err().map(|error| error.kind()),
                Some(Unauthenticated),
                "{body:?}"
            );
        }
        if refusal.is_some() {
            let kind = mallory.call(body.clone()).await.err().map(|error| error.kind());
            assert!(kind == refusal || kind == Some(SessionExpired), "{body:?}: {kind:?}");
        }
    }

    let mut forged = public.grant.to_vec();
    forged[1] ^= 1;
    let grants = [Bytes::new(), short.grant, private.grant.clone(), forged.into()];
    for op in ops {
        for (grant, token) in grants.iter().zip(&bad) {
            let request = data_request(
                &stage,
                op,
                &range(&private, grant),
                token.as_deref().unwrap_or_default(),
            );
            assert_eq!(data_refusal(&stage, &request), Some(Unauthenticated), "{op:?} {token:?}");
        }
        // The two files share a pack, whose length is no secret of either. A short-circuit read is
        // declined without an error.
        let expected = match op {
            Op::Visible | Op::ShortCircuit => None,
            Op::Hosted => Some(Unauthenticated),
            _ => Some(PermissionDenied),
        };
        let request = data_request(&stage, op, &range(&private, &public.grant), &tokens.mallory);
        assert_eq!(data_refusal(&stage, &request), expected, "{op:?}");
    }
    assert_eq!(stage.everything().await, before);
    stage.writer.close().await.unwrap();

    let [namenode, datanode] = [&stage.cluster.namenodes[0], &stage.cluster.datanodes[0]]
        .map(|node| node.home.join("data"));
    let refused = await_audit(
        &namenode,
        json!({"user": "mallory", "op": "delete", "subject": "/user/ada", "result": "refused"}),
    );
    assert_eq!(refused["peer"], "127.0.0.1");
    await_audit(
        &namenode,
        json!({"user": "mallory", "op": "kill_job", "subject": stage.job, "result": "refused"}),
    );
    await_audit(
        &namenode,
        json!({"user": "ada", "op": "submit_job", "subject": stage.job, "result": "done"}),
    );
    await_audit(&namenode, json!({"op": "/keelfs.v1.Namespace/Calls", "result": "refused"}));
    await_audit(&datanode, json!({"op": "write", "result": "refused"}));
    let logs = [namenode, datanode]
        .map(|folder| std::fs::read_to_string(folder.join("audit.log")).unwrap())
        .concat();
    assert!(
        !logs.contains("keel1.")
            && stage.cluster.nodes().all(|node| !node.log().contains("keel1."))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_for_a_packed_file_cannot_read_its_neighbours() {
    let stage = Stage::set("none").await;
    let mut mallory = Line::open(&stage.namenode(), &stage.cluster.token("mallory", false)).await;
    let public = mallory.locate("/user/ada/public").await;
    let own = range(&public, &public.grant);
    for neighbour in ["/user/ada/closed/file", PRIVATE] {
        let place = stage.ada.block_locations(neighbour, 0..1).await.unwrap().remove(0);
        assert_eq!(
            (place.block, place.block_offset.abs_diff(own.offset)),
            (public.extent.unwrap().block, 512)
        );
    }
    let (start, length) = (own.offset, own.length);
    for (offset, length) in [
        (start - 1, length),
        (start, length + 1),
        (start + 512, 1),
        (0, 2000),
        (start + 1, u64::MAX),
    ] {
        for op in [Op::Read, Op::Checksums, Op::Verify] {
            let request =
                data_request(&stage, op, &BlockRange { offset, length, ..own.clone() }, "");
            let is_too_much = matches!(op, Op::Checksums) && length == u64::MAX;
            let expected = if is_too_much { ErrorKind::LimitExceeded } else { PermissionDenied };
            assert_eq!(data_refusal(&stage, &request), Some(expected), "{op:?} {offset} {length}");
        }
    }
    // What it can read comes in whole chunks, and those have nothing of the others.
    let (mut socket, mut sent) =
        (dial(&stage.datanode(), &data_request(&stage, Op::Read, &own, "")), Vec::new());
    socket
        .shutdown(std::net::Shutdown::Write)
        .and_then(|()| socket.read_to_end(&mut sent))
        .unwrap();
    let sent = String::from_utf8_lossy(&sent);
    assert!(sent.contains("anyone may read this") && !sent.contains(&TEXT[..8]), "{sent:?}");
}
