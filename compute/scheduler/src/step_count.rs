//! Counting the steps of the scheduler's loops in tests.

#[cfg(test)]
thread_local!(pub(crate) static STEPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

/// Counts one step of a loop, so that a test can measure work without a clock.
pub(crate) fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}
