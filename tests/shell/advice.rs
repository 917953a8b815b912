//! The first mistakes of a new user, each of which must be answered with the next step.

use std::os::unix::fs::symlink;

use super::Shell;
use crate::support::succeed;

#[test]
fn a_wrong_flag_or_path_is_answered_with_the_right_one() {
    let shell = Shell::start("1");
    shell.write("t/d/f", "text");
    symlink("d", shell.local("t/link")).unwrap();
    shell.ok("put t /t");
    for (code, line, advice) in [
        (255, "rm -rv /t", "Illegal option -rv; rm has no -v\n"),
        (255, "rm --skip-trash /t", "; did you mean -skipTrash?"),
        (255, "rm -skiptrash /t", "; did you mean -skipTrash?"),
        (255, "find /t -delete", "-print0 | xargs -0 -r keelfs fs rm"),
        (255, "find /t -exec rm {} ;", "-print0 | xargs -0 -r keelfs fs rm"),
        (255, "ln -s /t /u", "Unknown command; make links with `ln` in a mount"),
        (1, "cp t/d/f /f", "`keelfs fs put`"),
        (1, "get t/d/f g", "`keelfs fs put`"),
        (1, "rm /t/link/", "; drop the slash"),
        (1, "rm -rf /t/link/", "; drop the slash"),
        (1, "rm -rf -skipTrash /t/link/", "; drop the slash"),
        (1, "mv /t/d/f /t/d/f", "File exists; the source and the destination are the same file\n"),
        (1, "mv /t/d/f /t/d", "are the same file\n"),
        (1, "mv /t/link /t/d/f", "; add -f"),
    ] {
        let [_, said] = shell.exits(code, line);
        assert!(said.contains(advice), "{line}: {said}");
    }
    assert_eq!(shell.fails("cp /absent /f"), "cp: `/absent': No such file or directory");
    assert_eq!(shell.ok("cat /t/link/f"), "text");
}

#[test]
fn a_wrong_command_line_is_answered_with_the_right_one() {
    let shell = Shell::start("1");
    shell.write("plain.py", "#!/bin/sh\ncat\n");
    shell.ok("put plain.py /in");
    let said = |line: &str| {
        let output = shell.0.run(&Vec::from_iter(line.split(' ')));
        assert!(!output.status.success(), "{line}");
        String::from_utf8(output.stderr).unwrap()
    };
    for (line, advice) in [
        ("ls /", "`keelfs fs ls`"),
        ("--config x -put a", "`keelfs fs put`"),
        ("--config cluster fs ls /", "the configuration file that --config names"),
        ("--config cluster job list", "the configuration file that --config names"),
        ("job run --local --input /in --output /out --mapper plain.py", "add --file plain.py"),
    ] {
        let said = said(line);
        assert!(said.contains(advice), "{line}: {said}");
    }
    assert!(!said("job ls").contains("keelfs fs"));
    let output = shell.command("ls /").env("KEELFS_CONFIG", "cluster").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("the configuration file that KEELFS_CONFIG names"), "{said}");
}

#[test]
fn local_commands_say_how_to_start_the_cluster_that_is_meant() {
    let Shell(cluster) = Shell::start("1");
    let start = format!("keelfs local start --dir {}\n", cluster.dir().display());
    assert!(!cluster.ok(&["local", "status"]).contains(&start));
    succeed(&mut cluster.local("stop"));
    assert!(cluster.ok(&["local", "status"]).ends_with(&start));

    // The bad setting keeps the default cluster from being made.
    let output = cluster.run(&["local", "start", "--set", "no_such_key=1"]);
    let note = String::from_utf8(output.stdout).unwrap();
    assert!(note.contains(".keelfs/local; ") && note.ends_with(&start), "{note}");
}
