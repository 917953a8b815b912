//! Groups of tables, and the sections that they take in an image.
//!
//! Each table has a tag, which names its section in every image ever written. A tag is never
//! changed or used twice. The highest so far is 56, and those from 32 on have rows only from
//! feature level 2.

use std::collections::BTreeMap;

use super::key::DumpKey;
use super::tree::Tree;

/// What a dump needs in order to take the rows of a section apart.
pub struct SectionLayout {
    pub table: &'static str,
    /// The name of a message of the schema, or of a scalar type.
    pub row_type: &'static str,
    pub dump_key: DumpKey,
}

/// Declares a struct that owns a group of tables, as `tag name: Key => Row`, and other fields.
///
/// The tables are private to the declaring file, which is therefore their only writer. The rest of
/// the crate gets a read-only view of each, which `verify` needs. Unit tests alone may reach the
/// tables themselves, in order to damage them.
macro_rules! table_group {
    (
        $(#[$doc:meta])* $visibility:vis struct $group:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
        tables {
            $($(#[$table_doc:meta])* $tag:literal $name:ident: $key:ty => $row:ty $(as $form:ty)?,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Default)]
        $visibility struct $group {
            $($(#[$field_doc])* $field: $type,)*
            $(
                $(#[$table_doc])*
                #[cfg(not(test))]
                $name: $crate::store::Table<$key, $row $(, $form)?>,
                #[cfg(test)]
                pub(crate) $name: $crate::store::Table<$key, $row $(, $form)?>,
            )*
        }

        impl $group {
            $(
                #[allow(dead_code, reason = "`verify` does not read every table")]
                pub(crate) fn $name(&self) -> &$crate::store::Table<$key, $row $(, $form)?> {
                    &self.$name
                }
            )*

            pub(crate) fn sections(&self) -> Vec<(u32, &$crate::store::Tree)> {
                vec![$(($tag, &self.$name.tree)),*]
            }

            /// Builds the group from an image, taking its own sections out of `sections`.
            fn from_sections(sections: &mut $crate::store::Sections) -> $group {
                let mut group = $group::default();
                $(group.$name.tree = sections.remove(&$tag).unwrap_or_default();)*
                group
            }

            pub(crate) fn section_layout(tag: u64) -> Option<$crate::store::SectionLayout> {
                match tag {
                    $($tag => Some($crate::store::SectionLayout {
                        table: stringify!($name),
                        row_type: stringify!($row),
                        dump_key: <$key as $crate::store::Key>::dump,
                    }),)*
                    _ => None,
                }
            }
        }
    };
}

pub(crate) use table_group;

/// The sections that were read from an image, by tag.
pub type Sections = BTreeMap<u64, Tree>;
