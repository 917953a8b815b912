//! The commands that move bytes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::{Shell, pattern};
use crate::support::succeed;

const ODD_NAMES: [&[u8]; 8] = [
    b"a b",
    b"100%25",
    b"[x]{y,z}*",
    b"two\nlines\x1b",
    b"\xff\xfe",
    b"back\\slash",
    b"-",
    "日本語".as_bytes(),
];

#[test]
fn bytes_and_trees_survive_every_way_of_copying() {
    let shell = Shell::start("1");
    for name in ODD_NAMES {
        shell.write(Path::new("tree/odd").join(OsStr::from_bytes(name)), name);
    }
    for length in [0, 1, (1 << 20) - 1, 1 << 20, (5 << 20) + 3] {
        shell.write(format!("tree/sizes/{length}"), pattern(length));
    }
    (0..150).for_each(|n| shell.write(format!("tree/many/{}/{n}", n % 7), n.to_string()));
    shell.write(format!("tree/{}", "n".repeat(255)), "the longest name");
    fs::create_dir(shell.local("tree/empty")).unwrap();
    symlink("sizes/1", shell.local("tree/link")).unwrap();
    symlink("nowhere", shell.local("tree/dangling")).unwrap();

    round_trip(&shell);
    replacing(&shell);
    preserving(&shell);
    special_files(&shell);
    streams(&shell);
    merging(&shell);
}

/// The contents of each file and the target of each link, as a digest.
fn snapshot(root: &Path) -> BTreeMap<PathBuf, (&'static str, blake3::Hash)> {
    let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
        let (entry, path) = (entry.as_ref().unwrap(), entry.as_ref().unwrap().path());
        let (kind, bytes) = match entry.file_type() {
            kind if kind.is_dir() => ("directory", Vec::new()),
            kind if kind.is_file() => ("file", fs::read(path).unwrap()),
            _ => ("link", fs::read_link(path).unwrap().into_os_string().into_vec()),
        };
        (path.strip_prefix(root).unwrap().to_owned(), (kind, blake3::hash(&bytes)))
    };
    walkdir::WalkDir::new(root).into_iter().map(describe).collect()
}

fn round_trip(shell: &Shell) {
    shell.ok("-D dfs.blocksize=2m -copyFromLocal tree /tree");
    shell.ok("cp /tree /copy");
    shell.ok("copyToLocal /copy");
    assert_eq!(snapshot(&shell.local("copy")), snapshot(&shell.local("tree")));
    assert_eq!(shell.ok("stat %o /tree/sizes/1"), "2097152\n");
    for name in ODD_NAMES {
        let path = Path::new("/tree/odd").join(OsStr::from_bytes(name));
        assert_eq!(shell.command("cat").arg(&path).output().unwrap().stdout, name);
        let listed = shell.command("ls -C").arg(&path).output().unwrap().stdout;
        assert_eq!(listed, [path.as_os_str().as_bytes(), b"\n"].concat());
    }
    assert_eq!(shell.ok("ls -C -q /tree/odd/t*"), "/tree/odd/two\\nlines\\u{1b}\n");
    assert_eq!(shell.json("ls /tree/odd/??")[0]["path_hex"], "2f747265652f6f64642ffffe");
    assert!(shell.fails("cp /tree /tree/empty").contains("into itself"));
    shell.client().symlink("/tree/many/0", "/inside").unwrap();
    assert!(shell.fails("cp /tree /inside/x").contains("into itself"));
}

fn replacing(shell: &Shell) {
    shell.write("old", "old");
    shell.write("new", "new");
    shell.ok("put old /f");
    assert_eq!(shell.fails("put new /f"), "put: `/f': File exists; add -f to replace it");
    assert_eq!(shell.fails("get /f new"), "get: `new': File exists; add -f to replace it");
    assert_eq!(
        shell.fails("put new /no/f"),
        "put: `/no/f': No such file or directory; first run `keelfs fs mkdir -p /no`"
    );
    assert_eq!(
        shell.fails("get /f no/f"),
        "get: `no/f': No such file or directory; first run `mkdir -p no`"
    );
    assert_eq!(shell.fails("put old new /f"), "put: `/f': Is not a directory");
    assert_eq!(shell.fails("put gone new /"), "put: `gone': No such file or directory");
    shell.ok("cp -f /new /f");
    shell.ok("get -f /f old");
    assert_eq!(fs::read(shell.local("old")).unwrap(), b"new");

    shell.write("tree/sizes/1", "changed");
    shell.ok("put -f tree/. /tree");
    shell.ok("get -f /tree/. copy");
    assert_eq!(snapshot(&shell.local("copy")), snapshot(&shell.local("tree")));

    // A link that one source brings must not lead another out of the destination.
    shell.ok("mkdir -p /one /two/x/way");
    shell.ok("touchz /two/x/way/file");
    shell.ok("mkdir /one/x");
    shell.client().symlink(shell.local("tree/empty"), "/one/x/way").unwrap();
    assert_eq!(shell.fails("get -t 1 /one/x /two/x copy"), "get: `copy/x/way': Is not a directory");
    assert!(!shell.local("tree/empty/file").exists());
}

