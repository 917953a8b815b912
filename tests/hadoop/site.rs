//! The site files that `keelfs admin hadoop-config` writes for Hadoop's clients.

use std::fs;

use crate::support::cluster::Cluster;
use crate::support::{refuse, succeed};

#[tokio::test(flavor = "multi_thread")]
async fn the_files_name_every_namenode_and_replace_nobodys_settings() {
    let cluster = Cluster::start(3, 0).await;
    let dir = cluster.home.path().join("new folder/conf");
    let write = |flags: &str| {
        let mut command = cluster.keelfs(format!("admin hadoop-config {flags}").trim());
        command.arg(&dir);
        command
    };
    let read = |name: &str| fs::read_to_string(dir.join(name)).unwrap();
    for _ in 0..2 {
        assert!(succeed(&mut write("")).contains("hdfs://keelfs/"));
    }
    assert!(cluster.addresses().iter().all(|address| read("hdfs-site.xml").contains(address)));
    assert!(!read("hdfs-site.xml").contains("best-effort"), "Hadoop's own guard must stay on");

    fs::write(dir.join("hdfs-site.xml"), "mine").unwrap();
    fs::remove_file(dir.join("core-site.xml")).unwrap();
    assert!(refuse(&mut write("--nameservice old")).contains("--force"));
    assert!(read("hdfs-site.xml") == "mine" && !dir.join("core-site.xml").exists());
    assert!(refuse(&mut write("--nameservice a<b --force")).contains("letters"));
    succeed(&mut write("--nameservice old --force"));
    assert!(read("core-site.xml").contains("<value>hdfs://old</value>"));
}
