//! Tasks: work that reports in, and that counts as done only once something other than its worker has confirmed it.
//!
//! A *worker* is the script or agent that does the work. A *run* is one attempt at a *key*, which names a piece of
//! work. An *instance* is one host or copy that reports under a task's name, and a *node* is one roundsman daemon.
//!
//! Everything that changes a task or one of its runs does so in a `TaskTransaction`, which holds that task's lock
//! from its first read until its commit.

mod background;
mod checks;
mod commit;
mod evidence;
mod go_ahead;
mod instances;
mod leases;
mod machine;
mod memory_task;
mod proof;
mod receipt;
mod reports;
mod requests;
mod run;
mod run_end;
mod runs;
mod sealing;
mod service;
mod task_transaction;
mod timers;
mod tool_calls;
mod tool_keys;
mod unknown_names;
mod verify;
mod watch;
mod wording;

pub use evidence::MAX_FILE_BYTES;
pub use go_ahead::UnsentGoAhead;
pub use machine::{Decision, Refusal};
pub use memory_task::MemoryTask;
pub use reports::{Event as ReportEvent, Report};
pub use requests::{Begin, BeginOptions, Progress, Runtime, Sender};
pub use run::{Run, State};
pub use runs::Begun;
pub use service::Tasks;
pub use tool_calls::{Answers, BeginCall, CallEnding, EndCall, MAX_CALL_BYTES};
