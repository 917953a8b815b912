//! Lists of users and groups, written as in Hadoop: `ada,bob staff,ops`, or `*` for everybody.

use std::fmt;

use keelfs_proto::wire::Claims;

/// A list of users and groups. The default list is empty.
#[derive(Clone, Debug, Default)]
pub struct Acl {
    users: Vec<String>,
    groups: Vec<String>,
}

impl Acl {
    /// Parses a list. The first space that is not beside a comma separates the users from the
    /// groups.
    pub fn new(text: &str) -> Acl {
        let is_divide = |(at, _): &(usize, &str)| {
            !text[..*at].trim_end().ends_with(',') && !text[*at..].trim_start().starts_with(',')
        };
        let divide = text.match_indices(char::is_whitespace).find(is_divide);
        let (users, groups) = text.split_at(divide.map_or(text.len(), |(at, _)| at));
        let names = |list: &str| {
            let names = list.split(|c: char| c == ',' || c.is_whitespace());
            names.filter(|name| !name.is_empty()).map(String::from).collect()
        };
        Acl { users: names(users), groups: names(groups) }
    }

    /// Whether the list names the user or one of the user's groups.
    pub fn has(&self, who: &Claims) -> bool {
        self.users.iter().any(|user| user == "*" || *user == who.user)
            || self.groups.iter().any(|group| group == "*" || who.groups.contains(group))
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(format!("{} {}", self.users.join(","), self.groups.join(",")).trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_come_before_the_space_and_groups_after_it() {
        let ada = Claims { user: "ada".into(), groups: vec!["ops".into()], ..Claims::default() };
        for (texts, expected) in [
            (
                &["*", " *", "ada", "bob,ada ", "bob, ada", "bob ,ada x", " ops", "bob\tx, ops"][..],
                true,
            ),
            (&["", " ", "ops", "bob, ops", " ada", "bob ada", "Ada"], false),
        ] {
            for text in texts {
                let acl = Acl::new(text);
                assert_eq!(
                    [acl.has(&ada), Acl::new(&acl.to_string()).has(&ada)],
                    [expected; 2],
                    "{text:?}"
                );
            }
        }
    }
}
