//! Channels between threads. They are the standard library's, except that a simulated thread waits
//! on one by giving way to the others.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::clock;
use crate::simulation::{simulator, wait_for};

pub struct Sender<T>(mpsc::Sender<T>, Changes);
pub struct SyncSender<T>(mpsc::SyncSender<T>, Changes);
pub struct Receiver<T>(mpsc::Receiver<T>, Changes);

/// Wakes the simulated threads that wait on a channel when a message comes or goes, and when an end
/// is dropped.
#[derive(Clone, Default)]
struct Changes(Arc<Notify>);

impl Drop for Changes {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let ((sender, receiver), changes) = (mpsc::channel(), Changes::default());
    (Sender(sender, changes.clone()), Receiver(receiver, changes))
}

/// `bound` must be at least 1.
pub fn sync_channel<T>(bound: usize) -> (SyncSender<T>, Receiver<T>) {
    let ((sender, receiver), changes) = (mpsc::sync_channel(bound), Changes::default());
    (SyncSender(sender, changes.clone()), Receiver(receiver, changes))
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Sender(self.0.clone(), self.1.clone())
    }
}

impl<T> Sender<T> {
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.0.send(message).inspect(|()| self.1.0.notify_waiters())
    }
}

impl<T> SyncSender<T> {
    pub fn send(&self, mut message: T) -> Result<(), SendError<T>> {
        if simulator().is_none() {
            return self.0.send(message);
        }
        loop {
            match self.0.try_send(message) {
                Ok(()) => break,
                Err(TrySendError::Disconnected(unsent)) => return Err(SendError(unsent)),
                Err(TrySendError::Full(unsent)) => message = unsent,
            }
            wait_for(&self.1.0, None);
        }
        self.1.0.notify_waiters();
        Ok(())
    }
}

impl<T> Receiver<T> {
    pub fn recv(&self) -> Result<T, RecvError> {
        match simulator() {
            Some(_) => self.recv_simulated(None).map_err(|_| RecvError),
            None => self.0.recv(),
        }
    }

    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        match simulator() {
            Some(_) => self.recv_simulated(Some(clock::now() + timeout)),
            None => self.0.recv_timeout(timeout),
        }
    }

    /// The messages until the last sender is dropped.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.recv().ok())
    }

    /// The messages that are waiting.
    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.try_recv().ok())
    }

    fn try_recv(&self) -> Result<T, TryRecvError> {
        self.0.try_recv().inspect(|_| self.1.0.notify_waiters())
    }

    fn recv_simulated(&self, deadline: Option<Instant>) -> Result<T, RecvTimeoutError> {
        loop {
            match self.try_recv() {
                Ok(message) => return Ok(message),
                Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
                Err(TryRecvError::Empty) if wait_for(&self.1.0, deadline) => {}
                Err(TryRecvError::Empty) => return Err(RecvTimeoutError::Timeout),
            }
        }
    }
}
