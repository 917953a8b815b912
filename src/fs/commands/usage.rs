//! How much is stored: `du`, `count` and `df`.

use futures::{StreamExt, stream};
use keelfs_client::Summary;
use serde_json::json;

use crate::fs::failure::{At, Result};
use crate::fs::format::size;
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::real_usage::RealUsage;
use crate::fs::shell::Shell;
use crate::fs::syntax::{Command, Flag, HUMAN, JSON, MANY, ParsedArgs};
use crate::output::widths;

const HEADER: Flag = ("-v", "Print a header");
/// How many summaries are requested at once. Each makes the NameNode walk a tree.
const SUMMARIES_AT_ONCE: usize = 8;

pub(super) const DU: Command = Command {
    name: "du",
    about: "Show the size of each entry of a directory, without and with its replicas",
    flags: &[
        ("-s", "Show one total for each path instead"),
        ("--real", "Count the bytes really stored: no holes, and shared bytes only once"),
        HUMAN,
        HEADER,
        JSON,
    ],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, args| Box::pin(du(shell, args)),
};

async fn du(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let is_real = args.has("--real");
    let (mut rows, mut real_usage) = (Vec::new(), RealUsage::new(shell));
    let mut measure = async |entries: Vec<Entry>| -> Result<()> {
        if is_real {
            rows.extend(real_usage.measure(entries).await?);
            return Ok(());
        }
        let sizes = stream::iter(entries).map(|entry| sizes(shell, entry));
        let mut sizes = sizes.buffered(SUMMARIES_AT_ONCE);
        while let Some(row) = sizes.next().await {
            rows.extend(shell.check(row)?);
        }
        Ok(())
    };
    for top in shell.all_entries(&args.operands_or(".")).await? {
        if top.status.is_dir() && !args.has("-s") {
            let mut walk = shell.walk(top.pathname);
            while let Some(entries) = walk.next().await? {
                measure(entries).await?;
            }
        } else {
            measure(vec![top]).await?;
        }
    }
    let (header, [first_key, second_key]) = match is_real {
        true => (["STORED", "STORED_WITH_ALL_REPLICAS"], ["stored", "stored_with_replicas"]),
        false => (["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS"], ["length", "space_consumed"]),
    };
    let header = Some(header.map(String::from)).filter(|_| args.has("-v") && !rows.is_empty());
    let cells: Vec<_> =
        rows.iter().map(|(_, sizes)| sizes.map(|n| size(n, args.has("-h")))).collect();
    let [left, right] = widths(header.iter().chain(&cells));
    let columns = |[length, consumed]: &[String; 2]| format!("{length:left$}  {consumed:right$}  ");
    if let Some(header) = &header {
        shell.printer.heading(columns(header) + "FULL_PATH_NAME").await?;
    }
    for ((pathname, [length, consumed]), cells) in rows.iter().zip(&cells) {
        let json = || json!({ first_key: length, second_key: consumed });
        shell
            .printer
            .print(shell.printer.row(pathname, [&columns(cells), pathname, &"\n"], json))
            .await?;
    }
    Ok(())
}

/// The length, and the length with replicas.
async fn sizes(shell: &Shell, Entry { pathname, status }: Entry) -> Result<(Pathname, [u64; 2])> {
    if status.is_file() {
        return Ok((
            pathname,
            [status.length, status.length.saturating_mul(status.replication.into())],
        ));
    }
    let summary = shell.client.summary(&pathname.path).await.at(&pathname)?;
    Ok((pathname, [summary.length, summary.space_consumed]))
}

pub(super) const COUNT: Command = Command {
    name: "count",
    about: "Count the directories, files and bytes in a tree",
    flags: &[
        ("-q", "Show the quotas too, and what is left of them"),
        ("-u", "Show only those, which takes no time"),
        HUMAN,
        HEADER,
        JSON,
    ],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, args| Box::pin(count(shell, args)),
};

async fn count(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let (has_quotas, has_counts) = (args.has("-q") || args.has("-u"), !args.has("-u"));
    let quota_columns = |[a, b, c, d]: [String; 4]| format!("{a:>12} {b:>15} {c:>15} {d:>15} ");
    let count_columns = |[a, b, c]: [String; 3]| format!("{a:>12} {b:>12} {c:>18} ");
    if args.has("-v") {
        let quotas = ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"].map(String::from);
        let counts = ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"].map(String::from);
        let parts =
            [has_quotas.then(|| quota_columns(quotas)), has_counts.then(|| count_columns(counts))];
        shell.printer.heading(String::from_iter(parts.into_iter().flatten()) + "PATHNAME").await?;
    }
    let shown = |number| size(number, args.has("-h"));
    let limit = |most: Option<u64>, used: u64| match most {
        None => ["none".into(), "inf".into()],
        Some(most) => [
            shown(most),
            format!("{}{}", if used > most { "-" } else { "" }, shown(most.abs_diff(used))),
        ],
    };
    let action = async |Entry { pathname, .. }| {
        let (mut line, mut json) = (String::new(), json!({}));
        if has_quotas {
            let quota = shell.client.quota(&pathname.path).await.at(&pathname)?;
            let ([a, b], [c, d]) =
                (limit(quota.names_max, quota.names), limit(quota.space_max, quota.space));
            line += &quota_columns([a, b, c, d]);
            json = json!({
                "names": quota.names,
                "name_quota": quota.names_max,
                "space": quota.space,
                "space_quota": quota.space_max,
            });
        }
        if has_counts {
            let Summary { directories, files, length, space_consumed, .. } =
                shell.client.summary(&pathname.path).await.at(&pathname)?;
            line += &count_columns([directories, files, length].map(shown));
            let names = ["directories", "files", "length", "space_consumed"];
            for (name, value) in names.into_iter().zip([directories, files, length, space_consumed])
            {
                json[name] = value.into();
            }
        }
        Ok(Some(shell.printer.row(&pathname, [&line, &pathname, &"\n"], || json)))
    };
    shell.for_each(&args.operands_or("."), action).await
}

pub(super) const DF: Command = Command {
    name: "df",
    about: "Show the size and free space of the cluster's disks",
    flags: &[HUMAN, JSON],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, args| Box::pin(df(shell, args)),
};

async fn df(shell: &Shell, args: &ParsedArgs) -> Result<()> {
    let entries = shell.all_entries(&args.operands_or("/")).await?;
    let Some(first) = entries.first() else { return Ok(()) };
    let space = shell.client.space().await.at(&first.pathname)?;
    let name = format!("keelfs://{}", shell.config.namenodes()[0]);
    let shown = |bytes| size(bytes, args.has("-h"));
    let percent = (space.used as f64 * 100.0 / space.capacity.max(1) as f64).round();
    let header = ["Filesystem", "Size", "Used", "Available", "Use%"].map(String::from);
    let cells = [
        name,
        shown(space.capacity),
        shown(space.used),
        shown(space.available),
        format!("{percent}%"),
    ];
    let [a, b, c, d, e] = widths([&header, &cells]);
    let line = |[name, size, used, free, share]: &[String; 5]| {
        format!("{name:a$}  {size:>b$}  {used:>c$}  {free:>d$}  {share:>e$}")
    };
    let json = || {
        json!({
            "filesystem": cells[0],
            "capacity": space.capacity,
            "used": space.used,
            "available": space.available,
        })
    };
    shell.printer.heading(line(&header)).await?;
    for Entry { pathname, .. } in &entries {
        shell.printer.print(shell.printer.row(pathname, [&line(&cells), &"\n"], json)).await?;
    }
    Ok(())
}
