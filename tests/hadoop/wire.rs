//! Hadoop's wire protocols, driven by frames that the test builds: retried calls, and malformed
//! requests that no real client sends.

use std::io::Read;
use std::net::{Shutdown, TcpStream};
use std::process::Command;

use super::start;
use crate::support::hadoop::{self, NAMENODE, PREAMBLE, dial, frame, hear_out, http, message};
use crate::support::{pattern, succeed};

fn greeting() -> Vec<u8> {
    hadoop::greeting(succeed(Command::new("id").arg("-un")).trim())
}

/// Makes a call, and returns the reply or the failure as text for the test to search.
fn call(socket: &mut TcpStream, number: i32, method: &str, paths: &[&[u8]]) -> String {
    let reply = hadoop::call(socket, (NAMENODE, number), method, &message(1, paths));
    reply.map_or_else(|failure| failure, |body| String::from_utf8_lossy(&body).into_owned())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_at_a_new_leader_gets_the_first_answer() {
    const TRUE: &str = "\x08\x01";
    const FALSE: &str = "\x08\x00";
    let cluster = start(3, 0).await;
    let (client, [leader, follower, _]) = (cluster.client().await, cluster.roles().await);
    let rename = |address: String, number| {
        call(&mut dial(&address, &greeting()), number, "rename", &[b"/a", b"/b"])
    };
    client.create_dir("/a", 0o755).await.unwrap();
    assert!(rename(follower.address(), 1).contains("ipc.StandbyException"));
    assert!(rename(leader.address(), 1).ends_with(TRUE));
    assert!(rename(leader.address(), 2).ends_with(FALSE));

    leader.kill();
    client.create_dir("/a", 0o755).await.unwrap();
    let leader = cluster.leader().await;
    assert!(rename(leader.address(), 1).ends_with(TRUE));
    assert!(client.exists("/a").await.unwrap(), "the retry moved the new directory");
    assert!(rename(leader.address(), 257).ends_with(TRUE) && client.exists("/b/a").await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_and_silent_peers_are_dropped_and_nobody_else_notices() {
    let cluster = start(1, 1).await;
    let (namenode, datanode) = (&cluster.namenodes[0], &cluster.datanodes[0]);
    let mut good = dial(&namenode.address(), &greeting());
    let unknown = call(&mut good, 0, "createEncryptionZone", &[b"/"]);
    assert!(
        unknown.contains("RpcNoSuchMethodException") && unknown.contains("createEncryptionZone")
    );

    let mut silent = Vec::new();
    for node in [namenode, datanode] {
        let (address, before) = (node.address(), node.resident_kib());
        for (sent, cause) in [
            (b"hrpc\x08\0\0".to_vec(), "version 8"),
            (b"hello, world".to_vec(), "not Hadoop IPC"),
            ([PREAMBLE, &[0x7f; 4]].concat(), "larger than the limit"),
            ([&greeting()[..], &[0, 0x10, 0, 1]].concat(), "larger than the limit"),
            ([PREAMBLE, &frame(0, &[])].concat(), "context"),
            ([&greeting()[..], &[0, 0, 0, 3, 9, 9, 9]].concat(), "malformed"),
        ] {
            let answer = hear_out(dial(&address, &sent));
            assert!(answer.contains(cause), "{cause}: {answer:?}");
        }
        assert!(
            http(&address, &format!("GET /{}", "x".repeat(100_000))).starts_with("HTTP/1.1 414")
        );
        for seed in 0..200 {
            let start =
                [&greeting()[..], b"GET ", b"\0\x1c\x50", b"\0\x1c\x51\x20", b"\0\x1c\x55\x08"]
                    [seed % 5]
                    .to_vec();
            let socket = dial(&address, &[&start[..], &pattern(seed as u64, 300)].concat());
            drop(socket.shutdown(Shutdown::Write));
            hear_out(socket);
        }
        for first in [&b"h"[..], b"GET /webhdfs", &[PREAMBLE, &[0, 0, 0x3f, 0]].concat()] {
            silent.extend((0..100).map(|_| dial(&address, first)));
        }
        let announcement = [&greeting()[..], &[0, 0x10, 0, 0]].concat();
        let mut large = Vec::from_iter((0..100).map(|_| dial(&address, &announcement)));
        assert!(!call(&mut good, 1, "getFileInfo", &[b"/", &[0; 100_000]]).contains("Exception"));
        let is_waiting = |socket: &mut TcpStream| {
            socket.set_nonblocking(true).and_then(|()| socket.read(&mut [0])).is_err()
        };
        assert!(large.iter_mut().all(is_waiting), "the call had to wait until they were dropped");
        assert!(
            node.resident_kib() < before + (48 << 10),
            "{} KiB after {before}",
            node.resident_kib()
        );
    }
    for (request, cause) in [
        (&b"\0\x1c\x51\0"[..], "block token"),
        (b"\0\x1c\x50\0", "block token"),
        (b"\0\x1c\x57\0", "operation 87"),
    ] {
        assert!(hear_out(dial(&datanode.address(), request)).contains(cause));
    }
    silent.into_iter().for_each(|socket| drop(hear_out(socket)));
    assert!(!call(&mut good, 2, "getFileInfo", &[b"/"]).contains("Exception"));
    cluster.verify().await;
}
