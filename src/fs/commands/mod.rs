//! The commands. Each is a constant beside the function that carries it out.

mod acls;
mod attributes;
mod contents;
mod copy;
mod find;
mod head_tail;
mod inspect;
mod ls;
mod names;
mod read;
mod setrep;
mod trash;
mod usage;
mod xattrs;

use super::syntax::Command;

/// In the order in which help lists them.
pub(super) const ALL: &[&Command] = &[
    &ls::LS,
    &find::FIND,
    &inspect::STAT,
    &inspect::TEST,
    &inspect::CHECKSUM,
    &usage::DU,
    &usage::COUNT,
    &usage::DF,
    &copy::PUT,
    &Command { name: "copyFromLocal", about: "The same as put", ..copy::PUT },
    &copy::MOVE_FROM_LOCAL,
    &copy::GET,
    &Command { name: "copyToLocal", about: "The same as get", ..copy::GET },
    &copy::CP,
    &read::CAT,
    &read::TEXT,
    &head_tail::HEAD,
    &head_tail::TAIL,
    &read::GETMERGE,
    &contents::APPEND,
    &contents::CONCAT,
    &contents::TRUNCATE,
    &contents::TOUCH,
    &contents::TOUCHZ,
    &names::MKDIR,
    &names::MV,
    &trash::RM,
    &names::RMDIR,
    &trash::EXPUNGE,
    &attributes::CHMOD,
    &attributes::CHOWN,
    &attributes::CHGRP,
    &acls::GETFACL,
    &acls::SETFACL,
    &xattrs::GETFATTR,
    &xattrs::SETFATTR,
    &setrep::SETREP,
];

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::ALL;
    use crate::fs::syntax::{ParsedArgs, Request, parse};

    /// The line as it was understood: the command, its flags, a bar and its operands.
    fn read(line: &str) -> String {
        match parse(ALL, line.split(' ').map(OsString::from).collect()) {
            Ok(Request::Run(ParsedArgs { command, flags, operands, .. })) => {
                let flags = flags.iter().map(|(flag, value)| format!("{flag}{}", value.display()));
                let (flags, operands) = (flags.collect::<String>(), operands.join(" ".as_ref()));
                format!("{} {flags}|{}", command.name, operands.display())
            }
            Ok(Request::Help(text)) => text,
            Err((_, failure)) => failure.to_string(),
        }
    }

    #[test]
    fn flags_are_whole_words_anywhere_before_two_dashes() {
        assert_eq!(read("-rm -r a -skipTrash -- -f"), "rm -r-skipTrash|a -f");
        assert_eq!(read("put -t 3 - a"), "put -t3|- a");
        assert_eq!(read("cp -pax -p a b"), "cp -pax-p|a b");
        assert_eq!(read("chmod -R -w a"), "chmod -R|-w a");
        assert_eq!(read("-D a=1 -Db=2 -put a"), "put -Da=1-Db=2|a");
    }

    #[test]
    fn letters_can_be_clustered_and_a_value_ends_the_cluster() {
        assert_eq!(read("rm -rf a"), "rm -r-f|a");
        assert_eq!(read("tail -fn5 -n +2 -c -3 -7 a"), "tail -f-n5-n+2-c-3-n7|a");
        assert_eq!(read("cp -prf -rpt -pt -ft 2 a b"), "cp -p-r-f-r-pt-pt-f-t2|a b");
        assert_eq!(read("getmerge -nl a b"), "getmerge -nl|a b");
        assert_eq!(read("chmod -rwx a"), "chmod |-rwx a");
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        assert_eq!(read("rm -rz a"), "Illegal option -rz; rm has no -z");
        assert_eq!(read("rm -skiptrash a"), "Illegal option -skiptrash; did you mean -skipTrash?");
        assert_eq!(read("rm -5 a"), "Illegal option -5");
        assert_eq!(read("-Da=1 ls"), "Illegal option -Da=1");
        assert_eq!(read("-D"), "No command");
        assert_eq!(read("-frob"), "-frob: Unknown command");
        assert_eq!(read("find a -name"), "-name needs a value");
        assert_eq!(read("mv a"), "Not enough arguments: expected 2 but got 1");
        assert_eq!(read("test a b"), "Too many arguments: expected 1 but got 2");
        assert_eq!(read("rm -r "), "An argument is empty");
    }

    #[test]
    fn help_has_two_spellings() {
        assert_eq!(read("help -mkdir"), read("mkdir --help"));
        assert!(read("help mkdir").contains("Usage: keelfs fs mkdir [-p] PATH..."));
    }
}
