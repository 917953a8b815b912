//! Counting the steps of the scheduler's loops in tests.

#[cfg(test)]
thread_local!(pub(crate) static LOOKS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

/// Counts one step of a loop, so that a test can measure work without a clock.
pub(crate) fn look() {
    #[cfg(test)]
    LOOKS.set(LOOKS.get() + 1);
}
