//! `-diff`: mirrors of snapshots that are brought up to date by their changes.

use std::fs;
use std::process::Stdio;

use keelfs_client::{Attributes, QuotaLimits};

use super::history::History;
use crate::jobs::Jobs;
use crate::support::{pattern, refuse, succeed};

impl Jobs {
    fn rename(&self, from: &str, to: &str) {
        self.client.rename(from, to).unwrap();
    }

    fn set_mode(&self, path: &str, mode: u32) {
        self.client.set_attributes(path, &Attributes::new().mode(mode)).unwrap();
    }

    /// Runs a copy that must be refused with these words, and must leave `/t` as it is.
    #[track_caller]
    fn assert_refused(&self, line: &str, words: &str) {
        let before = self.tree("/t");
        let said = refuse(&mut self.distcp(line));
        assert!(said.contains(words), "{line}: {said}");
        assert_eq!(self.tree("/t"), before, "{line}");
    }
}

#[test]
fn mirrors_in_keelfs_and_on_a_disk_follow_a_random_history() {
    let jobs = Jobs::start(1);
    let mut history = History::new(&jobs, "/s", 1);
    history.advance(30, "0");
    jobs.copy("-update -delete -p /s/.snapshot/0 /t");
    jobs.copy("--local -update -delete -pptx /s/.snapshot/0 file://$T/disk");
    for (round, changes) in (1..).zip([10, 40]) {
        history.advance(changes, &round.to_string());
        let (diff, snapshot) =
            (format!("-diff {} {round} /s", round - 1), format!("/s/.snapshot/{round}"));
        let more = ["-append", "-update -skipcrccheck -skipTrash"][round % 2];
        jobs.copy(&format!("-p {more} {diff} /t"));
        jobs.assert_same_tree("/t", &snapshot);
        jobs.assert_same_tree(&format!("/t/.snapshot/{round}"), &snapshot);
        jobs.copy(&format!("--local -pptx {more} {diff} file://$T/disk"));
        jobs.copy(&format!("--local -pptx file://$T/disk /back-{round}"));
        jobs.assert_same_tree(&format!("/back-{round}"), &snapshot);
    }
}

#[test]
fn only_changes_are_looked_at_and_renamed_trees_are_not_copied() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/a/1 /s/a/2 /s/b/3 /s/c /s/d /s/gone/4 /s/same/5 /s/same/6");
    jobs.snapshot("/s", "one");
    jobs.client.set_quota("/s/same", &QuotaLimits::new().names(Some(9))).unwrap();
    assert_eq!(jobs.copy("-update -delete --quotas /s/.snapshot/one /t").0["snapshot"], "one");
    assert_eq!(jobs.client.quota("/t/same").unwrap().names_max, Some(9));
    jobs.client.create_dir("/s/new", 0o755).unwrap();
    for (from, to) in [("a", "x"), ("b", "a"), ("x", "new/b"), ("c", "d")] {
        jobs.rename(&format!("/s/{from}"), &format!("/s/{to}"));
    }
    jobs.client.remove_all("/s/gone").unwrap();
    jobs.put("/s/new/b/2", "other");
    jobs.snapshot("/s", "two");
    jobs.plant("/s/later");

    for flags in ["--dry-run", ""] {
        assert_eq!(jobs.tree("/t"), jobs.tree("/s/.snapshot/one"));
        let report = jobs.copy(&format!("{flags} -update -diff one two /s /t"));
        assert_eq!(report.targets("renamed"), ["/t/a", "/t/d", "/t/new/b"]);
        assert_eq!(report.targets("copied"), ["/t/new/b/2"]);
        assert_eq!(report.targets("skipped"), ["/t/d"]);
        assert!(
            ["/t/d", "/t/gone"]
                .iter()
                .all(|path| report.targets("deleted").contains(&path.to_string()))
        );
        assert_eq!(report.0["totals"]["directories"], 4);
    }
    assert_eq!(jobs.tree("/t"), jobs.tree("/s/.snapshot/two"));
    assert_eq!(jobs.client.read("/user/root/.Trash/Current/t/d").unwrap(), "/s/d");
    assert_eq!(jobs.copy("-diff one two /s /t").0["totals"]["found"]["files"], 0);

    // A mirror goes by the snapshot itself, whatever that is called by now.
    for dir in ["/s", "/t"] {
        succeed(&mut jobs.keelfs(&format!("snapshot rename {dir} two last")));
    }
    jobs.snapshot("/s", "two");
    assert_eq!(jobs.copy("-diff last two /s /t").targets("copied"), ["/t/later"]);
}

