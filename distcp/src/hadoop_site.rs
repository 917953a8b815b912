//! The settings of Hadoop's clients, from their site files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;

pub(crate) const SITE_FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
/// The most nested includes, and the most `${...}` replacements in one value. Either can form a
/// cycle.
const STEPS_MAX: u32 = 20;

/// The properties in `core-site.xml` and `hdfs-site.xml`.
#[derive(Default)]
pub struct HadoopSite(HashMap<String, String>);

impl HadoopSite {
    /// Reads the files in the folder that `HADOOP_CONF_DIR` or `HADOOP_HOME` names. Without either
    /// variable there are no settings.
    pub fn from_environment() -> Result<HadoopSite> {
        let mut site = HadoopSite::default();
        for (name, text) in read_site_files()? {
            site.add(name, &text, site_dir().as_deref(), 0)?;
        }
        Ok(site)
    }

    /// Adds one file, whose properties override those added before.
    pub(crate) fn add_file(&mut self, name: &str, text: &[u8]) -> Result<()> {
        self.add(name, text, None, 0)
    }

    /// Follows `xi:include` if the file's folder is given.
    fn add(&mut self, name: &str, text: &[u8], dir: Option<&Path>, depth: u32) -> Result<()> {
        if depth > STEPS_MAX {
            fail!(InvalidInput, "{name}: it includes itself");
        }
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let text = String::from_utf8_lossy(text);
        let file = roxmltree::Document::parse_with_options(&text, options)
            .map_err(|error| Error::new(ErrorKind::InvalidInput, format!("{name}: {error}")))?;
        for node in file.descendants() {
            let child = |tag| node.children().find(|child| child.has_tag_name(tag));
            let part = |tag| child(tag).and_then(|child| child.text()).or(node.attribute(tag));
            let included = node.attribute("href").filter(|_| node.has_tag_name("include"));
            if let Some((dir, href)) = dir.zip(included) {
                let path = dir.join(href.strip_prefix("file:").unwrap_or(href));
                match std::fs::read(&path) {
                    Ok(text) => self.add(href, &text, path.parent(), depth + 1)?,
                    Err(_) if child("fallback").is_some() => {}
                    Err(error) => return Err(Error::from(error).context(path.display())),
                }
            } else if let Some((key, value)) = part("name").zip(part("value"))
                && node.has_tag_name("property")
            {
                self.set(key, value);
            }
        }
        Ok(())
    }

    /// All properties, with `${OTHER.KEY}`, `${env.NAME}` and `${env.NAME:-DEFAULT}` replaced.
    pub(crate) fn properties(&self) -> impl Iterator<Item = (&str, String)> {
        let expand_first = |value: &str| {
            let (before, rest) = value.split_once("${")?;
            let (name, after) = rest.split_once('}')?;
            let meant = match name.strip_prefix("env.").map(|name| (name, name.split_once(":-"))) {
                Some((name, None)) => std::env::var(name).ok()?,
                Some((_, Some((name, default)))) => std::env::var(name).unwrap_or(default.into()),
                None => self.0.get(name)?.clone(),
            };
            Some(format!("{before}{meant}{after}"))
        };
        self.0.iter().map(move |(key, value)| {
            let steps = std::iter::successors(Some(value.clone()), |value| expand_first(value));
            (key.as_str(), steps.take(STEPS_MAX as usize).last().unwrap_or_default())
        })
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.trim().into(), value.trim().into());
    }

    pub(crate) fn parse<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.0.get(key)?.parse().ok()
    }

    pub(crate) fn is_on(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The `host:port` of each NameNode of a nameservice. An unknown name has none.
    pub fn namenodes(&self, service: &str) -> Vec<String> {
        let key = format!("dfs.namenode.rpc-address.{service}");
        let keys = match self.0.get(&format!("dfs.ha.namenodes.{service}")) {
            Some(ids) => ids.split(',').map(|id| format!("{key}.{}", id.trim())).collect(),
            None => vec![key],
        };
        keys.iter().filter_map(|key| self.0.get(key).cloned()).collect()
    }
}

fn site_dir() -> Option<PathBuf> {
    let dir = |name| std::env::var_os(name).map(PathBuf::from);
    dir("HADOOP_CONF_DIR").or_else(|| Some(dir("HADOOP_HOME")?.join("etc/hadoop")))
}

/// The name and the text of each site file that exists.
pub(crate) fn read_site_files() -> Result<Vec<(&'static str, Bytes)>> {
    let dir = site_dir();
    let paths = SITE_FILES.iter().flat_map(|name| Some((*name, dir.as_ref()?.join(name))));
    let read = |(name, path): (_, PathBuf)| match std::fs::read(&path) {
        Ok(text) => Ok((name, text.into())),
        Err(error) => Err(Error::from(error).context(path.display())),
    };
    paths.filter(|(_, path)| path.exists()).map(read).collect()
}
