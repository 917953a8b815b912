//! The web console: a page, and the JSON that it asks for. That is private to the page.
//!
//! Each answer comes from an ordinary client that acts as the bearer of the request's token. So the
//! rules of who may see what stay in the core, and any NameNode can serve the console. The one
//! exception is the part of the cluster's health that concerns every user, as in the metrics.

mod activity;
mod assets;
mod files;
mod jobs;
mod missing_files;
mod params;

use std::sync::Arc;
use std::time::Duration;

use activity::History;
use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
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
/// For an answer that takes many calls. The page waits a little longer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// A page of a job's attempts or logs is cut from all of them, which are in memory meanwhile.
const JOBS_AT_ONCE_MAX: usize = 2;

struct Console {
    node: NameNodeHandle,
    cluster: Config,
    secret: Secret,
    history: Arc<Mutex<History>>,
    missing_files: MissingFiles,
    job_permits: Semaphore,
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
    };
    let api = Router::new().route("/console/api/{subject}", get(serve));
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

impl Console {
    async fn answer(&self, claims: &Claims, subject: &str, params: Params<'_>) -> Result<Value> {
        let config = self.acting_as(claims);
        match subject {
            // It asks nothing of the cluster, so that one can log in to see that it is down. The page
            // also asks for it every second, to notice that this NameNode has stopped answering.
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
                    "health": verdict::json(&Verdict::of(&report).for_users()),
                }))
            }
            "file" => files::show(&self.node, Client::connect(config).await?, params).await,
            "jobs" => jobs::list(Jobs::new(config), params).await,
            "job" => self.with_job_permit(jobs::show(Jobs::new(config), params)).await,
            "logs" => self.with_job_permit(jobs::logs(Jobs::new(config), params)).await,
            _ => fail!(NotFound, "the console has nothing named {subject:?}"),
        }
    }

    /// A client's configuration that asks the leader first. Each request has a client of its own, which
    /// would otherwise spend all of `CLUSTER_TIMEOUT` on a frozen follower, again and again.
    fn acting_as(&self, claims: &Claims) -> Config {
        let config = keelfs_client_core::config::acting_as(&self.cluster, &self.secret, claims);
        match self.node.namenodes_leader_first() {
            members if members.is_empty() => config,
            members => keelfs_client_core::config::with_namenodes(config, members),
        }
    }

    async fn with_job_permit<T>(&self, work: impl Future<Output = T>) -> T {
        let _permit = self.job_permits.acquire().await.expect("it is never closed");
        work.await
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorKind::NotFound | ErrorKind::NotADirectory => StatusCode::NOT_FOUND,
        ErrorKind::InvalidInput | ErrorKind::NameTooLong | ErrorKind::TooManySymlinks => {
            StatusCode::BAD_REQUEST
        }
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