#[test]
fn bad_input_and_a_target_that_is_no_mirror_are_refused() {
    let jobs = Jobs::start(1);
    for name in ["1", "2", "3"] {
        jobs.plant(&format!("/s/d/{name}"));
        jobs.snapshot("/s", name);
    }
    jobs.copy("-update -delete /s/.snapshot/1 /t");
    jobs.put_local("filters", "/s/x");
    for (line, words) in [
        ("-diff 1 9 /s /t", "has no snapshot \"9\""),
        ("-diff 1 . /s /t", "names of two snapshots"),
        ("-diff 2 1 /s /t", "name the older first"),
        ("-diff 1 2 /s /s/d /t", "one source"),
        ("-diff 1 2 '/s/d/*' /t", "one source"),
        ("-diff 1 2 /s/.snapshot/2 /t", "the directory that has the snapshots"),
        ("-diff 1 2 file://$T/ /t", "KeelFS or HDFS"),
        ("-diff 1 2 -update -delete /s /t", "excludes -delete"),
        ("-diff 1 2 -overwrite /s /t", "excludes -overwrite"),
        ("-diff 1 2 --quotas /s /t", "excludes --quotas"),
        ("-diff 1 2 /s /s", "overlap"),
        ("-diff 1 2 /s /absent", "does not exist"),
        ("-diff 2 3 /s /t", "it holds the snapshot \"1\""),
        ("-diff 1 2 -p /s /t", "without some of what -p"),
        ("-diff 1 2 -filters filters /s /t", "other -filters"),
    ] {
        jobs.assert_refused(line, words);
    }
    jobs.plant("/t/d/foreign");
    jobs.assert_refused("-diff 1 2 /s /t", "\"/t/d/foreign\" has been created");
    succeed(&mut jobs.keelfs("snapshot delete /t 1"));
    jobs.assert_refused("-diff 1 2 /s /t", "\"/t/d/foreign\" is not in the snapshot");
    jobs.client.remove_file("/t/d/foreign").unwrap();
    jobs.snapshot("/t", "2");
    jobs.assert_refused("-diff 1 2 /s /t", "has a snapshot \"2\" already");
    jobs.copy("-diff 1 3 /s /t");
    assert_eq!(jobs.listing("/t"), "d/1 d/2 d/3");
}

#[test]
fn an_ordinary_copy_becomes_a_mirror_if_it_is_equal_or_has_the_snapshot() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/a /s/d/b");
    jobs.client.create_dir("/s/empty", 0o711).unwrap();
    jobs.snapshot("/s", "1");
    jobs.plant("/s/c");
    jobs.snapshot("/s", "2");
    assert!(jobs.copy("/s/.snapshot/1 /t").0["snapshot"].is_null());
    jobs.put("/t/a", "/s/A");
    jobs.assert_refused("-diff 1 2 /s /t", "\"/t/a\" is missing or differs");
    jobs.put("/t/a", "/s/a");
    jobs.rename("/t/empty", "/empty");
    jobs.assert_refused("-diff 1 2 /s /t", "\"/t/empty\" is missing");
    jobs.rename("/empty", "/t/empty");
    jobs.copy("/s/.snapshot/1 /wide");
    jobs.set_mode("/wide/d/b", 0o666);
    jobs.copy("-diff 1 2 /s /wide");
    assert_eq!(jobs.client.stat("/wide/d/b").unwrap().mode, 0o644);
    jobs.copy("-p -diff 1 2 /s /t");
    jobs.assert_same_tree("/t", "/s/.snapshot/2");
    jobs.assert_same_tree("/t/.snapshot/1", "/s/.snapshot/1");

    jobs.copy("/s/.snapshot/1 /hadoop");
    jobs.client.create_dir("/wrong", 0o755).unwrap();
    ["/hadoop", "/wrong"].iter().for_each(|dir| jobs.snapshot(dir, "1"));
    assert_eq!(jobs.copy("-update -diff 1 2 /s /hadoop").targets("copied"), ["/hadoop/c"]);
    jobs.assert_refused("-diff 1 2 /s /wrong", "\"/wrong/a\" is missing");
}

