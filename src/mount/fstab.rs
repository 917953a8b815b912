//! Translates the arguments that mount(8) passes, as for a line of fstab, into a `keelfs mount`
//! command.
//!
//! For the type `fuse.keelfs`, mount(8) runs `keelfs SOURCE DIR -o OPTIONS`. For the type `keelfs`,
//! it runs the same through a link named `mount.keelfs`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

const SOURCE_PREFIX: &[u8] = b"keelfs:";
/// The options that take a value. Each becomes the flag of the same name.
const VALUED: [&str; 5] = ["config", "close", "memory", "cache_timeout", "log"];
/// Options for `mount` itself, and ones that say what holds anyway.
///
/// `suid` and `dev` are among them because they say nothing about what the user wants: `mount`
/// drops them from a line of fstab, and `mount.fuse3` adds them to every line without `nosuid` and
/// `nodev`.
const IGNORED: [&str; 21] = [
    "suid",
    "dev",
    "defaults",
    "auto",
    "noauto",
    "user",
    "users",
    "nouser",
    "owner",
    "group",
    "nofail",
    "_netdev",
    "comment",
    "async",
    "atime",
    "noatime",
    "relatime",
    "nodiratime",
    "lazytime",
    "default_permissions",
    "",
];
/// The option that turns a flag on, the one that turns it off, and the flag.
const SWITCHES: [(&str, &str, &str); 5] = [
    ("ro", "rw", "--read-only"),
    ("allow_suid", "nosuid", "--suid"),
    ("allow_dev", "nodev", "--dev"),
    ("noexec", "exec", "--no-exec"),
    ("allow_other", "noallow_other", "--allow-other"),
];

/// The process's arguments, translated into a `keelfs mount` command if `mount` gave them.
pub(crate) fn arguments() -> Result<Vec<OsString>> {
    translate(std::env::args_os().collect())
}

fn translate(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let is_helper = arguments.first().is_some_and(|name| Path::new(name).ends_with("mount.keelfs"));
    let source = arguments.get(1).map_or(&[][..], |source| source.as_bytes());
    if !is_helper
        && !source.starts_with(SOURCE_PREFIX)
        && !arguments.get(3).is_some_and(|flag| flag == "-o" && source == b"keelfs")
    {
        return Ok(arguments);
    }
    let subtree = source.strip_prefix(SOURCE_PREFIX).or((source == b"keelfs").then_some(b"/"));
    let (Some(subtree), Some(dir)) = (subtree, arguments.get(2)) else {
        bail!("write the source as keelfs:/PATH, and then the mount point");
    };
    let mut command: Vec<OsString> = ["keelfs", "mount", "--background"].map(Into::into).into();
    command.push(flag("subtree", subtree));
    let mut rest = arguments[3..].iter();
    while let Some(word) = rest.next() {
        match word.to_str() {
            Some("-o") => {
                let options = rest.next().context("-o needs its options")?.as_bytes();
                options
                    .split(|byte| *byte == b',')
                    .try_for_each(|option| add(option, &mut command))?;
            }
            Some("-n" | "-s" | "-v") => {}
            _ => bail!("unknown argument {word:?}"),
        }
    }
    command.extend(["--".into(), dir.clone()]);
    Ok(command)
}

/// Adds the flag for one option to `command`. A later option overrides an earlier one.
fn add(option: &[u8], command: &mut Vec<OsString>) -> Result<()> {
    let mut parts = option.splitn(2, |byte| *byte == b'=');
    let (name, value) = (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next());
    let key = name.trim().replace('-', "_").to_lowercase();
    if let Some((on, _, switch)) = SWITCHES.iter().find(|(on, off, _)| [*on, *off].contains(&&*key))
    {
        command.retain(|word| word != switch);
        command.extend((key == *on).then(|| switch.into()));
    } else if VALUED.contains(&&*key) {
        let value = value.with_context(|| format!("the option {name:?} needs a value"))?;
        command.retain(|word| !word.as_bytes().starts_with(flag(&key, b"").as_bytes()));
        command.push(flag(&key, value));
    } else if !IGNORED.contains(&&*key) && !key.starts_with("x_") {
        let switches = SWITCHES.map(|(on, ..)| on).join(", ");
        bail!("unknown mount option {name:?}; there are {}=, {switches}", VALUED.join("=, "));
    }
    Ok(())
}

fn flag(key: &str, value: &[u8]) -> OsString {
    let mut flag = OsString::from(format!("--{}=", key.replace('_', "-")));
    flag.push(OsStr::from_bytes(value));
    flag
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> String {
        let words = translate(text.split(' ').map(Into::into).collect());
        words.map_or_else(
            |error| error.to_string(),
            |words| words.join(" ".as_ref()).display().to_string(),
        )
    }

    #[test]
    fn the_options_of_mount_become_flags() {
        assert_eq!(
            line(
                "keelfs keelfs:/a /m -o rw,ro,_netdev,x-systemd.automount,config=/c=d,cache-timeout=2s,allow_dev,nodev"
            ),
            "keelfs mount --background --subtree=/a --read-only --config=/c=d --cache-timeout=2s -- /m"
        );
        assert_eq!(
            line("/sbin/mount.keelfs keelfs /m -n -o close=durable,close=async"),
            "keelfs mount --background --subtree=/ --close=async -- /m"
        );
        assert_eq!(line("keelfs fs ls -o"), "keelfs fs ls -o");
    }

    #[test]
    fn set_id_bits_and_devices_work_only_if_the_user_asks() {
        for (options, flags) in [("rw,dev,suid", ""), ("rw,allow_suid,dev,suid", " --suid")] {
            assert_eq!(
                line(&format!("keelfs keelfs:/ /m -o {options}")),
                format!("keelfs mount --background --subtree=/{flags} -- /m")
            );
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("keelfs keelfs:/ /m -o colse=async", "\"colse\""),
            ("keelfs keelfs:/ /m -o memory", "needs a value"),
            ("mount.keelfs host:/a /m", "keelfs:/PATH"),
            ("keelfs keelfs:/", "mount point"),
        ] {
            assert!(line(text).contains(named), "{text}: {}", line(text));
        }
    }
}
