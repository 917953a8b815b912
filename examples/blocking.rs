//! Writes a folder of results from plain threads, and publishes it with one rename.
//!
//! Run `keelfs local start`, then `cargo run --example blocking`.

use std::io::{self, BufRead, Write};
use std::thread;

use keelfs_client::blocking::Client;
use keelfs_client::{Config, CreateOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::connect(Config::from_environment()?)?;
    let published = format!("/example-{}", std::process::id());
    let staging = format!("{published}.partial");
    client.create_dir(&staging, 0o755)?;

    let write_part = |part: u64| -> io::Result<()> {
        let mut file = client.create(format!("{staging}/part-{part}"), &CreateOptions::new())?;
        for number in part * 1000..(part + 1) * 1000 {
            writeln!(file, "{number}")?;
        }
        Ok(file.close()?)
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|part| scope.spawn(move || write_part(part)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no writer panics"))
    })?;
    client.rename(&staging, &published)?; // Readers see all of the parts or none.

    let mut sum = 0;
    for entry in client.list(&published)? {
        for line in client.open(format!("{published}/{}", entry.name.display()))?.lines() {
            sum += line?.parse::<u64>()?;
        }
    }
    assert_eq!(sum, (0..4000).sum::<u64>());
    println!("the numbers in {published} added up to {sum}");

    client.remove_all(&published)?;
    Ok(client.close()?)
}
