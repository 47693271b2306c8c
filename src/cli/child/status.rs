//! Passes a command's exit status on as our own.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

/// Returns the exit code as a shell gives it: for a command that a signal killed, 128 plus the signal's number.
pub fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// Returns the status of a command that exited with this code.
pub(super) fn exited_with(code: i32) -> ExitStatus {
    ExitStatus::from_raw(code << 8)
}

/// Returns the code for us to exit with. If a signal killed the command, this process dies of the same signal
/// instead, because a parent can tell the difference. A core dump is not repeated.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal()
        && !status.core_dumped()
    {
        // SAFETY: both calls take any signal number, and nothing is left to do in this process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    code(status) as u8
}
