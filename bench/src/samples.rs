//! The rates of one contestant over several rounds.

use std::fmt;
use std::time::Duration;

/// The measured rates in MB/s, sorted.
#[derive(Default)]
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn add(&mut self, bytes: u64, time: Duration) {
        self.0.push(bytes as f64 / 1e6 / time.as_secs_f64());
        self.0.sort_by(f64::total_cmp);
    }

    pub(crate) fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        write!(f, "{:5.0} MB/s ({least:.0} to {most:.0})", self.median())
    }
}
