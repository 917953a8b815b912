//! Writes a log that others can follow, then appends to it and reads it line by line.
//!
//! Run `keelfs local start`, then `cargo run --example streaming`.

use keelfs_client::{Client, Config, CreateOptions, ErrorKind};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(Config::from_environment()?).await?;
    let path = format!("/example-{}.log", std::process::id());

    let mut log = client.create(&path, &CreateOptions::new()).await?;
    log.write_all(b"started\n").await?;
    log.flush().await?; // Visible to new readers, but a power cut could still lose it.
    assert_eq!(client.read(&path).await?, "started\n");

    log.write_all(b"working\n").await?;
    log.sync().await?; // On the disk of every node of the pipeline.
    assert_eq!(client.stat(&path).await?.length, 16);

    // A file has one streaming writer at a time.
    let second = client.append(&path).await;
    assert_eq!(second.err().map(|error| error.kind()), Some(ErrorKind::Busy));
    log.close().await?;

    let mut log = client.append(&path).await?;
    log.write_all(b"done\n").await?;
    log.close().await?;

    let mut lines = client.open(&path).await?.lines();
    let mut seen = Vec::new();
    while let Some(line) = lines.next_line().await? {
        seen.push(line);
    }
    assert_eq!(seen, ["started", "working", "done"]);
    println!("{path} held {seen:?}");

    client.remove_file(&path).await?;
    Ok(client.close().await?)
}
