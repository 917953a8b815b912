//! The names of the logic that needs no shipped program, and what each name says about a job.

/// The logic of a Hadoop Streaming job.
pub const STREAMING: &str = "keelfs.streaming";
/// The logic of `keelfs distcp`. Only the `keelfs` executable defines it.
pub const COPY_LOGIC: &str = "keelfs.distcp";
/// Follows the name of a built-in job's logic if the job depends on this release's formats. While a
/// cluster is upgraded, a node of the first release would ignore `--header` and the like, and give
/// a wrong answer. That node knows no name with this suffix, and so fails the job.
pub const WITH_FORMATS: &str = "+formats";

/// The logic that every program has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    Run,
    Streaming,
    WordCount,
    Grep,
    ByCount,
    Sort,
    Join,
    TeraGen,
    TeraSort,
    TeraValidate,
}

impl BuiltIn {
    /// The built-in logic with this name. `None` means that a program defines the logic, which it
    /// may do under any other name, even one that starts with `keelfs.`.
    pub fn named(logic: &str) -> Option<BuiltIn> {
        Some(match logic.strip_prefix("keelfs.")?.trim_end_matches(WITH_FORMATS) {
            "run" => BuiltIn::Run,
            "streaming" => BuiltIn::Streaming,
            "wordcount" => BuiltIn::WordCount,
            "grep" => BuiltIn::Grep,
            "by-count" => BuiltIn::ByCount,
            "sort" => BuiltIn::Sort,
            "join" => BuiltIn::Join,
            "teragen" => BuiltIn::TeraGen,
            "terasort" => BuiltIn::TeraSort,
            "teravalidate" => BuiltIn::TeraValidate,
            _ => return None,
        })
    }

    /// Whether the job's mappers and reducers are commands of the user's.
    pub fn runs_commands(self) -> bool {
        matches!(self, BuiltIn::Run | BuiltIn::Streaming)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_logic_is_not_built_in_whatever_its_name_starts_with() {
        for name in ["keelfs.x", "keelfs.runs", "keelfs.streaming2", "sort", COPY_LOGIC] {
            assert_eq!(BuiltIn::named(name), None, "{name}");
        }
        assert_eq!(BuiltIn::named(STREAMING), Some(BuiltIn::Streaming));
        assert!(BuiltIn::named("keelfs.run+formats").is_some_and(BuiltIn::runs_commands));
        assert!(!BuiltIn::named("keelfs.sort+formats").unwrap().runs_commands());
    }
}
