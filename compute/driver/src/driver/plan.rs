//! Turning a job into a submission. Whatever can be found wrong beforehand is found here.

use std::path::PathBuf;

use keelfs_builtin::registry;
use keelfs_client::Result;
use keelfs_compute_core::input_listing::{self, ListedFile};
use keelfs_compute_core::job::Job;
use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_compute_core::logic::Logic;
use keelfs_compute_core::splits::{self, LocatedFile};
use keelfs_formats::output::{Text, writer};
use keelfs_job_protocol::error::typed;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_job_protocol::logic_name::STREAMING;
use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::staging::check_output;
use keelfs_job_protocol::tuning::{JobSettings, MAPS_MAX};
use keelfs_job_protocol::wire::{FileSet, Spec, Split, Submission};
use keelfs_proto::fail;

use super::Driver;
use crate::ship;

const BYTES_PER_REDUCE: u64 = 256 << 20;
const DEFAULT_REDUCES_MAX: u64 = 1000;

impl Driver {
    pub(crate) fn output_of(&self, job: &Job) -> Result<PathBuf> {
        match &job.output {
            Some(output) => input_listing::resolve(self.client()?.user(), output),
            None => fail!(InvalidInput, "the job has no output"),
        }
    }

    /// Checks all that can be checked without the cluster, and returns the job's full properties,
    /// its settings and its logic.
    pub(crate) fn check(&self, job: &Job) -> Result<(Properties, JobSettings, Logic)> {
        let mut properties = job.properties.clone();
        properties.inherit(&self.defaults.properties);
        properties.inherit(&job.defaults);
        properties.check_supported(job.logic == STREAMING)?;
        let tuning = JobSettings::of(&properties)?;
        let logic = self.definitions.logic(&job.logic, &properties).map_err(typed)?;
        if let Some(reduces) =
            tuning.reduces.filter(|_| logic.reduce.is_some() && !logic.maps_write_parts)
        {
            registry::check_reduces(&job.logic, reduces)?;
        }
        if (job.inputs.is_empty() && job.first.is_none()) == job.generators.is_none() {
            fail!(InvalidInput, "a job needs either inputs or maps that generate records");
        }
        job.first.as_ref().map(|first| self.check(first)).transpose()?;
        job.shipments.iter().try_for_each(ship::check)?;
        Ok((properties, tuning, logic))
    }

    /// Lists the job's input, cuts it into splits and ships the job's files.
    pub(crate) fn plan(&self, job: &Job) -> Result<Submission> {
        let (mut properties, tuning, _) = self.check(job)?;
        let (client, output) = (self.client()?, self.output_of(job)?);
        let mut listed = JobInputs::list(client, job, tuning.recursive)?;
        let read = Vec::from_iter(listed.paths());
        client.block_on(async |client| {
            check_output(client, &output, tuning.overwrite, &read).await
        })?;
        registry::prepare(&job.logic, &mut properties, &mut listed).map_err(typed)?;
        let tuning = JobSettings::of(&properties)?;
        let mut logic = self.definitions.logic(&job.logic, &properties).map_err(typed)?;
        let lines = std::mem::replace(&mut logic.output, Box::new(Text::new()));
        writer(&tuning.output, lines, &logic.shape, tuning.memory[0]).map_err(typed)?;

        let files: Vec<LocatedFile> = client.block_on(async |client| {
            input_listing::locate(client, &listed.inputs, logic.input()).await
        })?;
        let mut splits = match (job.generators, registry::lines_per_map(&properties)?) {
            (Some(maps), _) => vec![Split::default(); maps.min(MAPS_MAX + 1) as usize],
            (None, Some(lines)) => {
                let open = |file: &_| listed.open(file, logic.input(), &tuning);
                splits::by_lines(&files, lines, open).map_err(typed)?
            }
            (None, None) => splits::plan(&files, &tuning)?,
        };
        let set = |files: Vec<ListedFile>| FileSet {
            files: files.into_iter().map(|file| file.planned).collect(),
        };
        let mut spec = Spec {
            logic: registry::name_for_nodes(&job.logic, &properties),
            output: path_bytes(&output),
            side_inputs: listed.side_inputs.into_iter().map(set).collect(),
            notes: listed.notes,
            ..Spec::default()
        };
        if job.logic == STREAMING {
            // Hadoop numbers its maps, and so their part files, from the largest split down.
            let bytes = |split: &Split| split.pieces.iter().map(|p| p.end - p.start).sum::<u64>();
            splits.sort_by_key(|split| std::cmp::Reverse(bytes(split)));
        }
        let bytes: u64 = files.iter().map(|located| located.file.length).sum();
        let by_size = bytes.div_ceil(BYTES_PER_REDUCE).clamp(1, DEFAULT_REDUCES_MAX) as u32;
        spec.maps = splits.len() as u32;
        spec.reduces = tuning.reduces.unwrap_or(if logic.reduce.is_some() { by_size } else { 0 });
        spec.total_order = job.sampler.is_some();
        if let Some(sampler) = job.sampler.filter(|_| spec.reduces > 1) {
            let points = sampler.split_points(client, &files, &logic, &tuning, spec.reduces);
            spec.split_points = points.map_err(typed)?;
        }

        spec.shipped =
            ship::ship_all(client, job.shipments.iter().chain(&self.defaults.shipments))?;
        if registry::definition(&job.logic).is_none() && !self.local {
            spec.program = Some(ship::own_executable(client)?);
        }
        spec.properties = properties.0;
        spec.umask = Some(client.umask());
        Ok(Submission { nonce: rand::random(), spec: Some(spec), splits, ..Submission::default() })
    }
}
