//! The console's static files, built into the executable. They reveal nothing about the cluster, so
//! they are served without a token.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

/// The Content-Security-Policy. It requires Trusted Types and allows no way to make them, so the
/// browser refuses to parse any string, such as a file name, as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/console/", $name), $kind, include_str!(concat!("page/", $name))),)+)+]
    };
}

pub(super) fn routes() -> Router {
    let page = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "style.css";
        "text/javascript; charset=utf-8": "api.js", "chart.js", "diff.js", "dom.js", "download.js",
            "files.js", "format.js", "health.js", "job.js", "jobs.js", "main.js", "names.js",
            "nodes.js", "outage.js", "overview.js", "parts.js", "snapshots.js", "timeline.js";
    };
    assets.into_iter().chain([page]).fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            // After an upgrade, a cached script must not run against the new release's API.
            (CACHE_CONTROL, "no-cache"),
            (REFERRER_POLICY, "no-referrer"),
        ];
        router.route(path, get(move || std::future::ready((headers.clone(), text))))
    })
}
