//! Between `openraft`'s types and our own messages, which are what is stored and sent.

use std::collections::BTreeMap;
use std::io;

use openraft::type_config::alias::EntryOf;
use openraft::vote::leader_id_std::CommittedLeaderId;
use openraft::{BasicNode, EntryPayload, Membership};

use super::errors::{damaged, too_new};
use super::types::Types;
use super::types::{Command, LeaderId};
use crate::schema;
use crate::schema::log_entry::Payload;

pub(super) type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub(super) type Vote = openraft::Vote<LeaderId>;
pub(super) type Entry = EntryOf<Types>;

impl From<LogId> for schema::LogId {
    fn from(id: LogId) -> Self {
        schema::LogId { term: id.leader_id.term, index: id.index }
    }
}

impl From<schema::LogId> for LogId {
    fn from(id: schema::LogId) -> Self {
        LogId::new(CommittedLeaderId::new(id.term), id.index)
    }
}

impl From<Vote> for schema::Vote {
    fn from(vote: Vote) -> Self {
        schema::Vote {
            term: vote.leader_id.term,
            node: vote.leader_id.voted_for,
            committed: vote.committed,
        }
    }
}

impl From<schema::Vote> for Vote {
    fn from(vote: schema::Vote) -> Self {
        Vote { committed: vote.committed, ..Vote::new(vote.term, vote.node) }
    }
}

impl From<&Membership<u64, BasicNode>> for schema::Membership {
    fn from(membership: &Membership<u64, BasicNode>) -> Self {
        let voters = membership.get_joint_config().iter();
        let member =
            |(id, node): (&u64, &BasicNode)| schema::Member { id: *id, address: node.addr.clone() };
        schema::Membership {
            voters: voters
                .map(|ids| schema::Voters { ids: ids.iter().copied().collect() })
                .collect(),
            members: membership.nodes().map(member).collect(),
        }
    }
}

pub(super) fn membership(stored: schema::Membership) -> io::Result<Membership<u64, BasicNode>> {
    if stored.voters.is_empty() {
        return Ok(Membership::default());
    }
    let voters = stored.voters.into_iter().map(|voters| voters.ids.into_iter().collect()).collect();
    let nodes =
        stored.members.into_iter().map(|member| (member.id, BasicNode::new(member.address)));
    Membership::new(voters, nodes.collect::<BTreeMap<_, _>>())
        .map_err(|error| damaged(error.to_string()))
}

impl From<Entry> for schema::LogEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Some(Payload::Blank(true)),
            EntryPayload::Normal(Command(edits)) => Some(match <[_; 1]>::try_from(edits) {
                Ok([edit]) => Payload::Edit(edit),
                Err(edits) => Payload::Edits(schema::Edits { edits }),
            }),
            EntryPayload::Membership(membership) => Some(Payload::Membership((&membership).into())),
        };
        schema::LogEntry { id: Some(entry.log_id.into()), payload }
    }
}

pub(super) fn entry(stored: schema::LogEntry) -> io::Result<Entry> {
    let payload = match stored.payload {
        None => return Err(too_new("a log entry")),
        Some(Payload::Blank(_)) => EntryPayload::Blank,
        Some(Payload::Edit(edit)) => EntryPayload::Normal(Command(vec![edit])),
        Some(Payload::Edits(shared)) => EntryPayload::Normal(Command(shared.edits)),
        Some(Payload::Membership(stored)) => EntryPayload::Membership(membership(stored)?),
    };
    Ok(Entry { log_id: stored.id.unwrap_or_default().into(), payload })
}

impl schema::LogEntry {
    pub(super) fn index(&self) -> u64 {
        self.id.map_or(0, |id| id.index)
    }
}
