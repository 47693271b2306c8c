//! Keeps one resource that hangs or is crowded from hurting the reads of any other.
//!
//! Every read holds a [`Permit`], which is a seat in the bounded share of the resource that it reads, and some of the
//! budget of file descriptors. Waiting for a permit stops the job's [`RunClock`]. Calls that can block run on threads
//! that serve nothing but reads, and such a thread keeps its seats for as long as it hangs.

mod budget;
mod clock;
mod mounts;
mod permit;
mod resource;
mod share;
mod stagger;
mod threads;

pub use budget::{has_few_descriptors, is_shortage};
pub use clock::RunClock;
pub use permit::{Need, Permit, PermitError, abandonment, follow_links};
pub use stagger::Stagger;
pub use threads::{block_on, compute, on_reader_runtime, on_reader_thread};
