//! A library for `LD_PRELOAD` that moves a process's time of day by `CLOCK_SKEW_SECONDS`.

use std::ffi::{c_int, c_long, c_void};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: *mut c_void = -1isize as *mut c_void;

type GetTime = unsafe extern "C" fn(c_int, *mut [c_long; 2]) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const std::ffi::c_char) -> Option<GetTime>;
}

/// # Safety
///
/// `time` must point to a `timespec`, as for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut [c_long; 2]) -> c_int {
    static SETUP: std::sync::OnceLock<(GetTime, c_long)> = std::sync::OnceLock::new();
    let (real, skew) = SETUP.get_or_init(|| {
        // SAFETY: the name ends in NUL, and the symbol is a function of the declared type.
        let real = unsafe { dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()) };
        (real.unwrap(), std::env::var("CLOCK_SKEW_SECONDS").unwrap().parse().unwrap())
    });
    // SAFETY: the caller vouches for `time`, which the real function fills when it succeeds.
    unsafe {
        let result = real(clock, time);
        if result == 0 && clock == CLOCK_REALTIME {
            (*time)[0] += skew;
        }
        result
    }
}
