//! A job's input files, after they have been listed and before they are cut into splits.

use std::path::Path;

use keelfs_client::blocking::Client;
use keelfs_formats::input::{self, InputFormat, Records, Source};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{PlannedFile, SplitPiece};

use crate::input_listing::{self, ListedFile, Listing};
use crate::job::Job;

/// The notes name at most this many files of each kind, and only count the others.
const NAMED_MAX: usize = 20;

/// What a built-in job may look at and change before its tasks are planned.
pub struct JobInputs<'a> {
    client: &'a Client,
    /// The files of each input.
    pub inputs: Vec<Vec<ListedFile>>,
    pub side_inputs: Vec<Vec<ListedFile>>,
    /// Remarks for the job's summary, such as which files were skipped.
    pub notes: Vec<String>,
}

impl<'a> JobInputs<'a> {
    pub fn list(
        client: &'a Client,
        job: &Job,
        recursive: bool,
    ) -> keelfs_client::Result<JobInputs<'a>> {
        let patterns = [&job.inputs[..], &job.side_inputs].concat();
        let listings = client
            .block_on(async |client| input_listing::list_all(client, &patterns, recursive).await)?;
        let notes = notes(&listings);
        let mut inputs: Vec<_> = listings.into_iter().map(|listing| listing.files).collect();
        let side_inputs = inputs.split_off(job.inputs.len());
        Ok(JobInputs { client, inputs, side_inputs, notes })
    }

    /// The paths of all files of the inputs and the side inputs.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs
            .iter()
            .chain(&self.side_inputs)
            .flatten()
            .map(|file| as_path(&file.planned.path))
    }

    /// Opens a whole file as records.
    pub fn open(
        &self,
        file: &PlannedFile,
        format: &dyn InputFormat,
        tuning: &JobSettings,
    ) -> Result<Box<dyn Records>> {
        let piece =
            SplitPiece { file: Some(file.clone()), end: file.length, ..SplitPiece::default() };
        input::open(format, Source::open(self.client, &piece, tuning, false, None)?)
    }
}

fn notes(listings: &[Listing]) -> Vec<String> {
    let skipped = listings.iter().flat_map(|listing| &listing.skipped);
    let skipped = skipped.map(|(path, reason)| format!("skipped {path:?}: {reason}"));
    let files = listings.iter().flat_map(|listing| &listing.files).map(|file| &file.planned);
    let open = files.filter(|file| file.being_written).map(|file| {
        let (path, length) = (as_path(&file.path), file.length);
        format!("{path:?} is being written: read the whole records in its first {length} bytes")
    });
    let mut notes = shortened(skipped, "were skipped");
    notes.extend(shortened(open, "are being written"));
    notes
}

fn shortened(mut notes: impl Iterator<Item = String>, what: &str) -> Vec<String> {
    let mut named: Vec<_> = notes.by_ref().take(NAMED_MAX).collect();
    named.extend(
        Some(notes.count()).filter(|more| *more > 0).map(|more| format!("{more} more {what}")),
    );
    named
}
