//! Overwrites part of a file in place, and fetches scattered ranges in one call.
//!
//! Run `keelfs local start`, then `cargo run --example random_access`.

use keelfs_client::{Client, Config, CreateOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(Config::from_environment()?).await?;
    let path = format!("/example-{}.dat", std::process::id());
    client.write(&path, "the quick brown fox", &CreateOptions::new()).await?;

    let mut file = client.open_for_update(&path).await?;
    file.write_at(10, b"green").await?;
    file.write_at(1 << 30, b"far").await?; // The gap reads as zeros and takes no space.
    file.close().await?;

    let reader = client.open(&path).await?;
    let end = reader.length();
    let pieces = reader.read_ranges(&[4..19, end - 5..end]).await?;
    assert_eq!(pieces, ["quick green fox", "\0\0far"]);

    for place in client.block_locations(&path, 0..end).await? {
        let nodes: Vec<_> = place.nodes.iter().map(|node| &node.name).collect();
        println!("{} bytes at {} are on {nodes:?}", place.length, place.offset);
    }

    client.remove_file(&path).await?;
    Ok(client.close().await?)
}
