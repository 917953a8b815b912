//! Locks that a thread may hold while it waits for a disk or a socket. They are `parking_lot`'s,
//! except that a simulated thread waits for one by giving way to the others.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::clock;
use crate::simulation::{LOCKS_HELD, simulator, wait_for};

#[derive(Debug, Default)]
pub struct Mutex<T> {
    inner: parking_lot::Mutex<T>,
    /// Boxed, since the nodes keep some locks in enums and large tables.
    unlocked: Box<Notify>,
}

pub struct MutexGuard<'a, T> {
    inner: parking_lot::MutexGuard<'a, T>,
    /// What to notify on release, in a simulation.
    unlocked: Option<&'a Notify>,
}

#[derive(Default)]
pub struct Condvar {
    inner: parking_lot::Condvar,
    notified: Notify,
}

pub struct WaitTimeoutResult(bool);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Mutex<T> {
        Mutex { inner: parking_lot::Mutex::new(value), unlocked: Box::default() }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        match simulator() {
            Some(_) => self.lock_simulated(None).expect("the wait has no deadline"),
            None => MutexGuard { inner: self.inner.lock(), unlocked: None },
        }
    }

    pub fn try_lock_for(&self, timeout: Duration) -> Option<MutexGuard<'_, T>> {
        match simulator() {
            Some(_) => self.lock_simulated(Some(clock::now() + timeout)),
            None => Some(MutexGuard { inner: self.inner.try_lock_for(timeout)?, unlocked: None }),
        }
    }

    fn lock_simulated(&self, deadline: Option<Instant>) -> Option<MutexGuard<'_, T>> {
        // A thread that holds a lock is not preempted, since a task may want that lock, and a task
        // cannot be suspended here.
        if LOCKS_HELD.get() == 0 {
            simulator()?.preempt();
        }
        loop {
            if let Some(inner) = self.inner.try_lock() {
                LOCKS_HELD.set(LOCKS_HELD.get() + 1);
                return Some(MutexGuard { inner, unlocked: Some(&self.unlocked) });
            }
            wait_for(&self.unlocked, deadline).then_some(())?;
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        if let Some(unlocked) = self.unlocked {
            // The count is 0 already if a killed thread is being unwound from within a wait.
            LOCKS_HELD.set(LOCKS_HELD.get().saturating_sub(1));
            unlocked.notify_waiters();
        }
    }
}

impl Condvar {
    pub fn notify_all(&self) {
        self.inner.notify_all();
        self.notified.notify_waiters();
    }

    pub fn wait_until<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        WaitTimeoutResult(match simulator() {
            Some(_) if deadline <= clock::now() => true,
            Some(_) => parking_lot::MutexGuard::unlocked(&mut guard.inner, || {
                !wait_for(&self.notified, Some(deadline))
            }),
            None => self.inner.wait_until(&mut guard.inner, deadline).timed_out(),
        })
    }
}

impl WaitTimeoutResult {
    pub fn timed_out(&self) -> bool {
        self.0
    }
}
