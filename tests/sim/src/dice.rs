//! The one source of every random choice in a run.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::SmallRng;
use rand::{Rng, RngCore, SeedableRng};

thread_local! {
    static GENERATOR: RefCell<SmallRng> = RefCell::new(SmallRng::seed_from_u64(0));
}

pub(crate) fn seed(seed: u64) {
    GENERATOR.set(SmallRng::seed_from_u64(seed));
}

pub(crate) fn number() -> u64 {
    GENERATOR.with_borrow_mut(RngCore::next_u64)
}

pub(crate) fn within<T: SampleUniform>(range: impl SampleRange<T>) -> T {
    GENERATOR.with_borrow_mut(|generator| generator.random_range(range))
}

pub(crate) fn one_in(times: u32) -> bool {
    within(0..times) == 0
}

/// One of `choices`, if there are any.
pub(crate) fn choose<T>(choices: impl IntoIterator<Item = T>) -> Option<T> {
    let mut choices = Vec::from_iter(choices);
    (!choices.is_empty()).then(|| choices.swap_remove(within(0..choices.len())))
}

pub(crate) fn pick<T, const N: usize>(choices: [T; N]) -> T {
    choose(choices).expect("there is a choice")
}

/// A number from `least` to `most`, with each doubling equally likely. So small values are common,
/// and large ones still come up.
pub(crate) fn skewed(least: u64, most: u64) -> u64 {
    let doublings = within(0..=(most / least).ilog2());
    let low = least << doublings;
    within(low..=most.min(2 * low))
}

/// A [`skewed`] number of milliseconds.
pub(crate) fn millis(least: u64, most: u64) -> Duration {
    Duration::from_millis(skewed(least, most))
}

pub(crate) fn bytes(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    GENERATOR.with_borrow_mut(|generator| generator.fill_bytes(&mut bytes));
    bytes.into()
}
