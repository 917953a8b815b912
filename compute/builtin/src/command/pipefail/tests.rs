//! Tests that run the rewritten text under real shells.

use std::process::Command;

use super::*;

const SHELLS: [&[&str]; 2] = [&["/bin/sh"], &["bash", "--posix"]];

fn with_pipefail(line: &str) -> String {
    Rewriter::default().text(line, None, false)
}

/// The status, the output, and the statuses that failed parts have noted.
fn run_in(shell: &[&str], line: &str) -> (Option<i32>, String, String) {
    let dir = tempfile::tempdir().unwrap();
    let (input, failures) = (dir.path().join("input"), dir.path().join("failures"));
    std::fs::write(&input, "input\n").unwrap();
    let mut command = Command::new(shell[0]);
    command.args(&shell[1..]).args(["-c", line]).current_dir(&dir);
    command.env(notes::VARIABLE, &failures).stdin(std::fs::File::open(input).unwrap());
    let output = command.output().unwrap();
    let failures = std::fs::read_to_string(failures).unwrap_or_default();
    let failures =
        failures.lines().map(|note| note.split(' ').next().unwrap().to_owned() + "\n").collect();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), failures)
}

/// The task's status and the output under each shell that a machine's `/bin/sh` may be.
fn run(line: &str) -> [(Option<i32>, String); 2] {
    SHELLS.map(|shell| run_in(shell, line)).map(|(status, output, notes)| {
        let noted = notes.lines().next().filter(|_| status == Some(0));
        (noted.map_or(status, |noted| noted.parse().ok()), output)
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
        ("! false | sort", 1),
        ("! false | sort; true", 0),
        ("test -n \"$( (exit 3) | sort)\" || true", 3),
        ("set -e; { false; echo on; } | sort; exit 0", 1),
        ("for x in a; do false | sort; done", 1),
        ("for x in a; do false; done | sort", 1),
        ("case a in a|b) false | sort;; esac", 1),
        ("f() { false | sort; }; f | cat", 1),
        ("x=\"$(false | sort)\"", 1),
        ("IFS=,; false |\n  sort # it's the last", 1),
        ("cat <<'E' | (cat; exit 5) | sort\nit's a | b\nE", 5),
        ("sh -c 'kill -9 $$' | sort", 137),
        ("x=`false | sort`", 1),
        (r#"x="`echo \"a\" | (cat; exit 6) | sort`""#, 6),
        (r"x=`y=\`false | sort\``", 1),
        ("sh -c 'false | sort'", 1),
        ("sh -c 'seq 100000 | sort | head -1'", 0),
        (r#"A=1 exec env B=2 timeout 60 /bin/sh -ec "(exit 3) | sort" name"#, 3),
        (r#"bash --norc -o errexit -c "sh -c '(exit 3) | sort' | cat""#, 3),
        ("echo a | xargs -I{} sh -c 'false {} | sort'", 1),
        ("exec 9>/dev/null; false | sort >&9", 1),
        ("(exit 3) | sort; rm -f scratch", 3),
        ("(exit 3) | sort && echo done", 3),
        ("(exit 3) | sort || exit 1", 3),
        ("for f in $( (exit 3) | sort); do :; done", 3),
        ("if [ \"$( (exit 3) | wc -l)\" = 0 ]; then :; fi", 3),
        ("f() { (exit 3) | sort; }; f || true; f", 3),
        ("f() { (exit 3) | sort; echo; }; if f; then :; fi", 3),
        ("(exit 3) | awk '$3>0 && $4>0 && $5>0 && $6<9 && $7<9 && $8>0'", 3),
        ("(exit 3) | grep -v kill | sort & wait", 3),
        ("(exit 3) & sed '$!d'; wait", 3),
        ("# TODO check $PIPESTATUS\n(exit 3) | sort; echo set +o pipefail", 3),
        ("(exit 141) | sort", 141),
        ("set -e; while read x; do false; [ a = b ] && echo; done | sort", 1),
        ("{ x=$(false); } | sort", 1),
        ("{ x=`false`; } | sort", 1),
        ("{ false || true; } | sort; false | sort && echo || true", 0),
    ] {
        assert_eq!(run(&with_pipefail(line)).map(|(code, _)| code), [Some(status); 2], "{line}");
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
        "exec 9>&1 8>&1; { echo a >&9; echo b >&8; } | cat",
        "(exit 3); echo $? | cat; (exit 4); echo $? & wait",
        r#"echo `echo 'a\\b' "\$HOME" | cat` "`echo \"c  d\" '\e' | cat`""#,
        r#"sh -c 'echo "$0" '\''$1'\'' | cat' a; sh -c "echo \"\$0\" 'b\c' | cat" d"#,
        "cat & wait; cat <&0 & wait; echo a | { cat & wait; }",
        "cat | cat & wait",
        "cat | cat & wait $!",
        "true && cat | cat & wait",
        "f() { cat & wait; }; echo a | (cat & wait); echo b | f; echo c | cat <input",
        "set -- a b; for x do echo $x | cat; done; for y in do done\ndo echo $y | cat; done",
        "echo a &&\n echo b & wait; ! false & wait",
        "cat <<E | cat\n\tE\na | b\nE",
    ] {
        assert_eq!(run(&with_pipefail(line)), run(line), "{line}");
        // A stage that is a plain `echo` needs no wrapper.
        let line = &line.replace("echo ", "command echo ");
        let wrapped = with_pipefail(line);
        assert!(wrapped != *line && run(line)[0].0 == Some(0), "{line}");
        assert_eq!(run(&wrapped), run(line), "{wrapped}");
    }
}

#[test]
fn the_shell_sees_the_statuses_that_it_would_and_an_answer_of_no_is_no_failure() {
    let both = [
        "grep zzz <input | sort; f=input; grep zzz <\"$f\" 2>errors | sort",
        "grep -e ' <td>' | sort; timeout 9 grep \"$(cat input)z\" input | sort",
        "while read k; do [ \"$k\" = 3 ] && echo \"$k\"; done | sort",
        "( [ -e x ] && echo x ) & wait",
        "diff /dev/null input | grep -c '^>' >/dev/null && echo changed",
        "(echo a; exit 3) | grep a && echo yes || echo no",
        "if (echo a; exit 3) | grep a; then echo yes; fi; ! (exit 3) | cat; echo $?",
        "f() { (echo a; exit 3) | grep a; }; g() { f; }; if g; then echo yes; else echo no; fi",
        "x=`(exit 3) | cat` || echo no; sh -c '(exit 3) | cat' || echo no",
        "f() { echo $?; }; (exit 3); f | cat",
        "set -e; grep z input | cat; echo $?",
    ];
    let bash = [
        "set -euo pipefail; name=$(grep z input | cut -f2) || name=UNKNOWN; echo $name",
        "set -euo pipefail; name=$(grep z input | cut -f2); echo reached",
        "set -o pipefail; yes | head -1; echo $?; bash -o pipefail -c 'grep z input | cat'; echo $?",
        "function f { (exit 3) | cat; }; function g() { f; }; g || echo no",
        "sort <(diff /dev/null input) <(cat input | grep z); [[ a = b ]] | cat",
        "set -E; trap 'echo trapped' ERR; grep z input | cat",
        "shopt -s lastpipe; cat input | read x; echo $x",
        "set -x; cat input |& cat",
        "sleep 0.2 & jobs -p | wc -l",
    ];
    let cases = both.iter().flat_map(|line| SHELLS.map(|shell| (shell, line)));
    for (shell, line) in cases.chain(bash.iter().map(|line| (&["bash"][..], line))) {
        assert_eq!(run_in(shell, &with_pipefail(line)), run_in(shell, line), "{shell:?} {line}");
    }
    for line in ["grep a <missing | sort", "grep a input >no/dir | sort"] {
        assert!(run(&with_pipefail(line)).iter().all(|(status, _)| *status != Some(0)), "{line}");
    }
}

#[test]
fn what_stays_unchecked_is_logged() {
    for (line, cause) in [
        ("a | b; echo ${PIPESTATUS[0]}", "PIPESTATUS"),
        ("a | b & trap \"kill $pid\" EXIT", "`kill`"),
        ("a | b || c", "tests its status"),
        ("eval 'a | b'", "only when it runs"),
        ("coproc a | b", "syntax"),
    ] {
        let mut rewriter = Rewriter::default();
        assert_eq!(rewriter.text(line, None, false), line);
        assert!(rewriter.skipped.concat().contains(cause), "{line}");
    }
}

#[test]
fn a_line_without_a_pipeline_or_with_bad_syntax_stays_as_it_is() {
    let deep = format!("{}a | b", "$( (".repeat(10_000));
    for line in
        ["a || b", "a |", "| a", "a | 'b", "a | \"b", "(a | b", "a | b)", "a | $(b", "a \\", &deep]
    {
        assert_eq!(with_pipefail(line), line);
    }
}

#[test]
fn bashs_own_syntax_keeps_its_meaning() {
    for line in [
        "a=1 b=2; ((c = a | b)); for ((i = 0; i < (1 | 2); i++)); do echo $c | cat; done",
        "a=(x 'y|z' # it's\n w); declare -A m=([k]=v); echo \"${a[@]}\" ${m[k]} | cat",
        r"echo $'a\'|b' | cat; cat <<< 'c|d' | cat; { echo e >&2; } |& cat; echo f &>/dev/null | cat",
        "function f { echo a | cat; }; function g() { f; }; export -f f g; bash -c g",
        "shopt -s extglob\ncase a in @(a|b)) echo x | cat ;& c) echo y ;;& *) echo z ;; esac",
        "[[ a =~ ^(a|b)$ ]] && echo yes | cat",
        "paste <(seq 2 | sort -r) <(echo a) | cat; while read -r x; do echo $x; done < <(seq 2)",
        "head -1 <(yes); cat <(echo a | grep b)",
    ] {
        let line = &line.replace("echo ", "command echo ");
        let (wrapped, plain) = (with_pipefail(line), run_in(&["bash"], line));
        assert!(wrapped != *line && plain.0 == Some(0), "{line}");
        assert_eq!(run_in(&["bash"], &wrapped), plain, "{wrapped}");
    }
}

#[test]
fn a_background_job_that_fails_is_noted_unless_the_command_sees_to_it() {
    for (line, noted) in [
        ("(exit 3) & cat", "3\n"),
        ("(exit 3) >a & true >b & wait; cat a b", "3\n"),
        ("(exit 3) | sort >a & wait", "3\n"),
        ("true && (sleep 0.1; exit 4) &", "4\n"),
        ("sh -c '(exit 3) & wait'", "3\n"),
        ("bash -c 'sort <(exit 5)'", "5\n"),
        ("grep a /dev/null & wait", ""),
        ("{ yes & } | head -1", ""),
        ("(exit 3) & wait $! || true", ""),
    ] {
        for shell in SHELLS {
            assert_eq!(run_in(shell, &with_pipefail(line)).2, noted, "{line}");
        }
    }
}

#[test]
fn text_that_the_wrapping_could_mislead_stays_as_it_is() {
    for line in [
        "a | b; echo ${PIPESTATUS[0]}",
        "set +o pipefail; a | b",
        "server | logger >/dev/null & client",
        "server | logger & kill $!",
        "sh -c \"$a | b\"",
        "echo sh -c 'a | b'",
        "xargs -I % sh -c 'a % | b'",
        "python3 -c 'a | b'",
        &with_pipefail("a | b & c"),
    ] {
        assert_eq!(with_pipefail(line), line);
    }
    let condition = "if a | b; then :; elif c | d; then :; fi; while e | f; do :; done";
    assert_eq!(with_pipefail(condition), condition);
    for (script, reads) in [
        ("exec perl -x \"$0\"\na | b", true),
        ("me=$0; a | b", true),
        ("sed 1,3d <\"${BASH_SOURCE[0]}\" | b", true),
        ("cd \"$(dirname \"$0\")\"; awk '{ print $0 }' | b", false),
    ] {
        assert_eq!(scripts::reads_itself(script), reads, "{script}");
    }
}
