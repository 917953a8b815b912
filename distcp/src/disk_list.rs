//! Lists of messages in a file, each message after its length. The driver keeps the lists that grow
//! with the tree in this way, so that they take no memory.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use keelfs_client::{Error, Result};
use prost::Message;

/// Encodes a message after its length.
pub(crate) fn frame(message: &impl Message) -> Vec<u8> {
    let mut frame = (message.encoded_len() as u32).to_be_bytes().to_vec();
    message.encode(&mut frame).expect("a Vec grows");
    frame
}

/// Decodes framed messages until `from` ends.
pub(crate) fn messages<M: Message + Default>(
    mut from: impl BufRead,
) -> impl Iterator<Item = Result<M>> {
    let mut next = move || -> io::Result<Option<M>> {
        if from.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        from.read_exact(&mut bytes)?;
        Ok(Some(M::decode(bytes::Bytes::from(bytes))?))
    };
    std::iter::from_fn(move || next().map_err(Error::from).transpose())
}

/// A list in a nameless temporary file, which can be read while it grows.
pub(crate) struct DiskList<M> {
    file: RefCell<BufWriter<File>>,
    end: Cell<u64>,
    _of: PhantomData<M>,
}

impl<M: Message + Default> DiskList<M> {
    pub(crate) fn new() -> Result<DiskList<M>> {
        let file = BufWriter::new(tempfile::tempfile().map_err(list_error)?);
        Ok(DiskList { file: file.into(), end: Cell::new(0), _of: PhantomData })
    }

    pub(crate) fn push(&self, message: &M) -> Result<()> {
        let frame = frame(message);
        self.end.set(self.end() + frame.len() as u64);
        self.file.borrow_mut().write_all(&frame).map_err(list_error)
    }

    /// Where the next message will start.
    pub(crate) fn end(&self) -> u64 {
        self.end.get()
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<impl Iterator<Item = Result<M>>> {
        let mut file = self.file.borrow_mut();
        file.flush().map_err(list_error)?;
        let section = Section { file: file.get_ref().try_clone()?, at: range.start };
        Ok(messages(BufReader::new(section.take(range.end - range.start))))
    }

    pub(crate) fn all(&self) -> Result<impl Iterator<Item = Result<M>>> {
        self.read(0..self.end())
    }
}

fn list_error(error: io::Error) -> Error {
    Error::from(error).context(format_args!("keep the list of files in {:?}", std::env::temp_dir()))
}

/// Reads without moving the offset at which the file is written.
struct Section {
    file: File,
    at: u64,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|read| self.at += *read as u64)
    }
}
