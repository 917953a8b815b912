//! The thread that owns the io_uring. `tokio-uring` needs a runtime of its own.

#![allow(clippy::disallowed_methods, reason = "a simulated disk has no io_uring")]

use std::rc::Rc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;
use std::{fs, io, mem, thread};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_uring::buf::BoundedBuf;

use crate::buffer::Buffer;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle on the thread, which ends with the last clone. The queues need no bound, since each
/// write holds a buffer from a bounded pool.
#[derive(Clone)]
pub(crate) struct Ring(UnboundedSender<(fs::File, UnboundedReceiver<RingWrite>)>);

pub(crate) struct RingFile {
    writes: UnboundedSender<RingWrite>,
    _ring: Ring,
}

pub(crate) struct RingWrite {
    pub(crate) buffer: Buffer,
    pub(crate) length: usize,
    pub(crate) offset: u64,
    pub(crate) done: SyncSender<io::Result<()>>,
}

impl Ring {
    /// Fails where io_uring is missing or denied.
    pub(crate) fn start() -> io::Result<Ring> {
        let (files, mut adopted) = unbounded_channel();
        let (report, probed) = sync_channel(1);
        thread::Builder::new().name("io_uring".into()).spawn(move || {
            match tokio_uring::Runtime::new(&tokio_uring::builder()) {
                Err(error) => drop(report.send(Err(error))),
                Ok(runtime) => runtime.block_on(async {
                    // A seccomp filter may allow setting up a ring and deny using it, so one
                    // operation is tried.
                    drop(report.send(tokio_uring::no_op().await));
                    while let Some((file, writes)) = adopted.recv().await {
                        tokio_uring::spawn(serve(file, writes));
                    }
                }),
            }
        })?;
        probed.recv_timeout(PROBE_TIMEOUT).map_err(io::Error::other)?.map(|()| Ring(files))
    }

    pub(crate) fn adopt(&self, file: fs::File) -> RingFile {
        let (writes, queue) = unbounded_channel();
        // If the thread has ended, each write to the file reports that.
        drop(self.0.send((file, queue)));
        RingFile { writes, _ring: self.clone() }
    }
}

impl RingFile {
    pub(crate) fn write(&self, write: RingWrite) {
        drop(self.writes.send(write));
    }
}

async fn serve(file: fs::File, mut writes: UnboundedReceiver<RingWrite>) {
    let file = Rc::new(tokio_uring::fs::File::from_std(file));
    while let Some(RingWrite { mut buffer, length, offset, done }) = writes.recv().await {
        let file = file.clone();
        tokio_uring::spawn(async move {
            // The operation owns the memory until the kernel is done with it.
            let start = buffer.aligned.start;
            let bytes = mem::take(&mut buffer.memory).slice(start..start + length);
            let (result, bytes) = file.write_all_at(bytes, offset).await;
            buffer.memory = bytes.into_inner();
            drop(buffer);
            // The writer may have given up.
            drop(done.send(result));
        });
    }
}
