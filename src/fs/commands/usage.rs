//! How much is stored: `du`, `count` and `df`.

use futures::{StreamExt, stream};
use keelfs_client::Summary;
use serde_json::json;

use crate::fs::failure::{At, Result};
use crate::fs::format::size;
use crate::fs::place::{Entry, Place};
use crate::fs::shell::Shell;
use crate::fs::syntax::{Call, Command, Flag, HUMAN, JSON, MANY};
use crate::fs::walk::Walk;
use crate::output::widths;

const HEADER: Flag = ("-v", "Print a header");
/// Each has a NameNode walk a tree.
const SUMMARIES_AT_ONCE: usize = 8;

pub(super) const DU: Command = Command {
    name: "du",
    about: "Show the size of each entry of a directory, without and with its replicas",
    flags: &[("-s", "Show one total for each path instead"), HUMAN, HEADER, JSON],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, call| Box::pin(du(shell, call)),
};

async fn du(shell: &Shell, call: &Call) -> Result<()> {
    let mut rows = Vec::new();
    let mut measure = async |entries: Vec<Entry>| {
        let sizes = stream::iter(entries).map(|entry| sizes(shell, entry));
        let mut sizes = sizes.buffered(SUMMARIES_AT_ONCE);
        while let Some(row) = sizes.next().await {
            rows.extend(shell.check(row)?);
        }
        Ok(())
    };
    for top in shell.all_entries(&call.operands_or(".")).await? {
        if top.status.is_dir() && !call.has("-s") {
            let mut walk = Walk::new(top.place);
            while let Some(entries) = walk.next(shell, |_| ()).await? {
                measure(entries).await?;
            }
        } else {
            measure(vec![top]).await?;
        }
    }
    let header = ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS"].map(String::from);
    let header = Some(header).filter(|_| call.has("-v") && !rows.is_empty());
    let cells: Vec<_> =
        rows.iter().map(|(_, sizes)| sizes.map(|n| size(n, call.has("-h")))).collect();
    let [left, right] = widths(header.iter().chain(&cells));
    let columns = |[length, consumed]: &[String; 2]| format!("{length:left$}  {consumed:right$}  ");
    if let Some(header) = &header {
        shell.printer.heading(columns(header) + "FULL_PATH_NAME").await?;
    }
    for ((place, [length, consumed]), cells) in rows.iter().zip(&cells) {
        let json = || json!({ "length": length, "space_consumed": consumed });
        shell
            .printer
            .print(shell.printer.row(place, [&columns(cells), place, &"\n"], json))
            .await?;
    }
    Ok(())
}

/// The length, and the length with replicas.
async fn sizes(shell: &Shell, Entry { place, status }: Entry) -> Result<(Place, [u64; 2])> {
    if status.is_file() {
        return Ok((
            place,
            [status.length, status.length.saturating_mul(status.replication.into())],
        ));
    }
    let summary = shell.client.summary(&place.path).await.at(&place)?;
    Ok((place, [summary.length, summary.space_consumed]))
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
    run: |shell, call| Box::pin(count(shell, call)),
};

async fn count(shell: &Shell, call: &Call) -> Result<()> {
    let (has_quotas, has_counts) = (call.has("-q") || call.has("-u"), !call.has("-u"));
    let quota_columns = |[a, b, c, d]: [String; 4]| format!("{a:>12} {b:>15} {c:>15} {d:>15} ");
    let count_columns = |[a, b, c]: [String; 3]| format!("{a:>12} {b:>12} {c:>18} ");
    if call.has("-v") {
        let quotas = ["QUOTA", "REM_QUOTA", "SPACE_QUOTA", "REM_SPACE_QUOTA"].map(String::from);
        let counts = ["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"].map(String::from);
        let parts =
            [has_quotas.then(|| quota_columns(quotas)), has_counts.then(|| count_columns(counts))];
        shell.printer.heading(String::from_iter(parts.into_iter().flatten()) + "PATHNAME").await?;
    }
    let shown = |number| size(number, call.has("-h"));
    let limit = |most: Option<u64>, used: u64| match most {
        None => ["none".into(), "inf".into()],
        Some(most) => [
            shown(most),
            format!("{}{}", if used > most { "-" } else { "" }, shown(most.abs_diff(used))),
        ],
    };
    let work = async |Entry { place, .. }| {
        let (mut line, mut json) = (String::new(), json!({}));
        if has_quotas {
            let quota = shell.client.quota(&place.path).await.at(&place)?;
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
                shell.client.summary(&place.path).await.at(&place)?;
            line += &count_columns([directories, files, length].map(shown));
            let names = ["directories", "files", "length", "space_consumed"];
            for (name, value) in names.into_iter().zip([directories, files, length, space_consumed])
            {
                json[name] = value.into();
            }
        }
        Ok(Some(shell.printer.row(&place, [&line, &place, &"\n"], || json)))
    };
    shell.for_each(&call.operands_or("."), work).await
}

pub(super) const DF: Command = Command {
    name: "df",
    about: "Show the size and free space of the cluster's disks",
    flags: &[HUMAN, JSON],
    operands: ("[PATH...]", 0..=MANY),
    run: |shell, call| Box::pin(df(shell, call)),
};

async fn df(shell: &Shell, call: &Call) -> Result<()> {
    let entries = shell.all_entries(&call.operands_or("/")).await?;
    let Some(first) = entries.first() else { return Ok(()) };
    let space = shell.client.space().await.at(&first.place)?;
    let name = format!("keelfs://{}", shell.config.namenodes()[0]);
    let shown = |bytes| size(bytes, call.has("-h"));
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
    for Entry { place, .. } in &entries {
        shell.printer.print(shell.printer.row(place, [&line(&cells), &"\n"], json)).await?;
    }
    Ok(())
}
