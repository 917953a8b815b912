//! Who makes a change, and when.

use crate::namespace::Credentials;
use crate::schema::Inode;

/// The caller and the time of a change. The time is the leader's, in nanoseconds since 1970.
pub(crate) struct EditContext<'a> {
    pub(crate) who: Credentials<'a>,
    pub(crate) time: i64,
}

impl EditContext<'_> {
    /// Notes that the caller has changed a file's bytes or length.
    pub(crate) fn touch_written(&self, file: &mut Inode) {
        file.touch_contents(self.time);
        self.who.clear_setid_bits(file);
    }
}
