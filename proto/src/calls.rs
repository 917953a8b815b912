//! Telling queries from control calls, and which can be cancelled or sent to a follower.
//!
//! A query changes nothing. A control call changes something that is not a file, such as a
//! session's timer. Both travel in the wire's [`Query`], since the first release expects them
//! there, but they have different types, so code that answers a query cannot be handed a control
//! call.

use crate::wire::{Call, Query, call, query};
use crate::{Error, ErrorKind, Result, fail, level};

/// The content of a [`Query`] that is well formed.
#[allow(clippy::large_enum_variant, reason = "it is returned once and taken apart at once")]
pub enum QueryOrControl {
    Query(query::Body),
    Control(query::Control),
}

impl Query {
    /// Fails unless the message holds exactly one call that this release knows.
    pub fn into_call(self) -> Result<QueryOrControl> {
        match (self.body, self.control) {
            (Some(query), None) => Ok(QueryOrControl::Query(query)),
            (None, Some(control)) => Ok(QueryOrControl::Control(control)),
            (Some(_), Some(_)) => fail!(InvalidInput, "the request is a query and a control call"),
            (None, None) => Err(unknown_call()),
        }
    }
}

/// The refusal of a call whose kind is not in this release's schema.
pub fn unknown_call() -> Error {
    let message = "this NameNode does not know the request; it may be of an older release";
    Error::new(ErrorKind::Unsupported, message)
}

impl From<query::Body> for Query {
    fn from(body: query::Body) -> Query {
        Query { level: level::of_query(&body), body: Some(body), ..Query::default() }
    }
}

impl From<query::Control> for Query {
    fn from(control: query::Control) -> Query {
        Query { level: level::of_control(&control), control: Some(control), ..Query::default() }
    }
}

impl Call {
    /// Whether the call is a query that walks a tree. A client cancels such a call when its caller
    /// stops waiting, and the NameNode then ends the walk.
    pub fn is_cancellable(&self) -> bool {
        match &self.body {
            Some(call::Body::Query(Query { body: Some(query), control: None, .. })) => {
                walks_tree(query)
            }
            Some(call::Body::Query(_) | call::Body::Change(_) | call::Body::Cancel(_)) | None => {
                false
            }
        }
    }
}

/// Whether a query reads only names and attributes, and a bounded number of them. Every member has
/// those, so a follower can answer it.
pub fn suits_follower(query: &query::Body) -> bool {
    use query::Body::{Access, GetXattrs, List, Stat};
    matches!(query, Access(_) | GetXattrs(_) | List(_) | Stat(_))
}

fn walks_tree(query: &query::Body) -> bool {
    use query::Body as Op;
    match query {
        Op::Check(_)
        | Op::DiffSnapshots(_)
        | Op::ListSnapshots(_)
        | Op::ListUsage(_)
        | Op::Quota(_)
        | Op::Summarize(_) => true,
        Op::Access(_)
        | Op::Clocks(_)
        | Op::Defaults(_)
        | Op::GetXattrs(_)
        | Op::List(_)
        | Op::ListOpenFiles(_)
        | Op::ListQuotas(_)
        | Op::ListSnapshotRoots(_)
        | Op::ListTokens(_)
        | Op::Locate(_)
        | Op::Member(_)
        | Op::Replication(_)
        | Op::Report(_)
        | Op::Space(_)
        | Op::Stat(_)
        | Op::Stream(_)
        | Op::Suggest(_)
        | Op::TestLock(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::wire::Empty;

    #[test]
    fn a_control_call_has_the_bytes_that_it_had_in_the_first_release() {
        use query::Control::*;
        for (control, field) in [
            (RenewSession(7), &b"\x30\x07"[..]),
            (Checkpoint(Empty {}), b"\x62\x00"),
            (Command(Default::default()), b"\x82\x01\x00"),
            (FindSession("x".into()), b"\x8a\x01\x01x"),
            (Keys(Default::default()), b"\xba\x01\x00"),
            (ClaimRewrite("x".into()), b"\xc2\x01\x01x"),
            (WatchDirectories(Empty {}), b"\xda\x01\x00"),
        ] {
            let level = b"\xa0\x06\x01";
            assert_eq!(Query::from(control).encode_to_vec(), [field, level].concat());
        }
    }

    #[test]
    fn a_message_holds_exactly_one_call() {
        let refusal = |query: Query| query.into_call().err().map(|error| error.kind());
        let query = Query::from(query::Body::Space(Empty {}));
        let control = Some(query::Control::RenewSession(7));
        assert_eq!(refusal(Query { control, ..query.clone() }), Some(ErrorKind::InvalidInput));
        assert_eq!(refusal(Query::default()), Some(ErrorKind::Unsupported));
        assert_eq!(refusal(query), None);
    }

    #[test]
    fn only_a_tree_walk_can_be_cancelled() {
        let is_cancellable = |query: Query| {
            Call { body: Some(call::Body::Query(query)), ..Call::default() }.is_cancellable()
        };
        assert!(is_cancellable(query::Body::ListUsage(Default::default()).into()));
        assert!(!is_cancellable(query::Body::Stat(Default::default()).into()));
        assert!(!is_cancellable(query::Control::Checkpoint(Empty {}).into()));
    }
}
