//! Who may do what: `chmod`, `chown` and `chgrp`.

use keelfs_client::{Attributes, Status};

use crate::fs::failure::{At, Failure, Result};
use crate::fs::mode::ModeChange;
use crate::fs::pathname::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, Flag, MANY, ParsedArgs};
use crate::output::printable;

const RECURSIVE: Flag = ("-R", "Change whole trees");

pub(super) const CHMOD: Command = Command {
    name: "chmod",
    about: "Change permissions, to a mode such as 750 or by one such as u+x,go-w",
    flags: &[RECURSIVE],
    operands: ("MODE PATH...", 2..=MANY),
    run: |shell, args| Box::pin(chmod(shell, args)),
};

async fn chmod(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let mode = first_operand(args, "mode", ModeChange::parse)?;
    // A link has no permissions of its own.
    let attributes = |status: &Status| {
        let mode = mode.apply(status.mode, status.is_dir());
        status.symlink.is_none().then(|| Attributes::new().mode(mode))
    };
    change(shell, args, attributes).await
}

pub(super) const CHOWN: Command = Command {
    name: "chown",
    about: "Change the owner, the group or both",
    flags: &[RECURSIVE],
    operands: ("[OWNER][:GROUP] PATH...", 2..=MANY),
    run: |shell, args| Box::pin(chown(shell, args)),
};

async fn chown(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let attributes =
        first_operand(args, "owner", |text| match text.split_once(':').unwrap_or((text, "")) {
            ("", "") => None,
            (owner, "") => Some(Attributes::new().owner(owner)),
            ("", group) => Some(Attributes::new().group(group)),
            (owner, group) => Some(Attributes::new().owner(owner).group(group)),
        })?;
    change(shell, args, |_| Some(attributes.clone())).await
}

pub(super) const CHGRP: Command = Command {
    name: "chgrp",
    about: "Change the group",
    flags: &[RECURSIVE],
    operands: ("GROUP PATH...", 2..=MANY),
    run: |shell, args| Box::pin(chgrp(shell, args)),
};

async fn chgrp(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let attributes = first_operand(args, "group", |group| Some(Attributes::new().group(group)))?;
    change(shell, args, |_| Some(attributes.clone())).await
}

fn first_operand<T>(
    args: &ParsedArgs,
    what: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T> {
    let word = &args.operands[0];
    let invalid = || Failure::usage(format!("`{}' is not a valid {what}", printable(word)));
    word.to_str().and_then(parse).ok_or_else(invalid)
}

async fn change(
    shell: &Shell,
    args: &ParsedArgs,
    new: impl Fn(&Status) -> Option<Attributes>,
) -> Result<()> {
    let action = async |Entry { pathname, status }| {
        let Some(attributes) = new(&status) else { return Ok(None) };
        let attributes = attributes.no_follow(status.symlink.is_some());
        shell.client.set_attributes(&pathname.path, &attributes).await.at(&pathname).map(|()| None)
    };
    shell.for_each_followed(&args.operands[1..], args.has("-R"), action).await
}
