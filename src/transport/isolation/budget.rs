//! What all reads together may use of this process's file descriptors, and of the machine's processes.

use std::{io, sync::LazyLock};

use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

const MAX_PROCESSES: usize = 256;
/// Below this budget, connections that are kept idle could use up the descriptors that are not in the budget.
const FEW_DESCRIPTORS: usize = 2048;

/// Reads get half of the limit on open files. The rest is for the store, the server, the sinks and idle connections.
pub(super) static DESCRIPTOR_BUDGET: LazyLock<usize> = LazyLock::new(|| {
    let max_open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (max_open_files / 2).clamp(16, 32_768) as usize
});

pub(super) static DESCRIPTORS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*DESCRIPTOR_BUDGET));
pub(super) static PROCESSES: Semaphore = Semaphore::const_new(MAX_PROCESSES);

pub fn has_few_descriptors() -> bool {
    *DESCRIPTOR_BUDGET < FEW_DESCRIPTORS
}

/// Whether an error says that this process or machine has run out of descriptors, which is no fault of what is read.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
