//! A library for `LD_PRELOAD`. It moves a process's time of day by the seconds in the file
//! `CLOCK_SKEW_FILE`, and with `SHORT_WRITES` has each positioned write take only a part.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: *mut c_void = -1isize as *mut c_void;
/// Direct writes must stay multiples of this.
const PAGE: usize = 4096;

type GetTime = unsafe extern "C" fn(c_int, *mut [c_long; 2]) -> c_int;
type WriteAt = unsafe extern "C" fn(c_int, *const c_void, usize, i64) -> isize;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// # Safety
///
/// `F` must be the type of the C library's function `name`.
unsafe fn real<F>(name: &CStr) -> F {
    // SAFETY: the name ends in NUL, and the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&dlsym(RTLD_NEXT, name.as_ptr())) }
}

/// # Safety
///
/// `time` must point to a `timespec`, as for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut [c_long; 2]) -> c_int {
    static REAL: std::sync::OnceLock<GetTime> = std::sync::OnceLock::new();
    let skew = || {
        std::fs::read_to_string(std::env::var_os("CLOCK_SKEW_FILE")?).ok()?.parse::<c_long>().ok()
    };
    // SAFETY: that is the function's type. The caller vouches for `time`, which it fills on success.
    unsafe {
        let result = REAL.get_or_init(|| real(c"clock_gettime"))(clock, time);
        if result == 0 && clock == CLOCK_REALTIME {
            (*time)[0] += skew().unwrap_or(0);
        }
        result
    }
}

/// # Safety
///
/// `bytes` must point to `count` bytes, as for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite64(
    file: c_int,
    bytes: *const c_void,
    mut count: usize,
    offset: i64,
) -> isize {
    if let Some(note) = std::env::var_os("SHORT_WRITES").filter(|_| count != PAGE) {
        count =
            count.div_ceil(2).next_multiple_of(if count.is_multiple_of(PAGE) { PAGE } else { 1 });
        std::fs::write(note, []).unwrap();
    }
    // SAFETY: that is the function's type, and it reads no more than the caller vouched for.
    unsafe { real::<WriteAt>(c"pwrite64")(file, bytes, count, offset) }
}
