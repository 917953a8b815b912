//! The commands that list and change names and attributes.

use keelfs_client::CreateOptions;
use serde_json::json;

use super::Shell;
use crate::support::local::LocalCluster;

#[test]
fn listings_and_changes_read_as_those_of_hdfs() {
    let shell = Shell(LocalCluster::start(&["--datanodes", "2", "--set", "replication=2"]));
    shell.write("d/a.txt", "hello");
    shell.write("d/B.csv", [b'x'; 1536]);
    shell.write("d/sub/c.txt", "");
    shell.ok("-put d /d");
    shell.ok("chown -R ann:staff /d");
    shell.ok("touch -t 20200102:030405 /d/*");
    shell.ok("touch -m -t 20210102:030405 /d/a.txt");

    listings(&shell);
    totals(&shell);
    globs(&shell);
    attributes(&shell);
    names(&shell);
    a_directory_of_several_pages(&shell);
}

fn listings(shell: &Shell) {
    let listing = "Found 3 items\n\
        -rw-r--r--   2 ann staff      1.5 K 2020-01-02 03:04 /d/B.csv\n\
        -rw-r--r--   2 ann staff          5 2021-01-02 03:04 /d/a.txt\n\
        drwxr-xr-x   - ann staff          0 2020-01-02 03:04 /d/sub\n";
    assert_eq!(shell.ok("-ls -h /d"), listing);
    assert_eq!(shell.ok("ls -C -t /d"), "/d/a.txt\n/d/B.csv\n/d/sub\n");
    assert_eq!(shell.ok("ls -C -S -r /d"), "/d/sub\n/d/a.txt\n/d/B.csv\n");
    assert_eq!(shell.ok("ls -C -R /"), "/d\n/d/B.csv\n/d/a.txt\n/d/sub\n/d/sub/c.txt\n");
    assert_eq!(shell.ok("ls -C -d /d"), "/d\n");
    let [out, error] = shell.exits(1, "ls -C /nope /d/a.txt");
    assert_eq!([out, error], ["/d/a.txt\n", "ls: `/nope': No such file or directory\n"]);
    assert_eq!(shell.exits(1, "ls --json /nope")[0], "[]\n");
    let file = &shell.json("ls /d")[1];
    let fields = json!([file["path"], file["length"], file["mode"], file["modified"]]);
    assert_eq!(fields, json!(["/d/a.txt", 5, "0644", "2021-01-02T03:04:05Z"]));

    assert_eq!(shell.ok("find /d -name *.txt"), "/d/a.txt\n/d/sub/c.txt\n");
    assert_eq!(shell.ok("find /d -iname b* -a -name *v -print0"), "/d/B.csv\0");
    assert_eq!(shell.ok("stat /d/a.txt"), "2021-01-02 03:04:05\n");
    let stat = shell.ok("stat %n,%F,%b,%u:%g,%a,%A,%r,%X,%% /d/a.txt");
    assert_eq!(stat, "a.txt,regular file,5,ann:staff,644,rw-r--r--,2,1577934245000,%\n");
    for (code, test) in
        [(0, "-d /d"), (1, "-f /d"), (0, "-s /d/a.txt"), (1, "-z /d/a.txt"), (1, "-e /x")]
    {
        assert_eq!(shell.exits(code, &format!("test {test}")), ["", ""]);
    }
    assert!(
        shell.ok("checksum /d/a.txt").starts_with("/d/a.txt\tMD5-of-0MD5-of-512CRC32C\t00000200")
    );
}

fn totals(shell: &Shell) {
    assert_eq!(
        shell.ok("du /d"),
        "1536  3072  /d/B.csv\n5     10    /d/a.txt\n0     0     /d/sub\n"
    );
    assert_eq!(shell.ok("du -s -h /d"), "1.5 K  3.0 K  /d\n");
    assert_eq!(
        shell.json("du -s /d"),
        json!([{"path": "/d", "length": 1541, "space_consumed": 3082}])
    );
    let count = [
        "   DIR_COUNT   FILE_COUNT       CONTENT_SIZE PATHNAME\n",
        "           2            3               1541 /d\n",
    ];
    assert_eq!(shell.ok("count -v /d"), count.concat());
    assert!(shell.ok("df -h").starts_with("Filesystem "));
    assert!(shell.json("df")[0]["capacity"].as_u64().unwrap() > 0);
}

