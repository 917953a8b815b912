//! The errors that a client gets for requests past a limit, full disks, absent nodes and malformed
//! frames.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use keelfs_client::{Client, CreateOptions, Error, ErrorKind, Result};
use keelfs_disk::faults::{Action, Op};
use keelfs_net::data::frame;
use keelfs_proto::wire::{Ack, BlockRange, Grant, OpReply, ReadRequest, WriteRequest};
use rustix::process::Signal;

use crate::support::cluster::{Cluster, assert_holds, tree};
use crate::support::{PATIENCE, pattern};

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, mentions: &str) {
    let error = result.err().expect("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(mentions), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_past_a_limit_is_refused_by_name_and_changes_nothing() {
    use ErrorKind::{InvalidInput, LimitExceeded, NameTooLong, NotFound, TooManySymlinks};
    let cluster = Cluster::start(1, 1).await;
    let (client, new) = (cluster.client().await, CreateOptions::new().parents(true));
    client.create_dir(format!("/{}", "n".repeat(255)), 0o755).await.unwrap();
    client.symlink("loop", "/loop").await.unwrap();
    let before = tree(&client, "/").await;

    assert_fails(client.read("/no/such").await, NotFound, "/no/such");
    assert_fails(client.stat("relative").await, InvalidInput, "slash");
    assert_fails(client.stat("/loop").await, TooManySymlinks, "/loop");
    let long = format!("/new/{}", "n".repeat(256));
    assert_fails(client.write(long, "data", &new).await, NameTooLong, "255");
    assert_fails(client.create_dir_all("/d".repeat(1001), 0o755).await, NameTooLong, "1000");
    assert_fails(client.create_dir_all("/long-name".repeat(900), 0o755).await, NameTooLong, "8192");
    assert_fails(client.create("/new/f", &new.clone().replication(33)).await, InvalidInput, "32");
    assert_fails(client.create("/new/f", &new.clone().block_size(1025)).await, InvalidInput, "512");
    assert_fails(client.set_xattr("/", "user.a", vec![0; 65_537]).await, LimitExceeded, "65536");
    assert_fails(client.set_xattr("/", "user.a", vec![0; 2 << 20]).await, LimitExceeded, "limit");
    assert_eq!(tree(&client, "/").await, before);

    client.create_dir_all("/d".repeat(1000), 0o755).await.unwrap();
    client.remove_all("/d").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn full_disks_fail_a_write_and_keep_the_file_that_it_was_to_replace() {
    let cluster = Cluster::start(1, 3).await;
    let options = CreateOptions::new().overwrite(true);
    cluster.client().await.write("/file", pattern(1, 300_000), &options).await.unwrap();
    let try_writes = async || {
        for length in [100, 3 << 20] {
            let client = cluster.client().await;
            let result = client.write("/file", pattern(2, length), &options).await;
            assert_fails(result, ErrorKind::NoSpace, "No space left");
            assert_holds(&client, "/file", &pattern(1, 300_000)).await;
        }
    };
    // First the disks fill under the writer, and then the NameNode knows that they are full.
    for node in &cluster.datanodes {
        node.set_rule(Op::Write, ".data", Action::FailWithNoSpace);
    }
    try_writes().await;
    for reserved in ["1024TiB", "1MiB"] {
        for node in &cluster.datanodes {
            cluster.set(node, "reserved_space", reserved);
            node.kill();
        }
        cluster.start_all().await;
        if reserved != "1MiB" {
            try_writes().await;
        }
    }
    cluster.client().await.write("/file", pattern(2, 3 << 20), &options).await.unwrap();
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_that_is_gone_gives_an_error_by_the_deadline() {
    let cluster = Cluster::start(3, 1).await;
    let config = cluster.config().with_timeout(Duration::from_secs(3));
    let options = CreateOptions::new().replication(1);
    cluster.client().await.write("/file", pattern(1, 300_000), &options).await.unwrap();
    let client = Client::connect(config.clone()).await.unwrap();

    cluster.datanodes[0].kill();
    assert_fails(client.read("/file").await, ErrorKind::Unavailable, "dn1");
    assert_fails(client.write("/other", "data", &options).await, ErrorKind::Unavailable, "/other");
    cluster.namenodes[1..].iter().for_each(|node| node.kill());
    assert_fails(client.stat("/file").await, ErrorKind::Unavailable, "a majority");
    cluster.namenodes[0].kill();
    assert_fails(Client::connect(config).await, ErrorKind::Unavailable, &cluster.addresses()[0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_is_refused_up_to_the_deadline_is_not_left_in_doubt() {
    let cluster = Cluster::start(1, 0).await;
    let config = cluster.config().with_timeout(Duration::from_secs(3));
    let client = Client::connect(config).await.unwrap();
    let mut writer = client.create("/file", &CreateOptions::new()).await.unwrap();
    writer.write_bytes("data".into()).await.unwrap();
    let delay_the_last_refusal = async {
        for (pause, signal) in [(2600, Signal::STOP), (500, Signal::CONT)] {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            cluster.namenodes[0].signal(signal);
        }
    };
    let (result, ()) = tokio::join!(writer.sync(), delay_the_last_refusal);
    assert_fails(result, ErrorKind::Unavailable, "the cluster has 0");
}

fn send(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_or_oversized_frame_is_refused_and_the_node_goes_on() {
    use ErrorKind::{InvalidInput, LimitExceeded, PermissionDenied, Unauthenticated, Unsupported};
    use keelfs_net::data::Op::{Read, Write};
    let cluster = Cluster::start(1, 1).await;
    let (client, data) = (cluster.client().await, pattern(1, 300_000));
    client.write("/file", data.clone(), &CreateOptions::new().replication(1)).await.unwrap();
    let block = client.block_locations("/file", 0..1).await.unwrap()[0].block;
    let (address, grant) =
        (cluster.datanodes[0].port.address(), Grant { block, ..Grant::default() });
    let read = |grant: bytes::Bytes, count| {
        let ranges = vec![BlockRange { grant, offset: 0, length: 1000 }; count];
        frame::request(Read, &ReadRequest { ranges })
    };
    let narrow = cluster.secret.sign_grant(Grant { end: 999, ..grant.clone() });
    for (request, kind, mentions) in [
        (vec![0, 27, Read as u8], Unsupported, "version"),
        (vec![0, 28, 7], Unsupported, "operation"),
        (vec![0, 28, Read as u8, 0xff, 0xff, 0xff, 0x7f], LimitExceeded, "limit"),
        (vec![0, 28, Read as u8, 2, 0xff, 0xff], InvalidInput, "malformed"),
        (read("forged".into(), 1), Unauthenticated, "grant"),
        (read(narrow.clone(), 1), PermissionDenied, "grant"),
        (read(narrow, 1025), LimitExceeded, "1024"),
    ] {
        let reply: OpReply = frame::read_blocking(&mut send(&address, &request)).unwrap();
        assert_fails(reply.into_result(), kind, mentions);
    }

    // No block has the id 0, so the node has no such replica and keeps none.
    let pipeline = vec![address.clone()];
    let grant = Grant { block: 0, end: 1 << 30, pipeline, ..grant };
    // The leader has chosen a node that had this address before.
    let former = Grant { identities: vec![vec![7; 16].into()], ..grant.clone() };
    let request = WriteRequest { grant: cluster.secret.sign_grant(former), position: 0 };
    let mut socket = send(&address, &frame::request(Write, &request));
    let reply: OpReply = frame::read_blocking(&mut socket).unwrap();
    assert_fails(reply.into_result(), ErrorKind::Unavailable, "taken over");

    let grant = cluster.secret.sign_grant(grant);
    let mut socket = send(&address, &frame::request(Write, &WriteRequest { grant, position: 0 }));
    frame::read_blocking::<OpReply>(&mut socket).unwrap().into_result().unwrap();
    socket.write_all(&[0x7f, 0xff, 0xff, 0xff, 0, 25]).unwrap();
    let ack: Ack = frame::read_blocking(&mut socket).unwrap();
    assert_fails(ack.confirm(0).map_err(|(_, error): (_, Error)| error), LimitExceeded, "packet");

    for noise in [&b"GET / HTTP/1.1\r\n\r\n"[..], &pattern(1, 1000)] {
        let mut socket = send(&cluster.addresses()[0], noise);
        // The NameNode hangs up, by a reset if it had bytes unread.
        let _ = socket.shutdown(Shutdown::Write);
        let ended = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_ne!(ended, Err(std::io::ErrorKind::WouldBlock));
    }
    assert_holds(&client, "/file", &data).await;
    assert!(cluster.nodes().all(|node| node.is_running()));
    cluster.verify().await;
}
