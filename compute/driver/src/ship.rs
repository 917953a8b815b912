//! Shipping a job's files: putting them into the cluster under their digests, so that a file that
//! many jobs use is sent once.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use keelfs_client::blocking::Client;
use keelfs_client::{Attributes, CreateOptions, Error, ErrorKind, Result};
use keelfs_compute_core::input_listing::resolve;
use keelfs_compute_core::job::Shipment;
use keelfs_executor::archives::pack;
use keelfs_job_protocol::ids::{as_path, path_bytes, shipped_dir};
use keelfs_job_protocol::wire::{Packing, ShippedFile};
use keelfs_proto::fail;

const ARCHIVES: [(&str, Packing); 6] = [
    (".zip", Packing::Zip),
    (".jar", Packing::Zip),
    (".whl", Packing::Zip),
    (".tar", Packing::Tar),
    (".tar.gz", Packing::TarGzip),
    (".tgz", Packing::TarGzip),
];

/// Ships each file. Two different files must not have the same name in the working directory.
pub(crate) fn ship_all<'a>(
    client: &Client,
    shipments: impl Iterator<Item = &'a Shipment>,
) -> Result<Vec<ShippedFile>> {
    let (mut all, mut names) = (Vec::new(), BTreeSet::new());
    for shipment in shipments {
        let shipped = ship_one(client, shipment);
        let shipped =
            shipped.map_err(|error| error.context(format_args!("ship {:?}", shipment.source)))?;
        if names.insert(shipped.name.clone()) {
            all.push(shipped);
        } else if !all.contains(&shipped) {
            fail!(InvalidInput, "two shipped files are named {:?}", as_path(&shipped.name));
        }
    }
    Ok(all)
}

/// Ships the running program.
pub(crate) fn own_executable(client: &Client) -> Result<ShippedFile> {
    let shipped =
        File::open("/proc/self/exe").map_err(Error::from).and_then(|file| upload(client, file));
    let shipped = shipped.map_err(|error| error.context("ship this program"))?;
    Ok(ShippedFile { name: "program".into(), ..shipped })
}

/// Fails if a local file is missing.
pub(crate) fn check(shipment: &Shipment) -> Result<()> {
    let check = || match parse(&shipment.source)? {
        (path, _, _) if path.starts_with(b"hdfs://") => Result::<()>::Ok(()),
        (_, local, _) => Ok(local.metadata().map(drop)?),
    };
    check().map_err(|error| error.context(format_args!("ship {:?}", shipment.source)))
}

/// Takes `SOURCE#NAME` apart into the source as it was typed, the source as a local path, and the
/// name. A `#` in the name of a file that exists is an ordinary character.
fn parse(source: &Path) -> Result<(&[u8], &Path, &Path)> {
    let typed = source.as_os_str().as_bytes();
    let (path, name) =
        match typed.iter().rposition(|byte| *byte == b'#').filter(|_| !source.exists()) {
            Some(at) => (&typed[..at], Some(as_path(&typed[at + 1..]))),
            None => (typed, None),
        };
    let local = as_path(path.strip_prefix(b"file://").unwrap_or(path));
    let name = name.unwrap_or(local.file_name().unwrap_or_default().as_ref());
    if name.file_name() != Some(name.as_os_str()) {
        fail!(InvalidInput, "it needs a name without a slash; write SOURCE#NAME");
    }
    Ok((path, local, name))
}

fn ship_one(client: &Client, Shipment { source, unpack }: &Shipment) -> Result<ShippedFile> {
    let (path, local, name) = parse(source)?;
    let lowercase = path.to_ascii_lowercase();
    let mut packing =
        match ARCHIVES.iter().find(|(suffix, _)| lowercase.ends_with(suffix.as_bytes())) {
            _ if !unpack => Packing::None,
            Some((_, packing)) => *packing,
            None => fail!(
                InvalidInput,
                "an archive's name ends in .zip, .jar, .whl, .tar, .tar.gz or .tgz"
            ),
        };

    let shipped = if path.starts_with(b"hdfs://") {
        in_cluster(client, resolve(client.user(), as_path(path))?)?
    } else if local.is_dir() && !unpack {
        packing = Packing::Tar;
        upload(client, pack(local)?)?
    } else {
        upload(client, File::open(local)?)?
    };
    Ok(ShippedFile { name: path_bytes(name), packing: packing.into(), ..shipped })
}

fn digest(bytes: impl io::Read) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(bytes)?.finalize().to_string())
}

fn in_cluster(client: &Client, path: PathBuf) -> Result<ShippedFile> {
    Ok(ShippedFile {
        digest: digest(client.open(&path)?)?,
        path: path_bytes(path),
        ..ShippedFile::default()
    })
}

fn upload(client: &Client, mut file: File) -> Result<ShippedFile> {
    let digest = digest(&mut file)?;
    let path = shipped_dir(client.user()).join(&digest);
    // Touching the file shows whether it is there already. It also records this use, which keeps
    // the file from being pruned.
    match client.set_attributes(&path, &Attributes::new().modified(SystemTime::now())) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let options =
                CreateOptions::new().parents(true).overwrite(true).atomic(true).mode(0o600);
            let (mut writer, mut sent) = (client.create(&path, &options)?, blake3::Hasher::new());
            file.rewind()?;
            let mut input = io::BufReader::with_capacity(1 << 20, file);
            while let bytes @ [_, ..] = input.fill_buf()? {
                writer.write_all(bytes)?;
                let count = bytes.len();
                sent.update(bytes);
                input.consume(count);
            }
            if sent.finalize().to_string() != digest {
                fail!(Other, "it changed while it was being sent");
            }
            writer.close()?;
        }
        touched => touched?,
    }
    Ok(ShippedFile { digest, path: path_bytes(path), ..ShippedFile::default() })
}
