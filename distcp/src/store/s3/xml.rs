//! The XML in S3's answers and requests.

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node};

use super::listing::{Listed, Page};

#[derive(Default)]
pub(super) struct Fault {
    pub(super) code: String,
    pub(super) message: String,
    /// The bucket's region, if the request was signed for another.
    pub(super) region: Option<String>,
}

/// The first error that an answer reports. The answer to a bulk delete has an error for each key
/// that was not deleted.
pub(super) fn fault(body: &[u8]) -> Option<Fault> {
    let document = parse(body).ok()?;
    let error = document.descendants().find(|node| node.has_tag_name("Error"))?;
    let text = |name| child(error, name).map(String::from);
    let (code, message) = (text("Code")?, text("Message").unwrap_or_default());
    Some(Fault { code, message, region: text("Region") })
}

/// The answer to `ListObjectsV2`. Anything else is an error, and never an empty listing.
pub(super) fn page(body: &[u8]) -> Result<Page> {
    let document = parse(body)?;
    let root = document.root_element();
    if !root.has_tag_name("ListBucketResult") {
        return Err(malformed());
    }
    let is_escaped = child(root, "EncodingType") == Some("url");
    let key = |node, name| {
        let text = child(node, name).ok_or_else(malformed)?;
        Result::<String>::Ok(match is_escaped {
            true => percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into(),
            false => text.into(),
        })
    };
    let mut page = Page::default();
    for node in root.children() {
        if node.has_tag_name("CommonPrefixes") {
            page.prefixes.push(key(node, "Prefix")?);
        } else if node.has_tag_name("Contents") {
            let size = child(node, "Size").and_then(|size| size.parse().ok());
            page.objects
                .push(Listed { key: key(node, "Key")?, length: size.ok_or_else(malformed)? });
        }
    }
    if child(root, "IsTruncated") == Some("true") {
        let Some(token) = child(root, "NextContinuationToken") else {
            fail!(Unsupported, "S3 gave part of a listing, and no way to ask for the rest");
        };
        page.next = Some(token.into());
    }
    Ok(page)
}

pub(super) fn upload_id(body: &[u8]) -> Result<String> {
    child(parse(body)?.root_element(), "UploadId").map(Into::into).ok_or_else(malformed)
}

/// Fails unless an answer is whole. A connection can end between the status and the outcome.
pub(super) fn require_outcome(body: &[u8]) -> Result<()> {
    parse(body).map(drop)
}

pub(super) fn complete_upload(etags: &[String]) -> String {
    let part = |(number, etag): (u32, &String)| {
        format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(etag))
    };
    let parts = String::from_iter((1..).zip(etags).map(part));
    format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>")
}

pub(super) fn delete(keys: &[&str]) -> String {
    let objects = keys.iter().map(|key| format!("<Object><Key>{}</Key></Object>", escape(key)));
    format!("<Delete><Quiet>true</Quiet>{}</Delete>", String::from_iter(objects))
}

/// Escapes text for XML. Control characters are escaped too, since a parser would turn a carriage
/// return into a line feed, and so name another key.
fn escape(text: &str) -> String {
    let spell = |c: char| match c {
        '&' | '<' | '>' | '\0'..='\x1f' => format!("&#{};", u32::from(c)),
        _ => c.into(),
    };
    text.chars().map(spell).collect()
}

fn parse(body: &[u8]) -> Result<Document<'_>> {
    let text = str::from_utf8(body).map_err(|_| malformed())?;
    Document::parse(text.trim_start()).map_err(|_| malformed())
}

fn child<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name))?.text()
}

fn malformed() -> Error {
    Error::new(ErrorKind::Other, "the server's answer is not what S3 would give")
}
