//! The description of a job: which logic it runs, on which files, and with which settings.

use std::path::{Path, PathBuf};

use keelfs_codec::file_format::Format;
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::read_options::as_list;
use keelfs_job_protocol::write_options::OutputKind;

use crate::sampler::Sampler;

/// A job to be run. Nothing is checked or read until a `Driver` gets it.
///
/// Paths are in the cluster, and relative ones start at `/user/NAME`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    #[doc(hidden)]
    pub logic: String,
    #[doc(hidden)]
    pub inputs: Vec<PathBuf>,
    #[doc(hidden)]
    pub side_inputs: Vec<PathBuf>,
    #[doc(hidden)]
    pub first: Option<Box<Job>>,
    #[doc(hidden)]
    pub generators: Option<u32>,
    #[doc(hidden)]
    pub output: Option<PathBuf>,
    #[doc(hidden)]
    pub properties: Properties,
    /// The properties of [`Job::with_default`], which even the generic options overrule.
    #[doc(hidden)]
    pub defaults: Properties,
    #[doc(hidden)]
    pub shipments: Vec<Shipment>,
    #[doc(hidden)]
    pub sampler: Option<Sampler>,
}

/// A file, directory or archive that is to be put into each task's working directory.
#[derive(Clone, Debug)]
pub struct Shipment {
    pub source: PathBuf,
    pub unpack: bool,
}

impl Job {
    /// Starts the description of a job. `logic` is the name under which the program has defined the
    /// job's logic with `Program::define`.
    pub fn new(logic: &str) -> Job {
        Job {
            logic: logic.into(),
            inputs: Vec::new(),
            side_inputs: Vec::new(),
            first: None,
            generators: None,
            output: None,
            properties: Properties::default(),
            defaults: Properties::default(),
            shipments: Vec::new(),
            sampler: None,
        }
    }

    /// Sets the job's name, which listings of jobs show.
    pub fn name(self, name: &str) -> Job {
        self.set(key::NAME, name)
    }

    /// Adds a file, a directory or a glob to read. Within a directory or a glob, names that start
    /// with `_` or `.` are skipped, and named in the status's
    /// [notes](keelfs_job_protocol::status::JobStatus::notes). Symbolic links are followed.
    pub fn input(mut self, pattern: impl AsRef<Path>) -> Job {
        self.inputs.push(pattern.as_ref().into());
        self
    }

    /// Reads every input file in this format, whatever the file's name. A file's first bytes must
    /// still agree with the format. This method, `header`, `separator`, `quotes` and `columns` are
    /// for logic that does not name a [reader](crate::logic::Logic::read).
    pub fn format(self, format: Format) -> Job {
        self.set(key::FORMAT, format)
    }

    /// Says whether each CSV file starts with a header. A header is not passed on as a record: a
    /// mapper finds it in [`Task::input_columns`](crate::task::Task::input_columns). If the job
    /// does not say, a CSV file is not split, and its first line is a record like any other.
    pub fn header(self, present: bool) -> Job {
        self.set(key::HEADER, present)
    }

    /// Sets the ASCII character between the fields of CSV, in place of a comma.
    pub fn separator(self, separator: char) -> Job {
        self.set(key::SEPARATOR, separator)
    }

    /// Says whether double quotes enclose fields in CSV and TSV. With `false`, a double quote is a
    /// character like any other.
    pub fn quotes(self, enclose_fields: bool) -> Job {
        self.set(key::QUOTES, enclose_fields)
    }

    /// Reads only these columns of CSV or Parquet, in this order. Each column is given by its name,
    /// or by its number, counted from 1.
    pub fn columns(self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Job {
        self.set(key::COLUMNS, as_list(columns))
    }

    /// Ends the records of [`Lines`](keelfs_formats::input::Lines) at `delimiter`, in place of line
    /// ends.
    pub fn record_delimiter(self, delimiter: &str) -> Job {
        self.set(key::RECORD_DELIMITER, delimiter)
    }

    /// Writes the part files as a table. Each line that the logic writes is a row: its fields have
    /// tabs between them, or it is a JSON object.
    pub fn output_format(self, kind: OutputKind) -> Job {
        self.set(key::OUTPUT_FORMAT, kind)
    }

    /// Names the columns of the [output table](Job::output_format), as in `cust,total:double`. The
    /// types matter only to Parquet: `string`, `int`, `double`, `bool`, `date`, `timestamp`,
    /// `timestamptz` and `decimal(DIGITS,SCALE)`.
    pub fn output_columns(self, columns: &str) -> Job {
        self.set(key::OUTPUT_COLUMNS, columns)
    }

    /// Has `Driver::run` run `first` before this job. The output of `first` is a temporary
    /// directory, which becomes this job's last input and is removed afterwards. `first` inherits
    /// the properties that it does not set itself, except for the number of reducers.
    pub fn input_from(self, first: Job) -> Job {
        Job { first: Some(Box::new(first)), ..self }
    }

    /// Adds files that are not split among the maps, and that any task may
    /// [open](crate::task::Task::side_input).
    pub fn side_input(mut self, pattern: impl AsRef<Path>) -> Job {
        self.side_inputs.push(pattern.as_ref().into());
        self
    }

    /// Runs this many maps with no input, for a [`map_loop`](crate::logic::Logic::map_loop) that
    /// generates its own records.
    pub fn generate(self, maps: u32) -> Job {
        Job { generators: Some(maps), ..self }
    }

    /// Sets the output directory, which the job makes. It must not exist, unless the job may
    /// [overwrite](Job::overwrite) it.
    pub fn output(self, path: impl AsRef<Path>) -> Job {
        Job { output: Some(path.as_ref().into()), ..self }
    }

    /// Allows the output directory to exist already. The old output is replaced only if the job
    /// succeeds.
    pub fn overwrite(self, overwrite: bool) -> Job {
        self.set(key::OVERWRITE, overwrite)
    }

    /// Sets the number of reduce tasks. By default, a job whose logic has a reducer gets one reduce
    /// task for each 256 MiB of input, and any other job gets none.
    pub fn reducers(self, count: u32) -> Job {
        self.set(key::REDUCES, count)
    }

    /// Partitions by ranges of keys, so that the part files, read in order of name, are sorted. The
    /// ranges come from a sample of the *input's* keys, so the mappers should keep keys as they
    /// are.
    pub fn total_order(self, sampler: Sampler) -> Job {
        Job { sampler: Some(sampler), ..self }
    }

    /// Sets a property of the job. The value overrules one from `-D` on the command line.
    pub fn set(mut self, key: &str, value: impl ToString) -> Job {
        self.properties.set(key, value);
        self
    }

    /// Sets a default for a property. Both `-D` on the command line and [`set`](Job::set) overrule
    /// it.
    pub fn with_default(mut self, key: &str, value: impl ToString) -> Job {
        self.defaults.set(key, value);
        self
    }

    /// Puts a local file or directory into each task's working directory. `hdfs:///path` names a
    /// file in the cluster, and `SOURCE#NAME` gives it another name. A directory needs the feature
    /// `archives`.
    pub fn file(mut self, source: impl AsRef<Path>) -> Job {
        self.shipments.push(Shipment { source: source.as_ref().into(), unpack: false });
        self
    }

    /// Like [`file`](Job::file), but unpacks a `.zip`, `.jar`, `.whl`, `.tar`, `.tar.gz` or `.tgz`,
    /// so that tasks see it as a directory.
    pub fn archive(mut self, source: impl AsRef<Path>) -> Job {
        self.shipments.push(Shipment { source: source.as_ref().into(), unpack: true });
        self
    }
}