fn preserving(shell: &Shell) {
    shell.write("kept/file", "kept");
    let paths = [("kept/file", 0o640), ("kept", 0o710)];
    for (path, mode) in paths {
        let file = File::open(shell.local(path)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1000)).unwrap();
        file.set_permissions(Permissions::from_mode(mode)).unwrap();
    }
    shell.ok("put -p kept /kept");
    shell.ok("chown -R ann /kept");
    shell.ok("cp -p /kept /kept2");
    assert_eq!(shell.ok("stat %u /kept2/file"), "ann\n");
    fs::remove_dir_all(shell.local("kept")).unwrap();
    shell.ok("get -p /kept2 kept");
    for (path, mode) in paths {
        let found = fs::metadata(shell.local(path)).unwrap();
        assert_eq!((found.mode() & 0o7777, found.mtime()), (mode, 1000), "{path}");
    }
}

fn special_files(shell: &Shell) {
    shell.write("mixed/file", "file");
    let pipe = shell.local("mixed/pipe");
    mknodat(CWD, &pipe, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    assert!(shell.fails("put mixed /").starts_with("put: `mixed/pipe': Is a pipe"));
    assert_eq!(shell.ok("ls -C /mixed"), "/mixed/file\n");

    let mut put = shell.command("put mixed/pipe /piped").spawn().unwrap();
    fs::write(&pipe, "piped").unwrap();
    assert!(put.wait().unwrap().success());
    let mut get = shell.command("get -f /piped mixed/pipe").spawn().unwrap();
    assert_eq!(fs::read(&pipe).unwrap(), b"piped");
    assert!(get.wait().unwrap().success() && fs::metadata(&pipe).unwrap().file_type().is_fifo());

    shell.ok("put tree/link /followed");
    assert_eq!(shell.ok("stat %F /followed /tree/link"), "regular file\nsymlink\n");
}

fn streams(shell: &Shell) {
    let data = pattern(3 << 20);
    let mut put = shell.command("put - /stream").stdin(Stdio::piped()).spawn().unwrap();
    put.stdin.take().unwrap().write_all(&data).unwrap();
    assert!(put.wait().unwrap().success());
    let output = |line| shell.command(line).output().unwrap().stdout;
    assert!(output("get /stream -") == data);
    assert_eq!(output("head /stream"), data[..1024]);
    assert_eq!(output("tail /stream"), data[data.len() - 1024..]);
    assert_eq!(shell.fails("put - /tree"), "put: `/tree': Is a directory");
    assert_eq!(shell.exits(1, "cat /new /tree /new"), ["newnew", "cat: `/tree': Is a directory\n"]);

    succeed(
        shell.command("appendToFile new - /log").stdin(File::open(shell.local("new")).unwrap()),
    );
    let mut tail = shell.command("tail -f -s 20 /log").stdout(Stdio::piped()).spawn().unwrap();
    let (mut followed, mut seen) = (tail.stdout.take().unwrap(), [0; 10]);
    followed.read_exact(&mut seen[..6]).unwrap();
    shell.ok("appendToFile mixed/file /log");
    followed.read_exact(&mut seen[6..]).unwrap();
    tail.kill().unwrap();
    tail.wait().unwrap();
    assert_eq!(&seen, b"newnewfile");
}

fn merging(shell: &Shell) {
    [("1", "a"), ("2", ""), ("3", "b"), ("sub/4", "c")]
        .iter()
        .for_each(|(name, text)| shell.write(format!("parts/{name}"), text));
    shell.ok("put parts /");
    let warning = "getmerge: `/parts/sub': Is a directory, and was left out\n";
    assert_eq!(shell.exits(0, "getmerge -nl /parts -"), ["a\n\nb\n", warning]);
    shell.ok("getmerge -nl -skip-empty-file /parts /parts/sub old");
    assert_eq!(fs::read(shell.local("old")).unwrap(), b"a\nb\nc\n");
    shell.fails("getmerge /parts/1 /gone old");
    assert_eq!(fs::read(shell.local("old")).unwrap(), b"a\nb\nc\n");
}