fn globs(shell: &Shell) {
    assert_eq!(shell.ok("ls -C /d/{sub/?,[a-c]}.txt"), "/d/a.txt\n/d/sub/c.txt\n");
    assert_eq!(shell.ok("ls -C /*/*/c*"), "/d/sub/c.txt\n");
    assert_eq!(shell.ok("ls -C -d /d/*/"), "/d/sub\n");
    assert_eq!(shell.fails("cat /d/*.gz"), "cat: `/d/*.gz': No such file or directory");

    let home = keelfs_proto::paths::home(shell.client().user());
    assert_eq!(
        shell.fails("ls *"),
        format!(
            "ls: `*': No such file or directory\nls: A relative path starts at {}, which does not \
         exist; `keelfs fs mkdir -p .` makes it",
            home.display()
        )
    );
    shell.ok("mkdir -p . g[1] g1");
    shell.ok("touchz g[1]/x g1/y");
    assert_eq!(shell.ok("ls -C g[1] g[1]/* g\\[1]/? g[0-9]"), "g[1]/x\ng[1]/x\ng[1]/x\ng1/y\n");
    assert_eq!(shell.ok("rm -r -skipTrash g[1] g[1]"), "Deleted g[1]\nDeleted g1\n");
    assert!(shell.fails("rm -r .").contains("cannot be removed"));
}

fn attributes(shell: &Shell) {
    shell.client().symlink("/d/B.csv", "/d/sub/link").unwrap();
    shell.ok("chmod -R go=,u+X /d/sub");
    shell.ok("chgrp -R ops /d/sub");
    assert_eq!(
        shell.ok("stat %a:%g /d/sub /d/sub/* /d/B.csv"),
        "700:ops\n600:ops\n777:ops\n644:staff\n"
    );
    shell.ok("chmod -w /d/sub/link");
    assert_eq!(shell.ok("stat %a /d/B.csv"), "444\n");
    assert!(shell.ok("ls /d/sub/link").ends_with(" /d/sub/link -> /d/B.csv\n"));
    assert!(
        shell.exits(255, "chmod 9 /d")[1].starts_with("chmod: `9' is not a valid mode\nUsage:")
    );

    let set = "Replication 1 set: /d/a.txt\nWaiting for /d/a.txt ... done\n";
    assert_eq!(shell.ok("setrep -w 1 /d/a.txt"), set);
    assert_eq!(shell.json("setrep 1 /d").as_array().unwrap().len(), 3);
    assert!(shell.fails("setrep -w 3 /d/sub/c.txt").contains("2 live DataNodes"));
    assert_eq!(shell.ok("truncate -w 2 /d/a.txt"), "Truncated /d/a.txt to length: 2\n");
    assert!(shell.fails("truncate 3 /d/a.txt").contains("it has only 2"));
    assert_eq!(shell.ok("cat /d/a.txt"), "he");
    assert_eq!(shell.fails("touchz /d/a.txt"), "touchz: `/d/a.txt': Not a zero-length file");
    shell.ok("touch -c /never");
    shell.exits(1, "test -e /never");
}

fn names(shell: &Shell) {
    assert_eq!(shell.fails("mkdir /d /x/y /m /m/n").lines().count(), 2);
    assert_eq!(
        shell.fails("mv /d/a.txt /d/B.csv"),
        "mv: `/d/B.csv': File exists; add -f to replace it"
    );
    assert_eq!(
        shell.fails("mv /d/*.* /x"),
        "mv: `/x': No such file or directory; first run `keelfs fs mkdir -p /x`"
    );
    assert!(shell.fails("mv /m /m/n").contains("into itself"));
    shell.ok("mv /d/*.* /m/n");
    assert_eq!(shell.ok("ls -C /m/n"), "/m/n/B.csv\n/m/n/a.txt\n");
    assert_eq!(
        shell.fails("rm /m"),
        "rm: `/m': Is a directory; add -r to remove it with all that is in it"
    );
    assert_eq!(
        shell.fails("rmdir /m"),
        "rmdir: `/m': Directory is not empty; `keelfs fs rm -r` removes it with all that is in it"
    );
    shell.ok("rmdir --ignore-fail-on-non-empty /m");
    assert_eq!(shell.ok("rm -f -skipTrash /x /m/n/*"), "Deleted /m/n/B.csv\nDeleted /m/n/a.txt\n");
    shell.ok("rmdir /m/n /m");
    shell.ok("touch -- -f");
    assert_eq!(shell.ok("rm -skipTrash -- -f"), "Deleted -f\n");
}

fn a_directory_of_several_pages(shell: &Shell) {
    shell.client().write("/wide/0000", "", &CreateOptions::new().parents(true)).unwrap();
    (1..1100).for_each(|number| shell.write(format!("wide/{number:04}"), ""));
    shell.ok("put wide /");
    let listing = shell.ok("ls /wide");
    assert!(listing.starts_with("Found 1100 items\n") && listing.lines().count() == 1101);
    assert!(shell.ok("ls -C -r /wide").starts_with("/wide/1099\n"));
    assert_eq!(shell.ok("find /wide -name *99"), shell.ok("ls -C /wide/*99"));
    shell.ok("cp /wide /copy");
    assert_eq!(shell.json("count /copy")[0]["files"], 1100);
}