#[test]
fn a_target_without_snapshots_loses_nothing_that_is_not_the_sources() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/d/a /s/b /s/c /t/unused");
    jobs.snapshot("/s", "1");
    jobs.client.remove_all("/s/d").unwrap();
    jobs.put("/s/b", "newer");
    jobs.plant("/s/new");
    jobs.snapshot("/s", "2");
    jobs.copy("--local -update -delete /s/.snapshot/1 file://$T/m");
    let line = "--local -diff 1 2 /s file://$T/m";
    for name in ["m/d/foreign", "m/new", "m/b"] {
        let old = fs::read(jobs.local(name));
        jobs.put_local(name, "ours");
        jobs.assert_refused(line, name);
        assert_eq!(fs::read(jobs.local(name)).unwrap(), b"ours");
        match old {
            Ok(old) => jobs.put_local(name, old),
            Err(_) => fs::remove_file(jobs.local(name)).unwrap(),
        }
    }
    // Any other copy into the target ends the trust in its record.
    jobs.copy("--local -update /t file://$T/m");
    jobs.assert_refused(line, "m/unused\" is not in the snapshot");
    fs::remove_file(jobs.local("m/unused")).unwrap();
    jobs.copy(line);

    ["/s/b", "/s/c", "/s/new"].iter().for_each(|path| jobs.client.remove_file(path).unwrap());
    jobs.snapshot("/s", "3");
    jobs.assert_refused("--local -diff 2 3 /s file://$T/m", "add --force-delete");
    jobs.copy("--local --force-delete -diff 2 3 /s file://$T/m");
    assert!(!jobs.local("m/c").exists());
}

#[test]
fn a_run_that_fails_is_finished_by_the_same_command_and_by_no_other() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/private/d/secret /s/private/d/public /s/old");
    jobs.set_mode("/s/private", 0o700);
    jobs.snapshot("/s", "1");
    jobs.copy("-update -delete -p /s/.snapshot/1 /t");
    jobs.client.remove_file("/s/private/d/secret").unwrap();
    jobs.rename("/s/private/d", "/s/d");
    jobs.client.remove_file("/s/old").unwrap();
    jobs.put("/s/large", pattern(1, 100_000));
    jobs.snapshot("/s", "2");
    jobs.snapshot("/s", "3");

    let limit = |space| jobs.client.set_quota("/t", &QuotaLimits::new().space(space)).unwrap();
    limit(Some(50_000));
    assert_eq!(jobs.attempt("-p -diff 1 2 /s /t").targets("failed"), ["/t/large"]);
    limit(None);
    assert!(!jobs.client.exists("/t/.snapshot/2").unwrap());
    assert!(jobs.attempt("-p -diff 1 3 /s /t").error().contains("up to \"2\" is unfinished"));
    jobs.plant("/t/foreign");
    assert!(jobs.attempt("-p -diff 1 2 /s /t").error().contains("/t/foreign"));
    jobs.client.remove_file("/t/foreign").unwrap();
    jobs.copy("-p -diff 1 2 /s /t");
    jobs.assert_same_tree("/t", "/s/.snapshot/2");
}

#[test]
fn a_tree_that_has_moved_is_private_until_it_has_lost_what_its_source_has() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/drafts/d/secret /s/drafts/d/public");
    jobs.snapshot("/s", "1");
    jobs.client.create_dir_all("/user/ada", 0o755).unwrap();
    jobs.client.set_attributes("/user/ada", &Attributes::new().owner("ada")).unwrap();
    let ada = format!("--config {} --local -pp", jobs.config_of("ada"));
    jobs.copy(&format!("{ada} -update -delete /s/.snapshot/1 t"));
    jobs.client.remove_file("/s/drafts/d/secret").unwrap();
    jobs.rename("/s/drafts/d", "/s/d");
    jobs.plant("/s/unreadable");
    jobs.set_mode("/s/unreadable", 0o600);
    jobs.snapshot("/s", "2");

    assert!(jobs.attempt(&format!("{ada} -diff 1 2 /s t")).error().contains("nothing was deleted"));
    assert_eq!(jobs.names("/user/ada/t/d"), ["public", "secret"]);
    assert_eq!(jobs.client.stat("/user/ada/t/d").unwrap().mode, 0o700);
    jobs.copy("-pp -diff 1 2 /s /user/ada/t");
    assert_eq!(jobs.listing("/user/ada/t"), "d/public unreadable");
    assert_eq!(jobs.client.stat("/user/ada/t/d").unwrap().mode, 0o755);
}

