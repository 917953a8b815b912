//! Makes a retried change happen once, by keeping its reply for as long as it may be retried.

use bytes::Bytes;
use keelfs_proto::wire::{Code, Outcome};
use keelfs_proto::{Error, ErrorKind, Result};

use super::{State, outcome};
use crate::stored::{ClientRow, ForgetClients, Request};

/// Clients and replies.
const ROWS_PER_EDIT: usize = 4000;

impl State {
    pub(super) fn once(
        &mut self,
        request: &Request,
        change: impl FnOnce(&mut State) -> Result<outcome::Body>,
    ) -> Outcome {
        if request.unrecorded {
            return outcome(change(self));
        }
        let refuse = |message| outcome(Err(Error::new(ErrorKind::InvalidInput, message)));
        let Ok(client) = request.client[..].try_into() else {
            return refuse("a client's id is 16 bytes");
        };
        let known = self.clients.get(client).unwrap_or_default().settled_below;
        let settled_below = known.max(request.settled_below);
        self.clients.insert(client, &ClientRow { settled_below, last_edit: self.meta.edits });
        if settled_below > known {
            self.drop_replies(client, settled_below, self.row_budget());
        }
        if request.call < settled_below {
            // A copy that was delayed on its way. Its reply is gone, and nobody waits for it.
            return refuse("the client has given up on this call");
        }
        self.replies.get((client, request.call)).unwrap_or_else(|| {
            let reply = outcome(change(self));
            if !asks_for_retry(&reply) {
                self.replies.insert((client, request.call), &reply);
            }
            reply
        })
    }

    /// The reply to a change that has been applied, if it is still kept.
    pub(crate) fn earlier_reply(&self, client: &[u8], call: u64) -> Option<Outcome> {
        self.replies.get((client.try_into().ok()?, call))
    }

    /// The edit that forgets some of the clients that have made none since edit number `edit`. With
    /// `only_unsettled`, just those that never say what they have settled, and so keep every reply.
    pub(crate) fn idle_clients(&self, edit: u64, only_unsettled: bool) -> Option<ForgetClients> {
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

    /// A client with more replies than one edit can drop stays, and is found idle again.
    pub(super) fn forget_clients(&mut self, forget: &ForgetClients) {
        let most = self.row_budget();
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

/// Whether a change was refused only for now. Such a refusal is not kept, so the retry is applied.
pub(crate) fn asks_for_retry(reply: &Outcome) -> bool {
    matches!(&reply.body, Some(outcome::Body::Failure(failure)) if failure.code() == Code::Unavailable)
}
