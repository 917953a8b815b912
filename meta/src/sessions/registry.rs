//! Which sessions exist, whose they are, and the names under which Hadoop writers find theirs.

use bytes::Bytes;
use keelfs_proto::{Result, SessionId, fail};

use crate::schema::Meta;
use crate::store::{Sections, table_group};

table_group! {
    /// A session is alive, or ending, or gone. Only a live session has a name.
    pub struct Sessions {
        last_id: u64,
    }
    tables {
        /// The user of each live session.
        11 sessions: SessionId => String,
        /// Sessions by a digest of their user and name.
        26 named_sessions: [u8; 16] => u64,
        /// The digest of each named session.
        27 session_names: SessionId => Bytes,
        /// Sessions that have ended, and that hold more than one edit could release.
        33 ending_sessions: SessionId => (),
    }
}

impl Sessions {
    pub(crate) fn load(header: &Meta, sections: &mut Sections) -> Sessions {
        Sessions { last_id: header.last_session, ..Sessions::from_sections(sections) }
    }

    pub fn count(&self) -> u64 {
        self.sessions.len()
    }

    /// The live sessions.
    pub fn ids(&self) -> impl Iterator<Item = SessionId> {
        self.sessions.keys()
    }

    pub fn is_named(&self, session: SessionId) -> bool {
        self.session_names.contains(session)
    }

    pub fn any_are_named(&self) -> bool {
        self.session_names.len() > 0
    }

    pub fn find_named(&self, user: &str, name: &[u8]) -> Option<SessionId> {
        self.named_sessions.get(name_digest(user, name)).map(SessionId)
    }

    /// Checks that a session is alive and belongs to `user`.
    pub fn require_own(&self, user: &str, id: SessionId) -> Result<SessionId> {
        match self.user_of(id) {
            Some(owner) if owner == user => Ok(id),
            Some(_) => fail!(PermissionDenied, "Permission denied: session {id} is another user's"),
            None => fail!(SessionExpired, "the session has ended, and its files were closed"),
        }
    }

    pub fn user_of(&self, session: SessionId) -> Option<String> {
        self.sessions.get(session)
    }

    pub(crate) fn newest_ending(&self) -> Option<SessionId> {
        self.ending_sessions.last_key()
    }

    pub(crate) fn any_are_ending(&self) -> bool {
        self.ending_sessions.len() > 0
    }

    pub(crate) fn last_id(&self) -> SessionId {
        SessionId(self.last_id)
    }

    pub(crate) fn skip_ids(&mut self, count: u64) {
        self.last_id += count;
    }

    pub(crate) fn open(&mut self, user: &str) -> SessionId {
        self.last_id += 1;
        self.sessions.insert(self.last_id(), &user.to_owned());
        self.last_id()
    }

    /// The user's session of this name, which is opened if there is none.
    pub(crate) fn open_named(&mut self, user: &str, name: &[u8]) -> SessionId {
        let digest = name_digest(user, name);
        self.named_sessions.get(digest).map(SessionId).unwrap_or_else(|| {
            let id = self.open(user);
            self.named_sessions.insert(digest, &id.0);
            self.session_names.insert(id, &Bytes::copy_from_slice(&digest));
            id
        })
    }

    /// Takes a session out of the live ones. The caller releases what the session holds, and then
    /// calls [`Sessions::set_ending`].
    pub(crate) fn end(&mut self, session: SessionId) {
        if let Some(digest) = self.session_names.get(session) {
            self.named_sessions.remove(digest[..].try_into().expect("a digest has 16 bytes"));
            self.session_names.remove(session);
        }
        self.sessions.remove(session);
    }

    /// Notes whether a session that has ended may still hold something.
    pub(crate) fn set_ending(&mut self, session: SessionId, is_ending: bool) {
        match is_ending {
            true => self.ending_sessions.insert(session, &()),
            false => _ = self.ending_sessions.remove(session),
        }
    }
}

/// The key of a named session. A NUL separates the user from the name, and a user's name holds no
/// NUL, so no two pairs hash the same input.
fn name_digest(user: &str, name: &[u8]) -> [u8; 16] {
    let digest = blake3::hash(&[user.as_bytes(), name].join(&0));
    *digest.as_bytes().first_chunk().expect("a digest has 32 bytes")
}
