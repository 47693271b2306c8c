//! The daemon's loop: running what is due, reloading, and watching over itself. Start at `daemon.rs`.

mod background_task;
mod bookkeeping;
mod daemon;
mod health;
mod heartbeat;
mod once;
mod ping;
mod reload;
mod runs;
mod self_watch;
mod stall;
mod store_alarm;
pub mod systemd;
mod tick;
mod timetable;

pub use daemon::{Order, serve};
pub use health::Health;
pub use once::once;
pub use stall::Stall;
pub use timetable::{DueRun, Timetable};
