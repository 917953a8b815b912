//! The C library's clocks and randomness, replaced for this executable.
//!
//! KeelFS takes these from `keelfs-os`, but its dependencies do not: `hyper` reads the clock,
//! `openraft` draws its election timeouts, and Tokio's `select!` and every `HashMap` are seeded by
//! `getrandom`. The linker prefers the definitions here to the C library's.

use std::cell::Cell;
use std::time::Duration;

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};

thread_local! {
    /// The monotonic clock and the time of day of the running process. Until they are first set,
    /// the real ones show.
    static CLOCKS: Cell<Option<(Duration, Duration)>> = const { Cell::new(None) };
    static RANDOM: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn seed(seed: u64) {
    RANDOM.set(seed);
}

pub(super) fn set_clocks(monotonic: Duration, since_epoch: Duration) {
    CLOCKS.set(Some((monotonic, since_epoch)));
}

/// The time of day of the running process.
pub(super) fn since_epoch() -> Duration {
    CLOCKS.get().unwrap_or_default().1
}

/// # Safety
///
/// `time` must be valid for a write, as for the function that this replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    let Some((monotonic, since_epoch)) = CLOCKS.get() else {
        // SAFETY: the kernel writes only to `time`, for which the caller vouches.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int };
    };
    let now = if clock == libc::CLOCK_REALTIME { since_epoch } else { monotonic };
    // SAFETY: the caller vouches for `time`.
    unsafe {
        time.write(timespec { tv_sec: now.as_secs() as _, tv_nsec: now.subsec_nanos().into() })
    };
    0
}

/// # Safety
///
/// `buffer` must be valid for `length` bytes of writes, as for the function that this replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, _flags: c_uint) -> ssize_t {
    for at in 0..length {
        // Knuth's linear congruential generator, whose top byte is its best.
        RANDOM
            .set(RANDOM.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        // SAFETY: `at` is below `length`, for which the caller vouches.
        unsafe { buffer.cast::<u8>().add(at).write((RANDOM.get() >> 56) as u8) };
    }
    length as ssize_t
}
