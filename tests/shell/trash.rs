//! A wildcard never makes `rm` or `mv` take the trash.

use super::Shell;

/// A shell whose home holds `a` and `d/b`, and whose trash holds `/old`.
fn with_trash() -> Shell {
    let shell = Shell::start("1");
    for line in ["mkdir -p d", "touchz a d/b /old", "rm /old"] {
        shell.ok(line);
    }
    shell
}

#[test]
fn rm_takes_the_trash_only_by_name() {
    let shell = with_trash();
    // This name sorts before `.Trash`, so the file is in the trash when the trash's turn comes.
    shell.ok("touchz .A");
    let [moved, said] = shell.exits(0, "rm -rf *");
    assert_eq!((moved.lines().count(), &*said), (3, ""), "{moved}");
    let trash = shell.ok("find .Trash");
    assert!(["/old\n", "/.A\n", "/a\n", "/d/b\n"].iter().all(|end| trash.contains(end)), "{trash}");

    for glob in ["*", ".*", "*/", "*/*", ".Tras?", "[.]Trash/Current", "/user/*/*", "../*/*/*"] {
        for flags in ["-r", "-r -skipTrash"] {
            let said = shell.fails(&format!("rm {flags} {glob}"));
            assert!(said.contains("Matches only the trash; "), "{glob}: {said}");
        }
    }
    assert!(shell.exits(0, "rm -rf *")[1].contains("Matches only the trash"));
    assert_eq!(shell.exits(0, "rm -rf */absent"), ["", ""]);
    shell.ok("mkdir -p e/f");
    assert_eq!(shell.ok("rm -r -skipTrash */*"), "Deleted e/f\n");
    assert_eq!(shell.ok("find .Trash"), trash);
    assert_eq!(shell.ok("ls -C -d .*"), ".Trash\n");

    for named in [".Trash/Current/*", ".Trash", "/user/*/.Trash", "{.Trash,absent}"] {
        shell.ok("mkdir -p .Trash/Current/x");
        assert!(shell.ok(&format!("rm -r {named}")).starts_with("Deleted "), "{named}");
        shell.exits(1, "test -e .Trash/Current/x");
    }
}

#[test]
fn mv_takes_the_trash_only_by_name() {
    let shell = with_trash();
    shell.ok("mkdir /to");
    shell.ok("mv * /to");
    assert!(shell.fails("mv */* /to").contains("Matches only the trash"));
    shell.ok("mv .Trash/*/o* /to");
    assert_eq!(shell.ok("ls -1 /to"), "a\nd\nold\n");
}
