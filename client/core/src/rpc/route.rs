//! Finding the leader: which NameNode to try next, and the connection that is in use.
//!
//! A follower refuses a call without passing it on, so a caller tries the NameNodes in turn and
//! stays with the first that answers. Many calls share that connection, and when the leader fails
//! they all fail together. If each then moved on by one NameNode, they would skip the new leader.
//! So a call remembers the [`RouteAttempt`] that it used, and only the first to give that attempt
//! up has any effect.

/// The way to whichever NameNode leads, over connections of type `C`.
///
/// It does no I/O and has no lock. Its owner keeps it under a mutex, and holds that from
/// [`LeaderRoute::current`] until [`LeaderRoute::connected`], so that callers share a connection.
pub struct LeaderRoute<C> {
    connection: Option<C>,
    attempts: usize,
}

/// Tells one of a route's connections from the earlier and later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteAttempt(usize);

impl<C> Default for LeaderRoute<C> {
    fn default() -> Self {
        LeaderRoute { connection: None, attempts: 0 }
    }
}

impl<C: Clone> LeaderRoute<C> {
    /// The connection in use, if there is one and it `is_usable`.
    pub fn current(&self, is_usable: impl FnOnce(&C) -> bool) -> Option<(RouteAttempt, C)> {
        let connection = self.connection.as_ref().filter(|connection| is_usable(connection))?;
        Some((RouteAttempt(self.attempts), connection.clone()))
    }

    /// Begins an attempt, and returns the address to connect to. `addresses` must not be empty.
    pub fn next_address<'a>(&mut self, addresses: &'a [String]) -> &'a str {
        let address = &addresses[self.attempts % addresses.len()];
        (self.connection, self.attempts) = (None, self.attempts + 1);
        address
    }

    /// Makes `connection`, which leads to the last [`LeaderRoute::next_address`], the one in use.
    pub fn connected(&mut self, connection: C) -> (RouteAttempt, C) {
        (RouteAttempt(self.attempts), self.connection.insert(connection).clone())
    }

    /// Stops using the connection of `attempt`, unless another call has replaced it already.
    pub fn give_up(&mut self, attempt: RouteAttempt) {
        if attempt.0 == self.attempts {
            self.connection = None;
        }
    }

    /// How many times an address has been tried.
    pub fn attempts(&self) -> usize {
        self.attempts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_fail_together_move_on_by_one_namenode() {
        let (mut route, addresses) = (LeaderRoute::default(), ["a", "b", "c"].map(String::from));
        let first = route.next_address(&addresses);
        let (failed, _) = route.connected(first);
        route.give_up(failed);
        assert_eq!(route.current(|_| true), None);
        let second = route.next_address(&addresses);
        let in_use = route.connected(second);
        route.give_up(failed);
        assert_eq!((first, second, route.current(|_| true)), ("a", "b", Some(in_use)));
    }
}
