//! Defences against cross-site requests and DNS rebinding.
//!
//! A page on any site can make its reader's browser send requests to a node, from inside the
//! network. With `hadoop_login = "simple"` such a request needs no token, and could act as any
//! user.

use std::net::IpAddr;

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN, REFERER};
use keelfs_net::transport::host_of;

/// Refuses a request that another site's page caused. Allowed are programs other than browsers, the
/// console's own page, an address that the user typed, and a link to the console's page.
pub(super) fn check_origin(headers: &HeaderMap, path: &str) -> Result<(), &'static str> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let is_own = |url: &str| {
        let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        authority
            .zip(text(HOST.as_str()))
            .is_some_and(|(theirs, own)| theirs.eq_ignore_ascii_case(own))
    };
    let is_foreign = match text("sec-fetch-site") {
        Some(site) => !matches!(site, "none" | "same-origin"),
        // Browsers send `Sec-Fetch-Site` only over encrypted or local connections.
        None => text(REFERER.as_str()).is_some_and(|url| !is_own(url)),
    };
    let is_link = path == "/" && text("sec-fetch-dest").is_none_or(|kind| kind == "document");
    match (is_foreign && !is_link) || text(ORIGIN.as_str()).is_some_and(|url| !is_own(url)) {
        true => Err("this node does not answer requests that another site's web page makes"),
        false => Ok(()),
    }
}

/// Refuses a `Host` that is neither an IP address nor one of the `known` names.
///
/// In DNS rebinding, a site points its own name at this node, so its requests look same-origin and
/// pass [`check_origin`]. Only plaintext needs this check: with TLS, the browser would reject the
/// node's certificate for that name.
pub(super) fn check_host(headers: &HeaderMap, known: &[String]) -> Result<(), String> {
    let Some(header) = headers.get(HOST) else { return Ok(()) };
    let host = host_of(header.to_str().unwrap_or("?")).trim_end_matches('.');
    match host.parse::<IpAddr>().is_ok() || known.iter().any(|name| name.eq_ignore_ascii_case(host))
    {
        true => Ok(()),
        false => Err(format!(
            "this node does not know itself as {host:?}; add that to its setting http_hosts"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &str) -> HeaderMap {
        let pairs = lines.split(',').filter_map(|line| line.split_once('='));
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_a_link_to_the_console_may_come_from_another_site() {
        for (lines, page, other) in [
            ("", true, true),
            ("sec-fetch-site=none", true, true),
            ("sec-fetch-site=same-origin,origin=https://nn:1,referer=https://nn:1/x", true, true),
            ("sec-fetch-site=cross-site,sec-fetch-dest=document", true, false),
            ("referer=http://wiki/nn:1/", true, false),
            ("sec-fetch-site=same-site,sec-fetch-dest=iframe", false, false),
            ("origin=http://nn:2", false, false),
            ("origin=http://nn:1.example", false, false),
            ("origin=null", false, false),
        ] {
            let allowed = ["/", "/webhdfs/v1/"]
                .map(|path| check_origin(&headers(&format!("host=nn:1,{lines}")), path).is_ok());
            assert_eq!(allowed, [page, other], "{lines}");
        }
    }

    #[test]
    fn a_name_must_be_one_of_the_nodes() {
        let is_known = |host| check_host(&headers(&format!("host={host}")), &["nn".into()]).is_ok();
        assert_eq!(["nn:1", "NN.", "192.0.2.1:1", "[::1]", "[::1]:1"].map(is_known), [true; 5]);
        assert_eq!(["nn.example:1", "192.0.2.1.example", ""].map(is_known), [false; 3]);
    }
}
