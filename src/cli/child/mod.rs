//! Runs the user's command as if we were not there: its input, output, signals and exit status pass through.

mod input;
mod signals;
mod spawn;
mod status;
mod supervise;
mod tail;

pub use input::Input;
pub use signals::Signals;
pub use status::{code, end_like};
pub use supervise::{Ended, run};
pub use tail::Tail;
