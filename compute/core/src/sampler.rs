//! Choosing the ranges of a total order from a sample of the input's keys.

use bytes::Bytes;
use keelfs_client::blocking::Client;
use keelfs_formats::input::{self, Source};
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::tuning::JobSettings;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::logic::Logic;
use crate::order::ByteOrder;
use crate::splits::{LocatedFile, piece};

/// The input is sampled in pieces of at most this size, however large its splits are.
const PIECE_BYTES_MAX: u64 = 4 << 20;
/// Sampled keys are cut to this length if the order is that of bytes, where the start of a key is
/// as good a boundary as all of it.
const KEY_BYTES_MAX: usize = 256;

/// How to sample the keys of a job's input.
///
/// Each kind takes about `keys` keys from up to `places` pieces of the input, which are spread
/// evenly over it and are at most 4 MiB long, unless their file cannot be split. Equal input gives
/// equal samples.
// The `Debug` text goes into the digest in a workflow's receipt, so renaming a field or a method's
// variant makes every stored output of a sort look stale.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    kind: SamplingMethod,
    keys: usize,
    places: usize,
}

#[derive(Clone, Copy, Debug)]
enum SamplingMethod {
    Split,
    Interval,
    Random,
}

impl Sampler {
    /// Takes the first keys of each piece. This reads the least.
    pub fn split(keys: usize, places: usize) -> Sampler {
        Sampler { kind: SamplingMethod::Split, keys, places }
    }

    /// Takes keys at even intervals through each piece. This suits input that is nearly sorted.
    pub fn interval(keys: usize, places: usize) -> Sampler {
        Sampler { kind: SamplingMethod::Interval, keys, places }
    }

    /// Takes keys at random, from pieces that are read whole.
    pub fn random(keys: usize, places: usize) -> Sampler {
        Sampler { kind: SamplingMethod::Random, keys, places }
    }

    /// Samples the input, and returns the key at which each partition after the first starts. An
    /// input with no records gives none.
    #[doc(hidden)]
    pub fn split_points(
        self,
        client: &Client,
        files: &[LocatedFile],
        logic: &Logic,
        tuning: &JobSettings,
        partitions: u32,
    ) -> Result<Vec<Bytes>> {
        let bytes: u64 = files.iter().map(|located| located.file.length).sum();
        let size = (bytes / self.places.max(1) as u64).clamp(1, PIECE_BYTES_MAX);
        let cuts =
            files.iter().filter(|located| located.file.length > 0).flat_map(|file| file.cut(size));
        let cuts: Vec<_> = cuts.collect();
        let places = self.places.max(1).min(cuts.len());
        let key_bytes = if logic.order.is_some() { usize::MAX } else { KEY_BYTES_MAX };

        let mut keys = Vec::new();
        for place in 0..places {
            let piece = piece(&cuts[place * cuts.len() / places]);
            let mut source = Source::open(client, &piece, tuning, false, None)?;
            source.is_sample = true;
            let mut sample = Sample::new(self.kind, self.keys.div_ceil(places).max(1));
            let read = input::open(logic.input(), source).and_then(|mut records| {
                while sample.wants_more() && records.advance()? {
                    sample.offer(&records.key()[..records.key().len().min(key_bytes)]);
                }
                Ok(())
            });
            // A sample may start within a quoted field, and so see a malformed record that is not
            // there. If a record is truly bad, the task that reads it says so.
            read.or_else(|error| if Fatal::is_cause_of(&error) { Ok(()) } else { Err(error) })?;
            keys.append(&mut sample.keys);
        }
        let order = logic.order.as_deref().unwrap_or(&ByteOrder);
        keys.sort_unstable_by(|a, b| order.compare(a, b));
        let point = |partition| keys.get(partition * keys.len() / partitions as usize).cloned();
        Ok((1..partitions as usize).filter_map(point).collect())
    }
}

/// The keys that are sampled from one piece, whose number of records is not known beforehand.
struct Sample {
    kind: SamplingMethod,
    size: usize,
    keys: Vec<Bytes>,
    seen: usize,
    interval: usize,
    random: StdRng,
}

impl Sample {
    fn new(kind: SamplingMethod, size: usize) -> Sample {
        Sample {
            kind,
            size,
            keys: Vec::new(),
            seen: 0,
            interval: 1,
            random: StdRng::seed_from_u64(0),
        }
    }

    fn wants_more(&self) -> bool {
        !matches!(self.kind, SamplingMethod::Split) || self.seen < self.size
    }

    fn offer(&mut self, key: &[u8]) {
        match self.kind {
            SamplingMethod::Random if self.seen >= self.size => {
                if let Some(slot) = self.keys.get_mut(self.random.random_range(0..=self.seen)) {
                    *slot = Bytes::copy_from_slice(key);
                }
            }
            _ if self.seen.is_multiple_of(self.interval) => {
                self.keys.push(Bytes::copy_from_slice(key))
            }
            _ => {}
        }
        self.seen += 1;
        // Only an interval sample gets this large. It drops every other key, and goes on half as
        // fast.
        if self.keys.len() == 2 * self.size {
            self.keys = self.keys.drain(..).step_by(2).collect();
            self.interval *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(kind: SamplingMethod) -> Vec<u8> {
        let mut sample = Sample::new(kind, 4);
        (0..100).for_each(|key| _ = sample.wants_more().then(|| sample.offer(&[key])));
        sample.keys.concat()
    }

    #[test]
    fn each_kind_takes_its_keys_from_where_it_says() {
        assert_eq!(sample(SamplingMethod::Split), [0, 1, 2, 3]);
        assert_eq!(sample(SamplingMethod::Interval), [0, 16, 32, 48, 64, 80, 96]);
        let random = sample(SamplingMethod::Random);
        assert!(random.len() == 4 && random.iter().any(|key| *key > 50), "{random:?}");
    }
}
