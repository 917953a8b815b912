//! A read lock of the state that a thread must not take twice.
//!
//! An edit that waits for the lock keeps new readers out. So a thread that holds a read guard and
//! asks for a second can wait for that edit, which waits for the first guard, and the NameNode
//! hangs for good. It is easily written, since a temporary guard lives to the end of its statement.
//! It also needs an edit to come at just that moment, which a test seldom sees. So a debug build
//! panics at the second guard, whether or not an edit waits.

use std::cell::Cell;
use std::ops::Deref;

use parking_lot::{RwLock, RwLockReadGuard};

thread_local! {
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct ReadGuard<'a, T>(RwLockReadGuard<'a, T>);

impl<'a, T> ReadGuard<'a, T> {
    #[track_caller]
    pub(super) fn of(lock: &'a RwLock<T>) -> ReadGuard<'a, T> {
        if cfg!(debug_assertions) {
            assert!(!IS_READING.replace(true), "this thread has the state locked already");
        }
        ReadGuard(lock.read())
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ReadGuard<'_, T> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            IS_READING.set(false);
        }
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "locked already")]
    fn a_second_guard_in_one_statement_panics() {
        let lock = RwLock::new(1);
        let _ = (*ReadGuard::of(&lock), *ReadGuard::of(&lock));
    }
}
