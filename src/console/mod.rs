//! The web console: a static page, and the JSON API that it calls. The API is private to the page.
//!
//! Each request is answered through an ordinary client that acts as the user of the request's
//! token. So the rules of who may see what stay in the core, and any NameNode can serve the
//! console. There is one exception: the findings on the cluster's health that concern every user,
//! and the space that all snapshots hold, are fetched with the cluster's own rights, as they are
//! for the metrics.

mod activity;
mod assets;
mod downloads;
mod files;
mod jobs;
mod missing_files;
mod params;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use activity::History;
use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use downloads::Downloads;
use keelfs_client::{Admin, Client, Config, Error, ErrorKind, Result, Verdict};
use keelfs_job_protocol::jobs::Jobs;
use keelfs_namenode::NameNodeHandle;
use keelfs_net::grpc;
use keelfs_net::token::Secret;
use keelfs_net::transport::Peer;
use keelfs_proto::fail;
use keelfs_proto::wire::Claims;
use missing_files::MissingFiles;
use params::Params;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::admin::{report_json, verdict};

/// Long enough for an election. After that an operator should hear that there is no leader.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(3);
/// The deadline of a whole request, which may take many calls. The page's own is a little longer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// To serve one page of a job's attempts or logs, all of them are loaded into memory. This limit on
/// such requests bounds that memory.
const JOBS_AT_ONCE_MAX: usize = 2;
/// A download outlasts an election or a slow DataNode, since it cannot be resumed.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);

struct Console {
    node: NameNodeHandle,
    cluster: Config,
    secret: Secret,
    history: Arc<Mutex<History>>,
    missing_files: MissingFiles,
    job_permits: Semaphore,
    downloads: Downloads,
}

/// The page at `/`, and all that it needs under `/console/`.
pub(crate) fn routes(node: NameNodeHandle, cluster: Config, secret: Secret) -> Router {
    let console = Console {
        cluster: cluster.with_timeout(CLUSTER_TIMEOUT),
        secret,
        history: activity::watch(node.clone()),
        node,
        missing_files: MissingFiles::default(),
        job_permits: Semaphore::new(JOBS_AT_ONCE_MAX),
        downloads: Downloads::new(),
    };
    let api = Router::new()
        .route("/console/api/{subject}", get(serve))
        .route("/console/download/{ticket}", get(download));
    api.with_state(Arc::new(console)).merge(assets::routes())
}

async fn serve(
    State(console): State<Arc<Console>>,
    Extension(peer): Extension<Peer>,
    Path(subject): Path<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let answer = async {
        let claims = grpc::authenticate(&console.secret, peer, "console", &headers)?;
        match console.answer(&claims, &subject, Params(uri.query().unwrap_or_default())).await {
            Err(error) => Err(verdict::explain_outage(&console.acting_as(&claims), error).await),
            answer => answer,
        }
    };
    let late = |_| Err(Error::new(ErrorKind::Unavailable, "no answer in time"));
    let (status, body) = match timeout(ANSWER_TIMEOUT, answer).await.unwrap_or_else(late) {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (status_of(&error), json!({ "error": error.to_string() })),
    };
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
    let mut response = (status, headers, body.to_string()).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

async fn download(State(console): State<Arc<Console>>, Path(ticket): Path<String>) -> Response {
    let refusal = (StatusCode::NOT_FOUND, "This link works only once. Click Download again.\n");
    console.downloads.redeem(&ticket).unwrap_or_else(|| refusal.into_response())
}

impl Console {
    async fn answer(&self, claims: &Claims, subject: &str, params: Params<'_>) -> Result<Value> {
        let config = self.acting_as(claims);
        match subject {
            // This makes no call to the cluster, so a user can log in and see that the cluster is
            // down. The page also polls it every second, to notice when this NameNode stops
            // answering.
            "session" => Ok(json!({
                "user": claims.user,
                "admin": claims.admin,
                "version": env!("CARGO_PKG_VERSION"),
                "other_namenodes": self.node.other_namenodes(),
            })),
            "report" => {
                let report = Admin::new(config.clone())?.report().await?;
                let mut shown = report_json(&report);
                shown["missing_files"] = self.missing_files.get(report.missing_blocks, config);
                Ok(shown)
            }
            "activity" => {
                claims.require_admin()?;
                Ok(self.history.lock().to_json(Instant::now()))
            }
            "space" => {
                let space = Client::connect(config).await?.space().await?;
                let keelfs_client::Space { capacity, used, available, .. } = space;
                let report = Admin::new(self.acting_as(&Claims::of_cluster()))?.report().await?;
                Ok(json!({
                    "capacity": capacity,
                    "used": used,
                    "available": available,
                    "snapshots": report.snapshots,
                    "snapshot_space": report.snapshot_space,
                    "health": verdict::json(&Verdict::of(&report).for_users()),
                }))
            }
            "file" => files::show(&self.node, Client::connect(config).await?, params).await,
            "snapshot-sizes" => snapshots::sizes(Client::connect(config).await?, params).await,
            "snapshots-above" => {
                snapshots::roots_above(Client::connect(config).await?, params).await
            }
            "diff" => snapshots::diff(Client::connect(config).await?, params).await,
            "download" => {
                let client = Client::connect(config.with_timeout(DOWNLOAD_TIMEOUT)).await?;
                self.downloads.prepare(client, params).await
            }
            "jobs" => jobs::list(Jobs::new(config), params).await,
            "job" => self.with_job_permit(jobs::show(Jobs::new(config), params)).await,
            "logs" => self.with_job_permit(jobs::logs(Jobs::new(config), params)).await,
            _ => fail!(NotFound, "the console has nothing named {subject:?}"),
        }
    }

    /// The configuration of a client that acts as `claims` and tries the leader first. Each request
    /// has a new client, so with a fixed order every request could spend all of `CLUSTER_TIMEOUT`
    /// on the same frozen follower.
    fn acting_as(&self, claims: &Claims) -> Config {
        let config = keelfs_client_core::config::acting_as(&self.cluster, &self.secret, claims);
        match self.node.namenodes_leader_first() {
            members if members.is_empty() => config,
            members => keelfs_client_core::config::with_namenodes(config, members),
        }
    }

    async fn with_job_permit<T>(&self, work: impl Future<Output = T>) -> T {
        let _permit = self.job_permits.acquire().await.expect("the semaphore is never closed");
        work.await
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorKind::NotFound | ErrorKind::NotADirectory => StatusCode::NOT_FOUND,
        ErrorKind::InvalidInput
        | ErrorKind::IsADirectory
        | ErrorKind::NameTooLong
        | ErrorKind::TooManySymlinks => StatusCode::BAD_REQUEST,
        ErrorKind::LimitExceeded => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
