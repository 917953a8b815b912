//! Clusters with TLS.

use std::fs;

use keelfs_client::blocking::Client;
use keelfs_client::{Config, CreateOptions};
use keelfs_net::data::{Op, frame};
use keelfs_proto::wire::{BlockRange, OpReply};

use crate::support::hadoop::{dial, http, status_of};
use crate::support::local::LocalCluster;
use crate::support::{pattern, refuse, succeed, wait_for};

#[test]
fn writes_repairs_shuffles_and_copies_work_through_tls_and_nothing_works_without() {
    let flags = "--tls --datanodes 4 --set block_size=4MiB --set dead_after=2s";
    let cluster = LocalCluster::start(&Vec::from_iter(flags.split(' ')));
    let (client, data) = (Client::connect(cluster.config()).unwrap(), pattern(1, 9_000_001));
    let mut writer = client.create("/large", &CreateOptions::new()).unwrap();
    std::io::Write::write_all(&mut writer, &data[..5_000_000]).unwrap();
    writer.sync().unwrap();
    cluster.kill(&client.block_locations("/large", 4_500_000..4_500_001).unwrap()[0].nodes[1].name);
    std::io::Write::write_all(&mut writer, &data[5_000_000..]).unwrap();
    writer.close().unwrap();
    wait_for("the repair", || {
        let is_dead = cluster.ok(&["admin", "report"]).contains("dead");
        (is_dead && cluster.run(&["admin", "fsck"]).status.success()).then_some(())
    });
    assert!(client.read("/large").unwrap() == data);
    for line in ["teragen 20000 /rows", "terasort /rows /sorted", "teravalidate /sorted /valid"] {
        succeed(cluster.command().arg("job").args(line.split(' ')));
    }
    let other = LocalCluster::start(&["--tls", "--datanodes", "1"]);
    let link = format!("other={}", other.dir().join("client.toml").display());
    cluster.ok(&["distcp", "--cluster", &link, "/large", "keelfs://other/copy"]);
    assert!(Client::connect(other.config()).unwrap().read("/copy").unwrap() == data);

    let (config, ca) = (cluster.config(), |cluster: &LocalCluster| cluster.dir().join("ca.pem"));
    let plain = Config::new(config.namenodes(), config.token());
    assert!(Client::connect(plain.clone()).unwrap_err().to_string().contains("takes only TLS"));
    let misled = plain.with_ca(&fs::read_to_string(ca(&other)).unwrap()).unwrap();
    assert!(Client::connect(misled).unwrap_err().to_string().contains("invalid peer certificate"));
    let nodes = cluster.nodes();
    for node in nodes.iter().filter(|node| !node["pid"].is_null()) {
        let address = node["address"].as_str().unwrap();
        let statuses = ["/health", "/metrics", "/", "/webhdfs/v1/?op=LISTSTATUS"]
            .map(|path| status_of(&http(address, &format!("GET {path}"))));
        assert_eq!(statuses, [200, 403, 403, 403]);
        if node["role"] == "datanode" {
            let reply: OpReply = frame::read_blocking(&mut dial(
                address,
                &frame::request(Op::Verify, &BlockRange::default()),
            ))
            .unwrap();
            assert!(reply.into_result().unwrap_err().to_string().contains("takes only TLS"));
        }
    }

    // A client that is not ours, from a NameNode to the DataNode that it redirects to.
    let curl = |ca| {
        let mut curl = std::process::Command::new("curl");
        let url = format!(
            "https://{}/webhdfs/v1/large?op=OPEN&delegation={}",
            config.namenodes()[0],
            config.token()
        );
        curl.args(["--silent", "--fail", "--location", "--noproxy", "*", &url, "--cacert"])
            .arg(ca)
            .output()
            .unwrap()
    };
    assert!(curl(ca(&cluster)).stdout == data && !curl(ca(&other)).status.success());
}

#[test]
fn a_node_with_another_clusters_secret_or_certificate_cannot_join() {
    let cluster = LocalCluster::start(&["--tls", "--datanodes", "1"]);
    let other = LocalCluster::start(&["--tls", "--datanodes", "1"]);
    let own = fs::read_to_string(cluster.dir().join("dn1/node.toml")).unwrap();
    let address = cluster.nodes()[1]["address"].as_str().unwrap().to_owned();
    for (foreign, cause) in [
        (&["secret"][..], "another cluster"),
        (&["ca.pem", "node."], "invalid peer certificate"),
        (&["node."], "would not trust it"),
    ] {
        let (port, folder) = (crate::support::Port::claim(), cluster.dir().join(cause));
        let swap = |text: String, name: &&str| {
            text.replace(&format!("../{name}"), &other.dir().join(name).to_string_lossy())
        };
        fs::create_dir(&folder).unwrap();
        fs::write(
            folder.join("node.toml"),
            foreign.iter().fold(own.replace(&address, &port.address()), swap),
        )
        .unwrap();
        let mut start = cluster.command();
        start.arg("datanode").arg("--config").arg(folder.join("node.toml"));
        let mut node = start.stderr(fs::File::create(folder.join("log")).unwrap()).spawn().unwrap();
        let said = std::panic::catch_unwind(|| {
            wait_for(cause, || {
                fs::read_to_string(folder.join("log")).unwrap().contains(cause).then_some(())
            })
        });
        node.kill().and_then(|()| node.wait()).unwrap();
        said.unwrap();
    }
    assert!(cluster.ok(&["admin", "report"]).contains("1 of 1 DataNode live"));
    assert!(
        refuse(LocalCluster::start(&["--datanodes", "1"]).local("start").arg("--tls"))
            .contains("--tls")
    );
}
