//! Images and log segments as JSON, one object on a line. Fields have the names of the schema.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::LazyLock;

use keelfs_disk::{Disk, Engine};
use keelfs_meta::State;
use keelfs_meta::schema::{Block, Inode};
use keelfs_meta::store::{OmitDefaults, RowForm, SectionLayout, dump_bytes};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind};
use serde_json::{Map, Value, json};

use super::checkpoints::Checkpoints;
use super::directory::{IMAGES, LOG};
use super::errors::{damaged, naming, too_new};
use super::image::{self, Part};
use super::log;
use crate::schema;

static SCHEMA: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let sets = [keelfs_proto::wire::DESCRIPTORS, schema::DESCRIPTORS].concat();
    DescriptorPool::decode(&sets[..]).expect("the build checked the schema")
});

/// Writes out an image, a backup or a log segment; or the newest image and all the segments in a
/// NameNode's directory. It changes nothing.
pub fn dump(path: &Path, out: &mut impl Write) -> io::Result<()> {
    let disk = Disk::new(Engine::Plain);
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = Checkpoints::existing(&disk, &path.join(IMAGES)).newest_first()?;
        files.truncate(1);
        files.extend(log::segment_paths(&disk, &path.join(LOG))?);
    }
    files.iter().try_for_each(|file| dump_file(file, out).map_err(naming(file)))
}

fn dump_file(path: &Path, out: &mut impl Write) -> io::Result<()> {
    let mut line = |value: Value| writeln!(out, "{value}");
    let mut start = Vec::new();
    fs::File::open(path)?.take(8).read_to_end(&mut start)?;
    if start == log::MAGIC {
        let records = log::read_records(&fs::read(path)?)?;
        return records
            .iter()
            .try_for_each(|record| line(message("Record", &record.encode_to_vec())?));
    }
    if start != image::MAGIC {
        return Err(damaged("it is neither an image nor a log segment".into()));
    }
    // Verify the image's checksum in a first pass, because damaged rows cannot be decoded safely.
    image::scan(fs::File::open(path)?, |_| Ok(()))?;
    image::scan(fs::File::open(path)?, |part| match part {
        Part::Header(header) => line(json!({ "image": message("ImageHeader", header)? })),
        Part::Row { tag, key, row } => {
            let SectionLayout { table, row_type, dump_key } =
                State::section_layout(tag).ok_or_else(|| too_new("a table"))?;
            let mut parts = Vec::new();
            dump_key(&mut key.into(), &mut parts);
            let row = match row_type {
                "()" => Value::Null,
                "u32" | "u64" => u64::decode(row)?.into(),
                "String" | "Bytes" => dump_bytes(&Vec::<u8>::decode(row)?),
                "Inode" => in_full::<Inode>(row_type, row)?,
                "Block" => in_full::<Block>(row_type, row)?,
                name => message(name, row)?,
            };
            line(json!({ "table": table, "key": parts, "row": row }))
        }
    })
}

fn in_full<V: Message + Default>(name: &str, row: &[u8]) -> io::Result<Value>
where
    OmitDefaults: RowForm<V>,
{
    // Check that the row decodes. `OmitDefaults` assumes a valid row, and a file may hold anything.
    V::decode(row)?;
    message(name, &OmitDefaults::decode(row).encode_to_vec())
}

fn message(name: &str, bytes: &[u8]) -> io::Result<Value> {
    let find = |package: &str| SCHEMA.get_message_by_name(&format!("{package}.{name}"));
    let descriptor = ["keelfs.namenode.v1", "keelfs.meta.v1", "keelfs.v1"]
        .into_iter()
        .find_map(find)
        .expect("the schema has it");
    object(&DynamicMessage::decode(descriptor, bytes)?)
}

/// Fields that have their default value are left out.
fn object(message: &DynamicMessage) -> io::Result<Value> {
    let fields =
        message.fields().map(|(field, held)| Ok((field.name().into(), value(&field, held)?)));
    fields.collect::<io::Result<Map<_, _>>>().map(Value::Object)
}

fn value(field: &FieldDescriptor, held: &prost_reflect::Value) -> io::Result<Value> {
    use prost_reflect::Value as Held;
    Ok(match (held, field.kind()) {
        (Held::Bytes(bytes), _) => match field.full_name() {
            "keelfs.namenode.v1.LogEntry.edit" | "keelfs.namenode.v1.Edits.edits" => {
                message("Edit", bytes)?
            }
            "keelfs.meta.v1.Request.change" => message("Change", bytes)?,
            _ => dump_bytes(bytes),
        },
        (Held::Message(inner), _) => object(inner)?,
        (Held::List(items), _) => {
            items.iter().map(|item| value(field, item)).collect::<io::Result<_>>()?
        }
        (Held::EnumNumber(number), Kind::Enum(names)) => {
            names.get_value(*number).map_or((*number).into(), |known| known.name().into())
        }
        (Held::Bool(flag), _) => (*flag).into(),
        (Held::I32(number), _) => (*number).into(),
        (Held::I64(number), _) => (*number).into(),
        (Held::U32(number), _) => (*number).into(),
        (Held::U64(number), _) => (*number).into(),
        (Held::String(text), _) => text.as_str().into(),
        _ => unreachable!("the schema has no floats or maps"),
    })
}
