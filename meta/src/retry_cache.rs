//! The retry cache, which makes a change that is sent again happen only once.
//!
//! # The problem
//!
//! A client sends `rename a b`. The leader commits the edit and dies before it replies, so the
//! client sends the change to the next leader. Applied again, the rename would fail although it had
//! worked. Worse, if someone has made a new `a` meanwhile, the second attempt would move that file
//! too.
//!
//! # How it works
//!
//! Each client has a random id of 16 bytes, and numbers its calls. The reply to each change is
//! stored under the client's id and the call's number, in the same edit that makes the change. A
//! second attempt finds the reply, and changes nothing. A call is *settled* once the client has its
//! reply or has given up on it. With each batch of calls the client sends `settled_below`, a number
//! below which all its calls are settled, and the replies to those are dropped.
//!
//! ```text
//! call  settled_below  what happens                       replies kept
//! 5     5              applied                            5
//! 6     5              applied, and the reply is lost     5, 6
//! 6     6              answered from the cache            6
//! 5     5              a delayed copy: refused            6
//! ```
//!
//! The last line is why a client's highest `settled_below` is stored. The reply to call 5 is gone,
//! so without that number the delayed copy would look like a first attempt.
//!
//! # Invariants
//!
//! - Refusals are kept like successes. Their text is thus part of the replicated state, and must
//!   not change between releases. The exception is `Unavailable`, which asks the client to try
//!   again, and so must let the next attempt through.
//! - A refusal is kept without its `operand`, the field that says which path of a rename, link,
//!   concat or clone was at fault. Members of different releases apply the same log and must store
//!   the same bytes, and an older release does not know that field.
//! - A client's rows go only by a `ForgetClients` edit, which the leader proposes once the client
//!   has been idle for longer than a call is retried. The edit spares a client that has called
//!   since.
//! - Hadoop's clients never settle a call, so their replies all stay until the client is forgotten.
//!   The leader therefore forgets them sooner: after 10 idle minutes rather than an hour.
//! - A request that is marked `unrecorded` bypasses the cache. Its caller finds out from the state
//!   whether the change has happened.
//!
//! # Why not in the leader's memory
//!
//! A retry is most likely just after the leader has died. As part of the state, the cache reaches
//! every NameNode and every checkpoint, and is exactly as durable as the change that it guards.

use bytes::Bytes;
use keelfs_proto::wire::{Failure, Outcome, outcome};
use keelfs_proto::{Error, ErrorKind};

use crate::replies::{asks_for_retry, to_outcome};
use crate::schema::{ClientRow, ForgetClients, Request};
use crate::store::{Sections, table_group};

/// The clients and replies that one `ForgetClients` edit is planned to remove.
const ROWS_PER_EDIT: usize = 4000;

/// A client's id, and the number of one of its calls.
pub(crate) type CallKey = ([u8; 16], u64);

#[allow(clippy::large_enum_variant, reason = "it is returned once and taken apart at once")]
pub(crate) enum CacheLookup {
    /// The change must not be applied, and this is its reply.
    Answered(Outcome),
    FirstAttempt(CallKey),
}

table_group! {
    /// Every reply belongs to a client that has a row.
    pub struct RetryCache {}
    tables {
        18 clients: [u8; 16] => ClientRow,
        /// The reply to each change that its client may still retry.
        19 replies: ([u8; 16], u64) => Outcome,
    }
}

impl RetryCache {
    pub(crate) fn load(sections: &mut Sections) -> RetryCache {
        RetryCache::from_sections(sections)
    }

    /// Notes that the client has called, and says whether its change is still to be applied. At
    /// most `row_budget` replies that the client has settled are dropped.
    pub(crate) fn look_up(
        &mut self,
        request: &Request,
        edit: u64,
        row_budget: usize,
    ) -> CacheLookup {
        let refuse = |message| {
            CacheLookup::Answered(to_outcome(Err(Error::new(ErrorKind::InvalidInput, message))))
        };
        let Ok(client) = request.client[..].try_into() else {
            return refuse("a client's id is 16 bytes");
        };
        let known = self.clients.get(client).unwrap_or_default().settled_below;
        let settled_below = known.max(request.settled_below);
        self.clients.insert(client, &ClientRow { settled_below, last_edit: edit });
        if settled_below > known {
            self.drop_replies(client, settled_below, row_budget);
        }
        if request.call < settled_below {
            // This is a delayed copy of a settled call. Its reply is gone, and nobody waits for it.
            return refuse("the client has given up on this call");
        }
        let call = (client, request.call);
        self.replies.get(call).map_or(CacheLookup::FirstAttempt(call), CacheLookup::Answered)
    }

    /// Keeps the reply to a first attempt, unless the reply tells the client to try again.
    pub(crate) fn record(&mut self, call: CallKey, reply: &Outcome) {
        match &reply.body {
            _ if asks_for_retry(reply) => {}
            Some(outcome::Body::Failure(failure)) if failure.operand.is_some() => {
                let stored = outcome::Body::Failure(Failure { operand: None, ..failure.clone() });
                self.replies.insert(call, &Outcome { body: Some(stored) });
            }
            _ => self.replies.insert(call, reply),
        }
    }

    /// The reply to a change that has been applied, if it is still kept.
    pub fn earlier_reply(&self, client: &[u8], call: u64) -> Option<Outcome> {
        self.replies.get((client.try_into().ok()?, call))
    }

    /// Plans a `ForgetClients` edit for some of the clients that have sent no change since edit
    /// number `edit`. With `only_unsettled`, it takes only clients that never send `settled_below`,
    /// such as Hadoop's, whose replies pile up until then.
    pub fn idle_clients(&self, edit: u64, only_unsettled: bool) -> Option<ForgetClients> {
        let is_due =
            |row: &ClientRow| row.last_edit <= edit && !(only_unsettled && row.settled_below > 0);
        let (mut clients, mut rows) = (Vec::new(), 0);
        for (client, _) in self.clients.iter().filter(|(_, row)| is_due(row)) {
            clients.push(Bytes::copy_from_slice(&client));
            rows += 1 + self.replies.keys_under(client).take(ROWS_PER_EDIT).count();
            if rows >= ROWS_PER_EDIT {
                break;
            }
        }
        (!clients.is_empty()).then_some(ForgetClients { clients, idle_since_edit: edit })
    }

    /// Removes the listed clients that are still idle, and up to `most` replies of each. A client
    /// with more replies keeps its row, and a later edit finishes the work.
    pub(crate) fn forget_clients(&mut self, forget: &ForgetClients, most: usize) {
        for client in forget.clients.iter().filter_map(|client| client[..].try_into().ok()) {
            if self.clients.get(client).is_some_and(|row| row.last_edit <= forget.idle_since_edit)
                && self.drop_replies(client, u64::MAX, most) < most
            {
                self.clients.remove(client);
            }
        }
    }

    /// Drops up to `most` of the replies to calls before `below`, and returns how many.
    fn drop_replies(&mut self, client: [u8; 16], below: u64, most: usize) -> usize {
        let settled = self.replies.keys_under(client).take_while(|call| *call < below);
        let calls = Vec::from_iter(settled.take(most));
        calls.iter().for_each(|call| _ = self.replies.remove((client, *call)));
        calls.len()
    }
}
