//! Downloading a file through the NameNode that serves the console.
//!
//! A browser streams to its disk only what it fetches by a plain link, which can carry no header.
//! The user's token must not be in a URL. So the page first asks the API to open the file, with the
//! user's rights, and gets a random ticket that fetches this one file, once, and soon.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use keelfs_client::{Bytes, Client, Error, FileReader, Result};
use keelfs_proto::fail;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::params::{Params, escaped};

/// Each download reads ahead in the NameNode's memory, and shares its network. Tickets that wait to
/// be used count too.
const AT_ONCE_MAX: usize = 4;
/// The page follows a ticket's link as soon as it has it.
const TICKET_LIFETIME: Duration = Duration::from_secs(10);
/// A browser that takes no bytes for this long loses its download, which frees its place.
const STALL_MAX: Duration = Duration::from_secs(60);
/// The bytes go out in pieces of at most this size, so that a slow link does not look stalled.
const PIECE_BYTES_MAX: usize = 64 << 10;

pub(super) struct Downloads {
    waiting: Arc<Mutex<HashMap<String, Download>>>,
    permits: Arc<Semaphore>,
}

struct Download {
    reader: FileReader,
    /// The file's name, percent-encoded.
    name: String,
    _permit: OwnedSemaphorePermit,
}

impl Downloads {
    pub(super) fn new() -> Downloads {
        Downloads { waiting: Arc::default(), permits: Arc::new(Semaphore::new(AT_ONCE_MAX)) }
    }

    /// Opens a file, and answers with the URL that fetches it.
    pub(super) async fn prepare(&self, client: Client, params: Params<'_>) -> Result<Value> {
        let path = params.path()?;
        let mut reader = client.open(&path).await?;
        reader.refuse_changes();
        let Ok(_permit) = self.permits.clone().try_acquire_owned() else {
            fail!(
                LimitExceeded,
                "this NameNode is sending {AT_ONCE_MAX} files already; try again later, or use \
                 `keelfs fs get`"
            );
        };
        let name = escaped(path.file_name().unwrap_or_default());
        let (ticket, waiting) = (hex::encode(rand::random::<[u8; 32]>()), self.waiting.clone());
        let url = format!("/console/download/{ticket}");
        waiting.lock().insert(ticket.clone(), Download { reader, name, _permit });
        tokio::spawn(async move {
            tokio::time::sleep(TICKET_LIFETIME).await;
            waiting.lock().remove(&ticket);
        });
        Ok(json!({ "url": url }))
    }

    /// The file that a ticket stands for. It is always an attachment of no type, so that a browser
    /// never runs a user's page as the console's own.
    pub(super) fn redeem(&self, ticket: &str) -> Option<Response> {
        let download = self.waiting.lock().remove(ticket)?;
        let headers = [
            (CONTENT_TYPE, "application/octet-stream".into()),
            (CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{}", download.name)),
            // With the length, a browser knows that a download which was cut short has failed.
            (CONTENT_LENGTH, download.reader.length().to_string()),
            (CACHE_CONTROL, "no-store".into()),
        ];
        let (pieces, mut queue) = mpsc::channel(1);
        tokio::spawn(download.send(pieces));
        let pieces = stream::poll_fn(move |context| queue.poll_recv(context));
        let body = Body::from_stream(pieces.map(Ok::<_, Infallible>));
        Some((headers, body).into_response())
    }
}

impl Download {
    /// Ends with the file, or when the browser has left or stalled.
    async fn send(mut self, pieces: mpsc::Sender<Bytes>) {
        let failed =
            |error: &Error| tracing::warn!(%error, "a download from the console has failed");
        while let Ok(Some(mut bytes)) = self.reader.next_bytes().await.inspect_err(failed) {
            while !bytes.is_empty() {
                let piece = bytes.split_to(bytes.len().min(PIECE_BYTES_MAX));
                if pieces.send_timeout(piece, STALL_MAX).await.is_err() {
                    return;
                }
            }
        }
    }
}
