//! Constants that the simulation may change.
//!
//! A simulated cluster lives for a minute and holds a few hundred files. With the real constants it
//! would never fill a log segment or send a second page of a block report, so each seed draws its
//! own values. Without the `simulation` feature, [`Knob::or`] is its argument.

/// A constant that the simulation may change.
#[derive(Clone, Copy, Debug)]
pub enum Knob {
    /// The size of a segment of the edit log.
    SegmentBytes,
    /// The replicas in one page of a full block report.
    ReportPage,
    /// The largest tree whose removal is checked inside the edit.
    InlineNames,
    /// The feature level at which a new cluster starts.
    FoundingLevel,
    /// How many queries in a row a client sends to the leader before it turns to a follower.
    QueryStreak,
}

#[cfg(feature = "simulation")]
static VALUES: std::sync::OnceLock<[usize; 5]> = std::sync::OnceLock::new();

impl Knob {
    /// The constant's value, which is `real` outside a simulation.
    #[inline]
    pub fn or(self, real: usize) -> usize {
        #[cfg(feature = "simulation")]
        if let Some(values) = VALUES.get() {
            return values[self as usize];
        }
        real
    }

    /// Sets every knob for the life of this process, in the order of the variants.
    #[cfg(feature = "simulation")]
    pub fn set_all(values: [usize; 5]) {
        VALUES.set(values).expect("a process runs one simulation");
    }
}
