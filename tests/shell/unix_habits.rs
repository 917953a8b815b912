//! The flags and paths that a user of the GNU tools types. Where it can be, the result is compared
//! with that of the real tool on a local copy of the same tree.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{Shell, pattern};
use crate::support::local::LocalCluster;
use crate::support::mount::{Mount, require_mounts};
use crate::support::succeed;

/// A shell whose home directory exists, so that a relative path can mean the same on both sides.
fn with_home() -> Shell {
    let shell = Shell::start("1");
    shell.ok("mkdir -p .");
    shell
}

/// What the machine's own tool prints for `line`.
fn gnu(shell: &Shell, line: &str) -> String {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    succeed(command.args(words).env("LC_ALL", "C").current_dir(shell.local("")))
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn head_and_tail_print_what_gnus_do() {
    let shell = with_home();
    let long = |number: usize| format!("{number} {}\n", "x".repeat(number % 2000));
    shell.write("t/long", String::from_iter((0..10_000).map(long)));
    shell.write("t/unended", "a\n\nb\nc");
    shell.write("t/blank", "\n\n\n");
    shell.write("t/empty", "");
    shell.ok("put -r t");
    for tool in ["head", "tail"] {
        for count in [
            "-n 0",
            "-n 1",
            "-qn3",
            "-n -2",
            "-n +2",
            "-n +0",
            "-n 700",
            "-n 99999",
            "-n -0",
            "-c 5",
            "-c -3",
            "-c +3",
            "-c 1K",
            "-c 9MB",
            "-c +1G",
            "-c 2 -n 1",
        ] {
            let line = format!("{tool} {count} t/long t/unended t/blank t/empty");
            assert!(shell.ok(&line) == gnu(&shell, &line), "{line}");
        }
        let line = format!("{tool} -2 t/long");
        assert_eq!(shell.ok(&line), gnu(&shell, &line));
        assert_eq!(shell.ok(&format!("{tool} t/long")).len(), 1024);
        assert!(shell.exits(255, &format!("{tool} -n x t/long"))[1].contains("not valid for -n"));
    }
    assert!(shell.fails("tail -f t/*").contains("only one file"));
}

#[test]
fn find_and_ls_choose_and_order_as_gnus_do() {
    let shell = with_home();
    let files =
        [("a", 0, 0), (".b", 1, 90), ("c.txt", 513, 30 * 3600), ("d/e.txt", 1025, 50 * 3600)];
    for (name, length, age_seconds) in files {
        shell.write(format!("t/{name}"), pattern(length));
        let modified = SystemTime::now() - Duration::from_secs(age_seconds);
        File::open(shell.local("t").join(name)).unwrap().set_modified(modified).unwrap();
    }
    fs::create_dir(shell.local("t/d/hollow")).unwrap();
    symlink("../a", shell.local("t/d/link")).unwrap();
    shell.ok("put -Rp t");
    for tests in [
        "-type f -mmin 2",
        "-type f -mmin +1",
        "-type f -mmin -1",
        "-type d,l",
        "-type f -size 2",
        "-type f -size -1k",
        "-type f -size +1k",
        "-type f -size -514c",
        "-mtime 0",
        "-mtime 1",
        "-mtime +1",
        "-mtime -2",
        "-empty",
        "-maxdepth 0",
        "-maxdepth 1 ! -type d",
        "-mindepth 2",
        "-name a -o -type f -name *.txt",
        "-name a -o -name *.txt -print",
        "-not ( -type d -or -empty ) -a -name ?*",
    ] {
        let line = format!("find t {tests}");
        assert_eq!(sorted(&shell.ok(&line)), sorted(&gnu(&shell, &line)), "{line}");
    }
    for tests in [
        "-type x",
        "-size 1.5M",
        "-mtime +",
        "-maxdepth -1",
        "!",
        "-o -empty",
        "( -empty",
        "-empty )",
    ] {
        shell.exits(255, &format!("find t {tests}"));
    }

    for line in ["ls -1A t", "ls -1Ar t", "ls -1t t/a t/a", "ls -1d t"] {
        assert_eq!(shell.ok(line), gnu(&shell, line), "{line}");
    }
    for (unix, hadoop) in
        [("-l", "-q"), ("-la", "-q"), ("-lh", "-h"), ("-ltr", "-t -r"), ("-lS1", "-S")]
    {
        assert_eq!(shell.ok(&format!("ls {unix} t")), shell.ok(&format!("ls {hadoop} t")));
    }
    assert_eq!(shell.ok("du -sh t"), shell.ok("du -s -h t"));
}

#[test]
fn mv_replaces_only_when_forced_and_never_a_full_directory() {
    let shell = with_home();
    ["a", "b", "c", "full/f", "into/full/g"]
        .iter()
        .for_each(|name| shell.write(format!("t/{name}"), name));
    symlink("c", shell.local("t/link")).unwrap();
    shell.ok("put t /t");
    shell.ok("mv -fn /t/a /t/b");
    assert_eq!(shell.ok("cat /t/a /t/b"), "ab");
    shell.ok("mv -nf /t/a /t/b");
    assert_eq!(shell.ok("cat /t/b"), "a");
    assert!(
        shell.fails("mv -f /t/full /t/into").contains("`/t/into/full': Directory is not empty")
    );
    assert!(shell.fails("mv -f /t/full /t/c").contains("not a directory"));
    for source in ["link", "c", "full/../c"] {
        assert!(shell.fails(&format!("mv -f /t/{source} /t/c")).contains("Are the same file"));
    }
    assert_eq!(shell.ok("cat /t/c /t/full/f /t/into/full/g"), "cfull/finto/full/g");
    shell.ok("rm -rf /t /never");
    shell.exits(1, "test -e /t");
}

#[test]
fn slashes_and_dots_mean_what_they_do_in_a_shell() {
    let shell = with_home();
    ["t/f", "t/d/g"].iter().for_each(|name| shell.write(name, name));
    symlink("d", shell.local("t/link")).unwrap();
    shell.ok("put t /t");
    let tree = shell.ok("find /");

    // Only a directory has a name that ends in `/` or `/.`.
    for line in ["ls /t/f/.", "cat /t/f/.", "touch /t/f/", "appendToFile t/f /t/f/"] {
        assert!(shell.fails(line).contains("Is not a directory"), "{line}");
    }
    for line in [
        "touch /new/",
        "touchz /new/.",
        "appendToFile t/f /new/",
        "put t/f /new/",
        "cp /t/f /new/",
        "mv /t/f /new/",
        "get /t/f new/",
        "getmerge /t/f new/",
    ] {
        assert!(shell.fails(line).contains("No such file or directory"), "{line}");
    }
    assert_eq!(shell.exits(1, "test -e /t/f/"), ["", ""]);
    assert_eq!(shell.ok("rm -f /t/f/"), "");
    assert_eq!(shell.ok("ls -C /t/link/."), "/t/link/./g\n");
    assert!(shell.fails("cp -f /t/f /t/d/../f").contains("itself"));

    for path in [".", "./", "..", "/", "//", "/t/.", "/t/d/..", "/t/*/..", "/t/link/", "/t/link/."]
    {
        shell.fails(&format!("rm -rf -skipTrash {path}"));
        shell.fails(&format!("mv -f {path} /moved"));
    }
    shell.exits(255, "rm -rf ");
    assert_eq!(shell.ok("rm -rf ~"), "");
    assert_eq!(shell.ok("find /"), tree);

    for line in ["put -r t/d /a/", "cp -R /a /b/", "mv /b /c/", "get -r /c got/"] {
        shell.ok(line);
    }
    assert_eq!(fs::read(shell.local("got/g")).unwrap(), b"t/d/g");
    shell.ok("mkdir -p /x/y/../z");
    assert_eq!(shell.ok("ls -1 /x"), "y\nz\n");
}

#[test]
fn an_error_says_what_to_do_next() {
    let shell = Shell::start("1");
    shell.write("f", "text");
    shell.ok("put f /f");
    for (line, advice) in [
        ("mkdir /a/b", "; add -p"),
        ("touch /a/b", "`keelfs fs mkdir -p /a`"),
        ("appendToFile f /a/b", "`keelfs fs mkdir -p /a`"),
        ("cp /f /a/b", "`keelfs fs mkdir -p /a`"),
        ("mv /f /a/b", "`keelfs fs mkdir -p /a`"),
        ("put f /a/", "`keelfs fs mkdir -p /a/`"),
        ("getmerge /f a/b", "`mkdir -p a`"),
        ("put - /f", "; add -f"),
        ("cat x", "A relative path starts at /user/"),
        ("ls ~/x", "`~' does not lead"),
        (&*format!("put f {}", shell.local("x").display()), "`~' does not lead"),
    ] {
        let said = shell.fails(line);
        assert!(said.contains(advice), "{line}: {said}");
    }
    assert_eq!(shell.fails("ls .").lines().count(), 1);
    assert_eq!(shell.fails("put gone /"), "put: `gone': No such file or directory");
}

#[test]
fn real_usage_leaves_out_holes_and_counts_shared_bytes_once() {
    require_mounts!();
    let shell = Shell(LocalCluster::start(&["--datanodes", "2", "--set", "replication=2"]));
    shell.write("t/d/data", pattern(3 << 20));
    shell.ok("put t /t");
    shell.client().hard_link("/t/d/data", "/t/link").unwrap();
    let mount = Mount::start(&shell.0.config(), &[]);
    let sparse = File::create(mount.at("t/sparse")).unwrap();
    sparse.write_all_at(b"line\nend\n", 1 << 40).unwrap();
    sparse.sync_all().unwrap();

    let row = |path, stored: u64| json!({"path": path, "stored": stored, "stored_with_replicas": 2 * stored});
    let rows = json!([row("/t/d", 3 << 20), row("/t/link", 0), row("/t/sparse", 9)]);
    assert_eq!(shell.json("du --real /t"), rows);
    assert_eq!(shell.ok("du -sh --real /t"), "3.0 M  6.0 M  /t\n");
    // Reading a TiB from its start would not end in the time that a test has.
    assert_eq!(shell.ok("tail -n 1 /t/sparse"), "end\n");
}
