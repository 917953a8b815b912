//! An `eprintln!` that ignores errors, since the reader of standard error may have gone.

/// Replaces the standard `eprintln!` in this crate. The standard macro panics at a closed pipe, as
/// in `keelfs ... 2>&1 | head`, which would leave the command's work half done.
macro_rules! eprintln {
    ($($argument:tt)*) => {{
        let line = format!("{}\n", format_args!($($argument)*));
        _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}
