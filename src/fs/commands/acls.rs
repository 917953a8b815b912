//! Access control lists: `getfacl` and `setfacl`.

use keelfs_client::{Acl, AclEdit, AclEntry, AclScope, Status};
use serde_json::json;

use crate::fs::failure::{At, Failure, Result};
use crate::fs::pathname::Entry;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, JSON, MANY, ParsedArgs};
use crate::output::printable;

const STICKY: u32 = 0o1000;

pub(super) const GETFACL: Command = Command {
    name: "getfacl",
    about: "Print access control lists",
    flags: &[("-R", "Those of whole trees"), JSON],
    operands: ("PATH...", 1..=MANY),
    run: |shell, args| Box::pin(getfacl(shell, args)),
};

async fn getfacl(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let action = async |Entry { pathname, status }| {
        let acl = status.acl.clone().unwrap_or_else(|| Acl::from_mode(status.mode));
        let json = || {
            let entries = Vec::from_iter(acl.entries().map(|entry| entry.to_string()));
            let sticky = status.mode & STICKY != 0;
            json!({ "owner": status.owner, "group": status.group, "sticky": sticky, "entries": entries })
        };
        let row = || {
            shell.printer.row(&pathname, [&"# file: ", &pathname, &listing(&status, &acl)], json)
        };
        // Print nothing for a symbolic link inside a tree, since a link has no ACL of its own.
        Ok(status.symlink.is_none().then(row))
    };
    shell.for_each_followed(&args.operands, args.has("-R"), action).await
}

/// What `getfacl` prints after a file's name: the owner, the group, the flags and the ACL's
/// entries.
fn listing(status: &Status, acl: &Acl) -> String {
    let (owner, group) = (printable(&status.owner), printable(&status.group));
    let mut text = format!("\n# owner: {owner}\n# group: {group}\n");
    if status.mode & STICKY != 0 {
        text += if status.mode & 1 != 0 { "# flags: --t\n" } else { "# flags: --T\n" };
    }
    for entry in acl.entries() {
        text += &match acl.effective(&entry) {
            rights if rights == entry.rights => format!("{entry}\n"),
            rights => format!("{entry}\t#effective:{}\n", AclEntry::rights_text(rights)),
        };
    }
    text + "\n"
}

pub(super) const SETFACL: Command = Command {
    name: "setfacl",
    about: "Change access control lists, by ENTRIES such as user:bob:rw-,default:group:staff:r-x",
    flags: &[
        ("-R", "Change whole trees; files get only the entries that are not defaults"),
        ("-m", "Add the entries, or change their rights"),
        ("-x", "Remove the entries, which are given without rights"),
        ("--set", "Replace the ACL with the entries"),
        ("-b", "Remove all but the entries of the owner, the group and others"),
        ("-k", "Remove the default ACL"),
    ],
    operands: ("[ENTRIES] PATH...", 1..=MANY),
    run: |shell, args| Box::pin(setfacl(shell, args)),
};

async fn setfacl(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let mut actions = args.flags.iter().map(|(flag, _)| *flag).filter(|flag| *flag != "-R");
    let (Some(action), None) = (actions.next(), actions.next()) else {
        return Err(Failure::usage("Give exactly one of -m, -x, --set, -b and -k"));
    };
    let (first, rest) = (&args.operands[0], &args.operands[1..]);
    let entries = |parse: fn(&str) -> keelfs_client::Result<Vec<AclEntry>>| {
        let text = first.to_str().ok_or_else(|| Failure::usage("The entries are not UTF-8"))?;
        match parse(text).map_err(Failure::usage)? {
            entries if entries.is_empty() || rest.is_empty() => {
                Err(Failure::usage(format!("{action} needs entries, and then a path")))
            }
            entries => Ok(entries),
        }
    };
    let (edit, paths) = match action {
        "-m" => (AclEdit::Modify(entries(AclEntry::parse_list)?), rest),
        "-x" => (AclEdit::Remove(entries(AclEntry::parse_list_without_rights)?), rest),
        "--set" => (AclEdit::Set(entries(AclEntry::parse_list)?), rest),
        "-b" => (AclEdit::RemoveAll, &args.operands[..]),
        _ => (AclEdit::RemoveDefault, &args.operands[..]),
    };
    let for_files =
        if args.has("-R") { without_defaults(edit.clone()) } else { Some(edit.clone()) };
    let action = async |Entry { pathname, status }| {
        let edit = if status.is_dir() { Some(&edit) } else { for_files.as_ref() };
        if let Some(edit) = edit.filter(|_| status.symlink.is_none()) {
            shell.client.edit_acl(&pathname.path, edit.clone()).await.at(&pathname)?;
        }
        Ok(None)
    };
    shell.for_each_followed(paths, args.has("-R"), action).await
}

/// `edit` without its default entries, which only a directory can have. Returns `None` if the edit
/// had no other entries.
fn without_defaults(mut edit: AclEdit) -> Option<AclEdit> {
    if let AclEdit::Set(entries) | AclEdit::Modify(entries) | AclEdit::Remove(entries) = &mut edit {
        entries.retain(|entry| entry.scope == AclScope::Access);
        entries.first()?;
    }
    Some(edit)
}
