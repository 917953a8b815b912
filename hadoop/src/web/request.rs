//! Parsing a WebHDFS request's path and parameters, and writing the URL of its redirect.

use std::str::FromStr;

use axum::http::{Method, Uri};
use keelfs_client_core::CreationMode;
use keelfs_client_core::config::DEFAULT_UMASK;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::exception::{Class, Exception, Result, sanitize, throw};

/// HDFS's name for a caller who gives none.
pub(super) const ANONYMOUS_USER: &str = "dr.who";

/// The parameter of a redirect URL that holds the signed token. DataNodes of other releases look
/// for this name during a rolling upgrade.
pub(super) const TOKEN_PARAMETER: &str = "ticket";
const PREFIX: &str = "/webhdfs/v1";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub(super) struct WebRequest {
    pub(super) method: Method,
    pub(super) is_encrypted: bool,
    pub(super) path: String,
    /// The parameter `op`, in upper case.
    pub(super) op: String,
    /// The names are in lower case. Unknown parameters are ignored, since clients add their own.
    parameters: Vec<(String, String)>,
}

impl WebRequest {
    pub(super) fn parse(method: Method, uri: &Uri, is_encrypted: bool) -> Result<WebRequest> {
        let Some(path) =
            uri.path().strip_prefix(PREFIX).filter(|path| path.is_empty() || path.starts_with('/'))
        else {
            throw!(FileNotFound, "this KeelFS node serves WebHDFS under {PREFIX}/");
        };
        let Ok(path) = percent_decode_str(if path.is_empty() { "/" } else { path }).decode_utf8()
        else {
            throw!(IllegalArgument, "the path is not UTF-8");
        };
        let request = WebRequest {
            path: path.into_owned(),
            ..WebRequest::of_query(method, uri, is_encrypted)
        };
        Ok(WebRequest { op: request.required("op")?.to_ascii_uppercase(), ..request })
    }

    /// Only the parameters, without a path or an operation.
    pub(super) fn of_query(method: Method, uri: &Uri, is_encrypted: bool) -> WebRequest {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let parameters =
            pairs.map(|(name, value)| (name.to_ascii_lowercase(), value.into_owned())).collect();
        WebRequest { method, is_encrypted, path: String::new(), op: String::new(), parameters }
    }

    /// Every value of a parameter. An empty value counts as absent.
    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.parameters
            .iter()
            .filter(move |(known, value)| known == name && !value.is_empty())
            .map(|(_, value)| &value[..])
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub(super) fn required(&self, name: &str) -> Result<&str> {
        self.text(name).ok_or_else(|| {
            Class::IllegalArgument.with_message(format!("the parameter {name} is missing"))
        })
    }

    pub(super) fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>> {
        self.read(name, "a whole number within its range", |text| text.parse().ok())
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self
            .read(name, "true or false", |text| text.to_ascii_lowercase().parse().ok())?
            .unwrap_or(false))
    }

    pub(super) fn mode(&self) -> Result<Option<u32>> {
        self.octal("permission")
    }

    /// The mode of a new file or directory. Without the parameter `permission`, it is `widest` less
    /// the default umask.
    pub(super) fn new_mode(&self, widest: u32) -> Result<CreationMode> {
        let masked = self.mode()?.unwrap_or(widest & !DEFAULT_UMASK);
        Ok(CreationMode { masked, unmasked: self.octal("unmaskedpermission")? })
    }

    fn octal(&self, name: &str) -> Result<Option<u32>> {
        let octal = |text: &str| u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o1777);
        self.read(name, "an octal number up to 1777", octal)
    }

    /// Parses an optional parameter. `wanted` describes a valid value, for the error message.
    pub(super) fn read<T>(
        &self,
        name: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse = |text| {
            Class::IllegalArgument.with_message(format!(
                "the parameter {name} is \"{}\", and must be {wanted}",
                sanitize(text)
            ))
        };
        self.text(name).map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()
    }

    pub(super) fn unknown_op(&self) -> Exception {
        Class::UnsupportedOperation.with_message(format!(
            "KeelFS does not support op={} with {} on this node",
            sanitize(&self.op),
            self.method
        ))
    }

    /// The URL of the same request at the DataNode `address`. The signed `token` replaces any
    /// credential that the request had.
    pub(super) fn url_at(&self, address: &str, token: &str) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("op", &self.op);
        query.extend_pairs(self.parameters.iter().filter(|(name, _)| {
            !["op", TOKEN_PARAMETER, "noredirect", "delegation"].contains(&&name[..])
        }));
        query.append_pair(TOKEN_PARAMETER, token);
        format!(
            "{}://{address}{PREFIX}{}?{}",
            if self.is_encrypted { "https" } else { "http" },
            utf8_percent_encode(&self.path, ESCAPED),
            query.finish()
        )
    }
}

/// Whether a comma-separated list has the item, in any letter case.
pub(super) fn list_contains(list: &str, item: &str) -> bool {
    list.split(',').any(|given| given.trim().eq_ignore_ascii_case(item))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<WebRequest> {
        WebRequest::parse(Method::GET, &url.parse().unwrap(), false)
    }

    #[test]
    fn odd_names_and_any_letter_case_survive_a_redirect() {
        let first =
            parse("/webhdfs/v1/a+b%20%3F%25%C3%A9%0D%0A?OP=open&Overwrite=True&length=&ticket=old")
                .unwrap();
        let second = parse(&first.url_at("host:1", "new")).unwrap();
        assert_eq!((&second.path[..], &second.op[..]), ("/a+b ?%é\r\n", "OPEN"));
        assert!(second.flag("overwrite").unwrap());
        assert_eq!(
            (second.text("ticket"), second.number::<u64>("length").unwrap()),
            (Some("new"), None)
        );
    }

    #[test]
    fn a_bad_parameter_is_named() {
        let request = parse("/webhdfs/v1?op=x&offset=-1&permission=9&recursive=yes").unwrap();
        assert_eq!(request.path, "/");
        assert!(request.number::<u64>("offset").unwrap_err().message.contains("offset"));
        assert!(request.mode().unwrap_err().message.contains("permission"));
        assert!(request.flag("recursive").unwrap_err().message.contains("recursive"));
        assert!(parse("/webhdfs/v1/a").is_err() && parse("/webhdfs/v10?op=x").is_err());
    }
}
