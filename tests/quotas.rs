//! Quotas and the trash, through the shell, the library and a mount.

use std::fs;
use std::io::{ErrorKind as Io, Write};

use keelfs_client::blocking::Client;
use keelfs_client::{Attributes, CreateOptions, ErrorKind, QuotaLimits};

use crate::support::hadoop::{http, status_of};
use crate::support::local::LocalCluster;
use crate::support::mount::{Mount, should_run_here};
use crate::support::{pattern, refuse, succeed, wait_for};

fn keelfs(cluster: &LocalCluster, line: &str) -> std::process::Command {
    let mut command = cluster.command();
    command.args(line.split(' '));
    command
}

#[test]
fn a_quota_stops_writers_at_its_limit_and_says_whose_it_is() {
    let cluster =
        LocalCluster::start(&["--datanodes=2", "--set=replication=2", "--set=block_size=1MiB"]);
    let (client, run) =
        (Client::connect(cluster.config()).unwrap(), |line: &str| keelfs(&cluster, line));
    succeed(&mut run("fs mkdir -p /q/inner"));
    succeed(&mut run("admin quota set /q --names 5 --space 5MiB"));
    fs::write(cluster.scratch().join("large"), pattern(1, 9 << 20)).unwrap();
    let refusal = refuse(&mut run("fs put large /q/inner"));
    assert!(refusal.contains(r#"the space quota of "/q" is 5242880 bytes"#), "{refusal}");
    assert!(client.list("/q/inner").unwrap().is_empty());

    // Bytes that the quota refused must not be added to the file later by lease recovery, as a dead
    // writer's last bytes are.
    let mut writer = client.create("/q/stream", &CreateOptions::new()).unwrap();
    let failure =
        writer.write_all(&pattern(2, 9 << 20)).map_err(Into::into).and_then(|()| writer.close());
    assert_eq!(failure.unwrap_err().kind(), ErrorKind::SpaceQuotaExceeded);
    wait_for("the lease to end", || {
        (!client.stat("/q/stream").unwrap().being_written).then_some(())
    });
    assert!(client.read("/q/stream").unwrap() == pattern(2, 2 << 20));
    let small = |path, length| {
        client.write(path, pattern(3, length), &CreateOptions::new()).map_err(|error| error.kind())
    };
    assert_eq!(
        [small("/q/a", 200_000), small("/q/b", 200_000), small("/q/c", 1)],
        [Ok(()), Ok(()), Err(ErrorKind::NameQuotaExceeded)]
    );
    assert!(refuse(&mut run("fs setrep 3 /q/stream")).contains("space quota"));

    succeed(&mut cluster.local("stop"));
    succeed(&mut cluster.local("start"));
    let words = |line| {
        Vec::from_iter(succeed(&mut run(line)).split_whitespace().map(String::from)).join(" ")
    };
    assert_eq!(words("fs count -q /q"), "5 0 5242880 248576 2 3 2497152 /q");
    succeed(&mut run("admin quota set /q --names none --space 1MiB"));
    assert_eq!(
        words("fs count -u -h /q /q/inner"),
        "none inf 1 M -3.8 M /q none inf none inf /q/inner"
    );
    assert!(words("admin quota list").ends_with("/q 5 none 4.8 MiB 1.0 MiB 0 B"));
    for (line, mention) in [
        ("/q", "--names"),
        ("/q --space 5G", "5GiB"),
        ("/q --names 0", "at least"),
        ("/q/a --names 1", "Not a directory"),
    ] {
        assert!(refuse(&mut run(&format!("admin quota set {line}"))).contains(mention), "{line}");
    }
    succeed(&mut run("admin quota clear /q"));
    succeed(&mut run("fs put large /q"));
}

#[test]
fn a_mount_gives_edquot_and_exdev() {
    if !should_run_here() {
        return;
    }
    let cluster = LocalCluster::start(&["--datanodes", "1", "--set", "replication=1"]);
    let (client, mount) =
        (Client::connect(cluster.config()).unwrap(), Mount::start(&cluster.config(), &[]));
    client.create_dir("/q", 0o755).unwrap();
    client.set_quota("/q", &QuotaLimits::new().names(Some(3)).space(Some(1000))).unwrap();
    let write = |name: &str, length| {
        let mut file = fs::File::create(mount.at(name))?;
        file.write_all(&pattern(1, length)).and_then(|()| file.sync_all())
    };
    write("q/fits", 900).and(write("outside", 1)).unwrap();
    assert_eq!(write("q/over", 200).unwrap_err().kind(), Io::QuotaExceeded);
    assert_eq!(fs::create_dir(mount.at("q/third")).unwrap_err().kind(), Io::QuotaExceeded);
    assert_eq!(
        fs::hard_link(mount.at("q/fits"), mount.at("second")).unwrap_err().kind(),
        Io::CrossesDevices
    );
    fs::remove_file(mount.at("q/fits")).unwrap();
    write("q/over", 200).unwrap();
    assert_eq!(
        (client.read("/q/over").unwrap(), client.quota("/q").unwrap().space),
        (pattern(1, 200), 200)
    );
}

#[test]
fn a_trees_totals_are_only_for_those_who_may_read_it_or_share_its_quota() {
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    let run = |line: &str| keelfs(&cluster, line);
    for line in [
        "fs mkdir -p /lab/a/open /lab/b/c/private",
        "fs chmod 700 /lab/b/c/private",
        "admin token issue ada --client-file ada.toml",
    ] {
        succeed(&mut run(line));
    }
    let address = cluster.config().namenodes()[0].clone();
    let may_see = |path: &str| {
        let shell = run(&format!("--config ada.toml fs count -u {path}")).output().unwrap();
        let web = http(&address, &format!("GET /webhdfs/v1{path}?op=GETQUOTAUSAGE&user.name=ada"));
        assert_eq!(status_of(&web), if shell.status.success() { 200 } else { 403 }, "{web}");
        shell.status.success()
    };
    assert_eq!(
        ["/", "/lab", "/lab/a", "/lab/b", "/user/ada"].map(may_see),
        [false, false, true, false, true]
    );
    succeed(&mut run("admin quota set /lab --names 100"));
    assert!(!may_see("/lab"));
    succeed(&mut run("fs chmod 777 /lab"));
    assert!(may_see("/lab") && !may_see("/lab/b"));
    assert!(refuse(&mut run("--config ada.toml fs du -s /lab")).contains("Permission denied"));
}

#[test]
fn what_is_removed_can_be_brought_back_until_it_is_expunged() {
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    let (root, run) =
        (Client::connect(cluster.config()).unwrap(), |line: &str| keelfs(&cluster, line));
    succeed(&mut run("admin token issue ada --client-file ada.toml"));
    let ada = |line: &str| run(&format!("--config ada.toml fs {line}"));
    let put = |path: &str, text: &'static str| {
        root.write(path, text, &CreateOptions::new().parents(true)).unwrap();
        for owned in
            std::path::Path::new(path).ancestors().filter(|above| above.starts_with("/data"))
        {
            root.set_attributes(owned, &Attributes::new().owner("ada")).unwrap();
        }
    };
    let trashed =
        |line: &str| succeed(&mut ada(line)).trim().rsplit(' ').next().unwrap().to_owned();

    // The same name as a file, again, and then as a directory on the way.
    let mut places = Vec::new();
    for (path, text) in [("/data/x", "first"), ("/data/x", "second"), ("/data/x/y", "third")] {
        put(path, text);
        places.push((trashed(&format!("rm {path}")), text));
    }
    assert_eq!(places[0].0, "/user/ada/.Trash/Current/data/x");
    places.iter().for_each(|(place, text)| assert_eq!(root.read(place).unwrap(), text));
    succeed(&mut ada(&format!("mv {} /data/back", places[1].0)));
    assert_eq!(
        succeed(&mut ada(&format!("rm {}", places[0].0))),
        format!("Deleted {}\n", places[0].0)
    );

    root.write("/data/x/roots/file", "", &CreateOptions::new().parents(true)).unwrap();
    assert!(refuse(&mut ada("rm -r /data/x")).contains("may not remove all that is in it"));
    assert!(refuse(&mut ada("rm /data/x")).contains("Is a directory"));
    assert!(refuse(&mut ada("rm -r /user/ada")).contains("-skipTrash"));
    root.symlink("/data", "/user/ada/.Trash/Current/link").unwrap();
    assert!(succeed(&mut ada("rm .Trash/Current/link/back")).starts_with("Moved"));
    root.write("/data/back", "x", &CreateOptions::new()).unwrap();
    succeed(&mut run("admin quota set /user/ada --space 1"));
    assert!(refuse(&mut ada("rm /data/back")).contains("-skipTrash"));
    assert_eq!(succeed(&mut ada("rm -skipTrash /data/back")), "Deleted /data/back\n");

    root.create_dir("/user/ada/.Trash/200101000000", 0o777).unwrap();
    succeed(&mut ada("expunge"));
    let left = root.list("/user/ada/.Trash").unwrap();
    assert!(left.len() == 1 && left[0].name.len() == 12 && left[0].status.entries == 3, "{left:?}");
    succeed(&mut ada("expunge -immediate"));
    assert_eq!(root.quota("/user/ada").unwrap().names, 1);
}

#[test]
fn the_leader_empties_the_trash_after_its_lifetime_and_follows_no_link() {
    let cluster = LocalCluster::start(&["--datanodes", "1", "--set", "trash_lifetime=3s"]);
    let client = Client::connect(cluster.config()).unwrap();
    for path in ["/file", "/kept/200101000000/file", "/user/bob/.Trash/notes/file"] {
        client.write(path, "x", &CreateOptions::new().parents(true)).unwrap();
    }
    client.create_dir("/user/ada", 0o755).and(client.symlink("/kept", "/user/ada/.Trash")).unwrap();
    client.symlink("/kept", "/user/bob/.Trash/200101000000").unwrap();
    let (removed, trash) = (std::time::Instant::now(), client.move_to_trash("/file").unwrap());
    let trash = trash.parent().unwrap().parent().unwrap();
    wait_for("the trash to be emptied", || client.list(trash).unwrap().is_empty().then_some(()));
    assert!(removed.elapsed().as_secs() >= 3);
    assert!(
        ["/kept/200101000000/file", "/user/bob/.Trash/notes/file"]
            .iter()
            .all(|path| client.exists(path).unwrap())
    );
}

#[test]
fn the_leader_deletes_only_what_the_owner_of_a_trash_could() {
    let settings = ["--set", "trash_lifetime=3s", "--set", "hadoop_login=none"];
    let cluster = LocalCluster::start(&[&["--datanodes", "1"], &settings[..]].concat());
    let client = Client::connect(cluster.config()).unwrap();
    cluster.ok(&["fs", "touchz", "/first"]);
    cluster.ok(&["fs", "rm", "/first"]);
    assert_eq!(client.stat("/user").unwrap().mode, 0o755);
    cluster.ok(&["admin", "token", "issue", "ada", "--group", "staff"]);
    client.create_dir("/trash", 0o700).unwrap();
    client.set_attributes("/trash", &Attributes::new().owner("ada")).unwrap();
    for (name, group) in [("200101000000", "others"), ("200101000001", "staff")] {
        let tree = format!("/trash/{name}");
        client.write(format!("{tree}/file"), "x", &CreateOptions::new().parents(true)).unwrap();
        client.set_attributes(&tree, &Attributes::new().group(group).mode(0o770)).unwrap();
    }
    client.rename("/trash", "/user/ada/.Trash").unwrap();
    let is_gone = || !client.exists("/user/ada/.Trash/200101000001").unwrap();
    wait_for("her group's tree to go", || is_gone().then_some(()));
    assert_eq!(client.read("/user/ada/.Trash/200101000000/file").unwrap(), "x");
}
