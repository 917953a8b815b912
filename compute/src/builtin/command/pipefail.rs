//! Making a shell's pipeline fail when any of its stages does.
//!
//! A shell gives a pipeline the status of its last stage, so `crash | sort` would pass for a success
//! with part of its output. `set -o pipefail` is missing from many a `/bin/sh`, and would also fail
//! `sort | head`, where `sort` ends only because `head` has stopped reading.
//!
//! So each stage is wrapped in a subshell, which reports the stage's status and only then lets go of
//! its pipes. The order of the reports tells the two cases apart. If a stage's reader has reported
//! first, that reader stopped without waiting for the end of its input, and nothing was lost.
//!
//! `grep` exits with 1 when it finds nothing, which is usual for some of a job's splits. Before the
//! last stage, that is no failure.

use super::shell_syntax::pipelines;

/// Reads a line for each stage, with its number and status, and returns the first failure that
/// counts. Its argument is the number of stages. It is one line, so that the shell's messages keep
/// the user's line numbers.
const VERDICT: &str = r#"keelfs_verdict() (
    ended=' ' count=0 verdict=0;
    while IFS=' ' read -r stage status; do
        case $ended in *" $((stage + 1)) "*) ;; *) [ "$verdict" != 0 ] || verdict=$status ;; esac;
        ended="$ended$stage " count=$((count + 1));
    done;
    [ "$count" = "$1" ] && exit "$verdict"
); "#;

/// `line` with every pipeline wrapped. The reports go to descriptor 8, and 9 keeps the real output.
/// A line that cannot be parsed stays as it is, for the shell to explain.
pub(super) fn with_pipefail(line: &str) -> String {
    let mut insertions = Vec::new();
    for stages in pipelines(line).unwrap_or_default() {
        for (number, stage) in (1..).zip(&stages) {
            let opening = if number == 1 { "{ { " } else { "" };
            let report = format!("{opening}{{ trap 'echo {number} $? >&8' EXIT; ( ");
            let may_find_nothing = number < stages.len() && is_grep(&line[stage.clone()]);
            let pardon = if may_find_nothing { " || exit $(($? == 1 ? 0 : $?))" } else { "" };
            let closing = format!(" ) 8>&- 9>&-{pardon}; }}");
            insertions.extend([(stage.start, report), (stage.end, closing)]);
        }
        let verdict = format!("; }} 8>&1 >&9 | keelfs_verdict {}; }} 9>&1", stages.len());
        insertions.push((stages[stages.len() - 1].end, verdict));
    }
    if insertions.is_empty() {
        return line.into();
    }
    insertions.sort_by_key(|(at, _)| *at);
    let (mut wrapped, mut copied) = (VERDICT.replace('\n', ""), 0);
    for (at, text) in insertions {
        wrapped.extend([&line[copied..at], &text]);
        copied = at;
    }
    wrapped + &line[copied..]
}

/// A stage that redirects its input does not count, since the shell may give 1 for a missing file.
fn is_grep(stage: &str) -> bool {
    let mut words = stage.split_whitespace().skip_while(|word| word.contains('='));
    let program = words.next().and_then(|path| path.rsplit('/').next());
    matches!(program, Some("grep" | "egrep" | "fgrep" | "zgrep"))
        && !words.any(|word| word.starts_with('<'))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The status and the output under each shell that a machine's `/bin/sh` may be.
    fn run(line: &str) -> [(Option<i32>, String); 2] {
        [&["/bin/sh"][..], &["bash", "--posix"]].map(|shell| {
            let output =
                Command::new(shell[0]).args(&shell[1..]).args(["-c", line]).output().unwrap();
            (output.status.code(), String::from_utf8(output.stdout).unwrap())
        })
    }

    #[test]
    fn a_stage_fails_its_pipeline_unless_its_reader_had_stopped() {
        for (line, status) in [
            ("(echo a; exit 3) | sort", 3),
            ("(seq 100000; exit 3) | sort | head -1", 3),
            ("seq 100000 | sort | head -1", 0),
            ("yes | cat | head -1", 0),
            ("(trap '' PIPE; yes 2>/dev/null) | head -1", 0),
            ("no-such-program 2>/dev/null | sort", 127),
            ("true | (exit 4)", 4),
            ("echo a | grep b | sort", 0),
            ("set -e; echo a | LC_ALL=C /bin/grep '<b>' | sort", 0),
            ("grep b /no/such/file 2>/dev/null | sort", 2),
            ("echo a | grep b", 1),
            ("cd / && false | sort", 1),
            ("false | sort || true", 0),
            ("! false | sort", 0),
            ("set -e; { false; echo on; } | sort; exit 0", 1),
            ("for x in a; do false | sort; done", 1),
            ("for x in a; do false; done | sort", 1),
            ("case a in a|b) false | sort;; esac", 1),
            ("f() { false | sort; }; f | cat", 1),
            ("x=\"$(false | sort)\"", 1),
            ("IFS=,; false |\n  sort # it's the last", 1),
            ("cat <<'E' | (cat; exit 5) | sort\nit's a | b\nE", 5),
            ("sh -c 'kill -9 $$' | sort", 137),
        ] {
            assert_eq!(
                run(&with_pipefail(line)).map(|(code, _)| code),
                [Some(status); 2],
                "{line}"
            );
        }
    }

    #[test]
    fn a_pipeline_that_succeeds_gives_what_the_shell_would() {
        for line in [
            r#"echo 'a|b' "c|d'" e\|f `echo g | cat` $((1|(2))) ${x:-h|i} "${x:-"j|"}" é\é | cat"#,
            "echo a 2>&1 >|/dev/stdout | tr a b >&1; echo c|cat&wait",
            "seq 3 | while read -r n; do if echo $n | grep -q 2; then echo two; else echo $n | cat; fi; done",
            "set -- a b; echo $2 $# | { cat; echo done fi; } | (cat) | cat",
            "echo $(echo $(echo a | cat) | cat) \\\n | cat",
            "case x in\n (y|z) ;;\n x) echo a | cat\nesac | cat",
            "cat <<-E | cat\n\t| a\n\tE\necho b | cat",
            "exec 3>&1; echo a >&3 | cat",
        ] {
            let wrapped = with_pipefail(line);
            assert!(wrapped != line && run(line)[0].0 == Some(0), "{line}");
            assert_eq!(run(&wrapped), run(line), "{wrapped}");
        }
    }

    #[test]
    fn a_line_without_a_pipeline_or_with_bad_syntax_stays_as_it_is() {
        let deep = format!("{}a | b", "$( (".repeat(10_000));
        for line in [
            "a || b", "a |", "| a", "a | 'b", "a | \"b", "(a | b", "a | b)", "a | $(b", "a \\",
            &deep,
        ] {
            assert_eq!(with_pipefail(line), line);
        }
    }
}