#[test]
fn a_run_that_is_killed_among_its_renames_is_finished_by_the_next() {
    let jobs = Jobs::start(1);
    (0..40).for_each(|number| jobs.put(&format!("/s/{number}/f"), format!("{number:02}")));
    jobs.snapshot("/s", "0");
    jobs.copy("-update -delete -p /s/.snapshot/0 /t");
    for (round, step) in (1..).zip(["gathering-", "placing-"]) {
        // One cycle of all the directories.
        jobs.rename("/s/0", "/s/40");
        (0..40)
            .for_each(|number| jobs.rename(&format!("/s/{}", number + 1), &format!("/s/{number}")));
        jobs.snapshot("/s", &round.to_string());
        let line = format!("-p -diff {} {round} /s /t", round - 1);
        let mut run = jobs.distcp(&line).stdout(Stdio::null()).spawn().unwrap();
        let has_got_there = || {
            let mut dirs = jobs.client.list("/t/.distcp-moves").unwrap_or_default().into_iter();
            dirs.any(|dir| dir.name.to_string_lossy().starts_with(step))
        };
        while !has_got_there() && run.try_wait().unwrap().is_none() {}
        run.kill().unwrap();
        run.wait().unwrap();
        assert_eq!(jobs.copy(&line).0["totals"]["copied"]["files"], 0);
        jobs.assert_same_tree("/t", &format!("/s/.snapshot/{round}"));
    }
}

#[test]
fn filters_go_by_live_paths_and_apply_to_what_is_renamed() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/tmp/done /s/a/f /s/a/x.log /s/b");
    jobs.put_local("filters", "/s/tmp\n/s/a/.*\\.log");
    jobs.snapshot("/s", "1");
    jobs.copy("-update -delete -filters filters /s/.snapshot/1 /t");
    assert_eq!(jobs.listing("/t"), "a/f b");
    for (from, to) in [("/s/tmp/done", "/s/done"), ("/s/b", "/s/tmp/b"), ("/s/a", "/s/c")] {
        jobs.rename(from, to);
    }
    jobs.snapshot("/s", "2");
    jobs.plant("/t/tmp/own");
    jobs.copy("--strict -filters filters -diff 1 2 /s /t");
    assert_eq!(jobs.listing("/t"), "c/f c/x.log done tmp/own");
}

#[test]
fn without_p_a_mirror_still_loses_the_rights_that_its_source_has_lost() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/private/moved /s/private/tree/inner /s/open/stays /s/again/old /s/early");
    jobs.copy("/s /t");
    jobs.set_mode("/s/early", 0o640);
    jobs.set_mode("/s/private", 0o700);
    jobs.snapshot("/s", "1");
    jobs.copy("-update -delete /s/.snapshot/1 /t");
    for path in ["/s/private/moved", "/s/private/tree/inner", "/s/open/stays"] {
        jobs.set_mode(path, 0o600);
    }
    jobs.rename("/s/private/moved", "/s/open/moved");
    jobs.rename("/s/private/tree", "/s/open/tree");
    jobs.client.remove_all("/s/again").unwrap();
    jobs.client.create_dir("/s/again", 0o700).unwrap();
    jobs.set_mode("/s", 0o750);
    jobs.snapshot("/s", "2");
    assert!(jobs.copy("-diff 1 2 /s /t").targets("renamed").is_empty());
    let modes = ["", "early", "open/moved", "open/tree/inner", "open/stays", "again", "open"]
        .map(|path| jobs.client.stat(format!("/t/{path}")).unwrap().mode);
    assert_eq!(modes, [0o750, 0o640, 0o600, 0o600, 0o600, 0o700, 0o755]);
}

#[test]
fn a_mirror_keeps_its_letters_of_p_and_its_read_only_directories_get_new_files() {
    let jobs = Jobs::start(1);
    jobs.plant("/s/sealed/a");
    jobs.set_mode("/s/sealed", 0o555);
    jobs.snapshot("/s", "1");
    for dir in ["/t", "/user/ada"] {
        jobs.client.create_dir_all(dir, 0o755).unwrap();
        jobs.client.set_attributes(dir, &Attributes::new().owner("ada")).unwrap();
    }
    let ada = format!("--config {} --local", jobs.config_of("ada"));
    jobs.copy(&format!("{ada} -pp -update -delete /s/.snapshot/1 /t"));
    for name in ["2", "3"] {
        jobs.plant(&format!("/s/sealed/{name}"));
        jobs.snapshot("/s", name);
    }
    jobs.assert_refused(&format!("{ada} -diff 1 2 /s /t"), "made with -pp");
    jobs.copy(&format!("{ada} -pp -diff 1 2 /s /t"));
    assert_eq!(jobs.listing("/t"), "sealed/2 sealed/a");
    assert_eq!(jobs.client.stat("/t/sealed").unwrap().mode, 0o555);

    jobs.client.remove_file("/t/sealed/a").unwrap();
    succeed(&mut jobs.keelfs("snapshot delete /t 2"));
    jobs.snapshot("/t", "2");
    jobs.assert_refused("-pp -diff 2 3 /s /t", "\"/t/sealed/a\" is missing");
}
