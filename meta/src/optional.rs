//! Reading an id from a row or a message, where 0 stands for none.

/// The id in a field of a generated message, unless the field is unset.
pub(crate) fn non_zero(field: u64) -> Option<u64> {
    (field != 0).then_some(field)
}
