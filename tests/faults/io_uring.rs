//! DataNodes without io_uring, and with clients that vanish while it holds their buffers.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use futures::{StreamExt, stream};
use keelfs_client::CreateOptions;
use keelfs_disk::faults;
use keelfs_net::data::{Op, frame};
use keelfs_proto::wire::{BlockRange, Grant, ReadRequest};

use crate::support::cluster::{Cluster, assert_holds};
use crate::support::node::Node;
use crate::support::{deny, eventually, pattern};

#[tokio::test(flavor = "multi_thread")]
async fn a_datanode_that_is_denied_io_uring_says_so_and_uses_plain_calls() {
    let cluster = Cluster::unstarted(1, 2);
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter];
    for (node, call) in cluster.datanodes.iter().zip(calls) {
        let mut command = node.command();
        // SAFETY: `deny` neither allocates nor locks, so it may run between fork and exec.
        unsafe { command.env_remove(faults::VARIABLE).pre_exec(move || deny(call)) };
        node.start_with(command);
    }
    cluster.start_all().await;
    let (client, data) = (cluster.client().await, pattern(1, 3 << 20));
    client.write("/file", data.clone(), &CreateOptions::new().replication(2)).await.unwrap();
    assert_holds(&client, "/file", &data).await;
    for report in cluster.admin().report().await.unwrap().datanodes {
        assert_eq!(report.io_engine, "plain");
        assert!(cluster.datanode(&report.node.name).log().contains("io_uring is unavailable"));
    }
    cluster.verify().await;
}

fn descriptors(node: &Node) -> usize {
    fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap().count()
}

/// Writers that leave with a direct write under way, and readers that leave after one byte.
async fn desert(cluster: &Cluster, wave: u64) {
    let (client, node) = (cluster.client().await, &cluster.datanodes[0]);
    let options = CreateOptions::new().replication(1).parents(true);
    let write = async |number: u64| {
        let (path, data) = (format!("/{wave}/{number}"), pattern(wave << 32 | number, 600 << 10));
        let mut writer = client.create(&path, &options).await.unwrap();
        writer.write_bytes(data.clone()).await.unwrap();
        drop(writer);
        let is_closed = async || (!client.stat(&path).await.unwrap().being_written).then_some(());
        eventually("the end of the lease", is_closed).await;
        // A buffer that was used again too early would put another file's bytes here.
        let kept = client.read(&path).await.unwrap();
        assert!(data.starts_with(&kept), "{path} has wrong bytes");
        client.remove_file(&path).await.unwrap();
        usize::from(!kept.is_empty())
    };
    let kept: Vec<_> = stream::iter(0..300).map(write).buffer_unordered(24).collect().await;
    assert!(kept.iter().sum::<usize>() > 150, "too few writes reached the disk to show anything");

    let block = client.block_locations("/file", 0..1).await.unwrap()[0].block;
    let grant = cluster.secret.sign_grant(Grant { block, end: 1 << 20, ..Grant::default() });
    let ranges = vec![BlockRange { grant, offset: 0, length: 1 << 20 }; 64];
    let request = frame::request(Op::Read, &ReadRequest { ranges });
    for _ in 0..1000 {
        let mut socket = TcpStream::connect(node.port.address()).unwrap();
        socket.write_all(&request).unwrap();
        socket.read_exact(&mut [0]).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_vanish_mid_transfer_leave_no_descriptor_or_memory_behind() {
    let cluster = Cluster::unstarted(1, 1);
    let (node, data) = (&cluster.datanodes[0], pattern(1, 1 << 20));
    // A task runner or a compactor may connect after the baseline is taken, and stays connected.
    cluster.set(node, "task_slots", 0);
    cluster.set(node, "compaction_rate", 0);
    let mut command = node.command();
    // With the fault injector on, direct writes would bypass io_uring.
    command.env_remove(faults::VARIABLE);
    node.start_with(command);
    cluster.start_all().await;
    let (baseline, client) = (descriptors(node), cluster.client().await);
    client.write("/file", data.clone(), &CreateOptions::new().replication(1)).await.unwrap();

    let mut resident = Vec::new();
    for wave in 0..3 {
        desert(&cluster, wave).await;
        let is_back = async || (descriptors(node) <= baseline).then_some(());
        eventually("the descriptors to be closed", is_back).await;
        resident.push(node.resident_kib());
    }
    // The first wave fills the pool of buffers. One leaked buffer per writer would be 300 MiB.
    assert!(resident[2] < resident[0] + (32 << 10), "KiB after each wave: {resident:?}");
    assert_holds(&client, "/file", &data).await;
    cluster.verify().await;
}
