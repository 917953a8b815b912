//! The namespaces of extended attributes (xattrs), and who may use each.
//!
//! An attribute's name is a namespace, a dot and the rest, as in `user.origin`.
//!
//! | Namespace | Who may get and set | Hadoop's number |
//! | --- | --- | --- |
//! | `user.` | Anyone whom the inode's permissions allow | 0 |
//! | `trusted.` | Administrators | 1 |
//! | `security.` | Administrators | 2 |
//! | `system.` | Not stored | 3 |
//! | `raw.` | Not stored | 4 |
//!
//! Linux passes ACLs as two attributes in `system.`, which [`crate::acl::linux`] translates.
//!
//! NameNodes call [`check_name`] while they apply an edit, and its errors are stored in the retry
//! cache. Changing its rules or its messages therefore takes a new feature level.

use crate::limits::NAME_BYTES_MAX;
use crate::{Result, fail};

/// What to tell a caller whose attribute is in no namespace that KeelFS stores.
pub const NAME_RULE: &str = "an attribute is named user.NAME, trusted.NAME or security.NAME";

/// A namespace that KeelFS stores. The discriminants are Hadoop's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XattrNamespace {
    User = 0,
    Trusted = 1,
    Security = 2,
}

impl XattrNamespace {
    const ALL: [XattrNamespace; 3] = [Self::User, Self::Trusted, Self::Security];

    /// The namespace of a full name such as `user.origin`.
    pub fn of(full_name: &[u8]) -> Option<XattrNamespace> {
        Self::ALL.into_iter().find(|namespace| {
            let rest = full_name.strip_prefix(namespace.word().as_bytes());
            rest.is_some_and(|rest| rest.starts_with(b"."))
        })
    }

    /// Splits `user.origin` into its namespace and `origin`, which is how Hadoop sends a name.
    pub fn split(full_name: &str) -> Option<(XattrNamespace, &str)> {
        Some((Self::of(full_name.as_bytes())?, full_name.split_once('.')?.1))
    }

    /// Like [`XattrNamespace::split`], but also accepts `USER.origin`, as Hadoop's tools do.
    pub fn split_ignoring_case(full_name: &str) -> Option<(XattrNamespace, &str)> {
        let (word, rest) = full_name.split_once('.')?;
        Some((Self::ALL.into_iter().find(|known| known.word().eq_ignore_ascii_case(word))?, rest))
    }

    /// The full name of the attribute `rest` in this namespace.
    pub fn join(self, rest: &str) -> String {
        format!("{}.{rest}", self.word())
    }

    /// The namespace that has this number in Hadoop's protocol, if KeelFS stores it.
    pub fn from_hadoop_number(number: u32) -> Option<XattrNamespace> {
        Self::ALL.into_iter().find(|namespace| namespace.hadoop_number() == number)
    }

    /// The namespace's number in Hadoop's protocol.
    pub fn hadoop_number(self) -> u32 {
        self as u32
    }

    /// Whether only administrators may get, set or list its attributes.
    pub fn is_admin_only(self) -> bool {
        self != XattrNamespace::User
    }

    fn word(self) -> &'static str {
        match self {
            XattrNamespace::User => "user",
            XattrNamespace::Trusted => "trusted",
            XattrNamespace::Security => "security",
        }
    }
}

/// Whether `full_name` is in `user.`, the one namespace that needs no administrator.
pub fn is_user_name(full_name: &[u8]) -> bool {
    XattrNamespace::of(full_name) == Some(XattrNamespace::User)
}

/// Fails unless `full_name` is well formed, and in a namespace that the caller may use. The
/// permissions of the inode are a separate check.
pub fn check_name(full_name: &[u8], is_admin: bool) -> Result<()> {
    if full_name.len() > NAME_BYTES_MAX {
        fail!(NameTooLong, "an attribute's name is limited to {NAME_BYTES_MAX} bytes");
    }
    let is_well_formed = |namespace: &XattrNamespace| {
        full_name.len() > namespace.word().len() + 1 && !full_name.contains(&0)
    };
    let Some(namespace) = XattrNamespace::of(full_name).filter(is_well_formed) else {
        fail!(InvalidInput, "{NAME_RULE}");
    };
    if namespace.is_admin_only() && !is_admin {
        fail!(PermissionDenied, "Permission denied: the attribute is for administrators");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind::{InvalidInput, NameTooLong, PermissionDenied};

    #[test]
    fn users_have_one_namespace_and_administrators_three() {
        let refusals = |name: &str| {
            [false, true].map(|admin| check_name(name.as_bytes(), admin).err().map(|e| e.kind()))
        };
        assert_eq!(refusals("user.a"), [None, None]);
        for name in ["trusted.a", "security.a"] {
            assert_eq!(refusals(name), [Some(PermissionDenied), None]);
        }
        for name in ["", "user", "user.", "trusted.", "users.a", "USER.a", "user.\0", "raw.a"] {
            assert_eq!(refusals(name), [Some(InvalidInput); 2], "{name:?}");
        }
        assert_eq!(refusals(&"x".repeat(256)), [Some(NameTooLong); 2]);
        assert!(is_user_name(b"user.a") && !is_user_name(b"system.posix_acl_access"));
    }

    #[test]
    fn a_name_survives_hadoops_form() {
        for (full_name, number) in [("user.a.b", 0), ("trusted.a", 1), ("security.", 2)] {
            let (namespace, rest) = XattrNamespace::split(full_name).unwrap();
            assert_eq!(namespace.hadoop_number(), number);
            assert_eq!(XattrNamespace::from_hadoop_number(number).unwrap().join(rest), full_name);
        }
        assert_eq!([3, 4].map(XattrNamespace::from_hadoop_number), [None; 2]);
        assert_eq!(XattrNamespace::split("USER.A"), None);
        let lenient = XattrNamespace::split_ignoring_case("USER.A");
        assert_eq!(lenient, Some((XattrNamespace::User, "A")));
    }
}
