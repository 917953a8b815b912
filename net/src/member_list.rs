//! The member list: the NameNodes that joined the group after a process's configuration was
//! written.

use tokio::sync::watch;

use keelfs_proto::wire::AddedMembers;

/// The latest list that any NameNode has sent. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct MemberList(watch::Sender<AddedMembers>);

impl MemberList {
    /// Takes the list that a NameNode has sent, unless one from a later log entry is known.
    pub fn learn(&self, news: Option<AddedMembers>) {
        self.0.send_if_modified(|known| {
            let later = news.filter(|news| (news.term, news.index) > (known.term, known.index));
            later.map(|later| *known = later).is_some()
        });
    }

    /// The configured addresses `listed`, and then those that were learnt.
    pub fn addresses(&self, listed: &[String]) -> Vec<String> {
        let known = self.0.borrow();
        let unlisted = known.addresses.iter().filter(|address| !listed.contains(address));
        listed.iter().chain(unlisted).cloned().collect()
    }

    /// Tells of each later change.
    pub fn subscribe(&self) -> watch::Receiver<AddedMembers> {
        self.0.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_lags_takes_nothing_away() {
        let member_list = MemberList::default();
        for (addresses, term, index) in [(&["a", "d"][..], 2, 9), (&["e"], 2, 5), (&[], 1, 20)] {
            let addresses = addresses.iter().map(ToString::to_string).collect();
            member_list.learn(Some(AddedMembers { addresses, term, index }));
        }
        assert_eq!(member_list.addresses(&["a".into(), "b".into()]), ["a", "b", "d"]);
    }
}
