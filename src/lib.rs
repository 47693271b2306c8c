//! roundsman checks that automated work really happened, and alerts when it did not.
//!
//! Its stable interface is the command line, the TOML files, HTTP and the stored data. This library
//! exports only the program's entry point.

mod agents;
mod api;
mod audits;
mod cli;
mod config;
mod engine;
mod expr;
mod formats;
mod guard;
mod incidents;
mod model;
mod outbox;
mod people;
mod scheduler;
mod server;
mod simulation;
mod sinks;
mod sources;
mod store;
mod tasks;
#[cfg(test)]
mod testing;
mod time;
mod totals;
mod transport;

/// Runs the program with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
