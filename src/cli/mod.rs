//! The commands, a file each: parse, call, print.

mod actions;
mod check;
mod child;
mod client;
mod common;
mod error;
mod exec;
mod exec_attempt;
mod exit;
mod history;
mod hook;
mod import;
mod init;
mod local_daemon;
mod logging;
mod manual;
mod mcp;
mod note;
mod on_call;
mod open;
mod output;
mod presets;
mod process;
mod promises;
mod reporting;
mod review;
mod run;
mod runs;
mod status;
mod store;
mod summary;
mod test;
mod test_sink;
mod token;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::{
    common::{Common, time_or_now},
    error::{CliError, Done},
    exit::Exit,
};
use crate::config;

const EXIT_STATUS: &str = "Exit status: 0 all well; 1 something failed; 2 bad usage or configuration; \
                           3 nothing failed but something is unknown, or the daemon cannot be reached.";

/// Checks that automated work really happened, and alerts when it did not.
#[derive(Parser)]
#[command(name = "roundsman", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a working configuration and starter jobs
    Init(init::Init),
    /// Load everything, and list each job with its sinks and next runs
    Validate(validate::Validate),
    /// Run audits now and print the findings; record and send nothing
    Check(check::Check),
    /// Play test files against the jobs' rules on a simulated clock; read and send nothing
    Test(test::Test),
    /// Run the daemon
    Run(run::Run),
    /// Send a marked sample to sinks, and print each answer
    TestSink(test_sink::TestSink),
    /// Show jobs, open incidents and unsent alerts
    Status,
    /// Print a link that signs in to the status page; it works once, within 5 minutes
    Open,
    /// Show who is on duty in each rotation, and who is next
    #[command(name = "oncall")]
    OnCall(on_call::OnCall),
    /// Show past incidents and who was told
    History(history::History),
    /// Show how each job and task did over some days, the worst first
    Summary(summary::Summary),
    /// Stop an incident's reminders and escalation until its reason changes
    Ack(actions::Ack),
    /// End an incident as intended, or expect one; its subject stays quiet while it fails for the same reason
    Dismiss(actions::Dismiss),
    /// Hold alerts for a time
    Silence(actions::Silence),
    /// End a silence
    Unsilence(actions::Unsilence),
    /// Try parked alerts again
    Resend(actions::Resend),
    /// Run a command as a task: report its start, signs of life and exit status
    Exec(exec::Exec),
    /// Report on a task, or on one of its runs
    Report(reporting::Report),
    /// Ask for the go-ahead for a run
    Begin(reporting::Begin),
    /// Record a step of a run's evidence
    Evidence(reporting::Evidence),
    /// Hand a run in, and wait for its verdict
    Finish(reporting::Finish),
    /// Guard an agent's calls to an MCP server
    #[command(subcommand)]
    Mcp(mcp::Mcp),
    /// List the latest attempt of each key
    Runs(runs::Runs),
    /// Print a run's receipt
    Show(runs::Show),
    /// Settle a run that needs a person
    Decide(runs::Decide),
    /// List what agents have promised and not followed up
    Promises(promises::Promises),
    /// Check an agent's turn before it ends: a Stop hook for Claude Code and Codex
    Hook(hook::Hook),
    /// Check whether the last turn of a transcript did what its answer says
    Review(review::Review),
    /// Print tasks for what another scheduler runs; change nothing
    #[command(subcommand)]
    Import(import::Import),
    /// Back up the store, or move it into PostgreSQL
    #[command(subcommand)]
    Store(store::Store),
    /// List the built-in presets for schedulers, platforms and chat services, or print one
    Presets(presets::Presets),
    /// Print the JSON Schema of the TOML files, for editors
    Schema,
    /// Print the manual page
    Man,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Returns whether this process is an agent's hook, even if its command line is wrong.
///
/// A hook always exits with 0, because an agent reads another status as a verdict on its turn.
fn is_hook() -> bool {
    let cli = Cli::command();
    let words: Vec<_> = std::env::args_os().skip(1).collect();

    let first_command = words.iter().find(|word| cli.find_subcommand(word).is_some());
    let only_prints_config = words.iter().any(|word| word.to_string_lossy().starts_with("--print-config"));
    first_command.is_some_and(|word| word == "hook") && !only_prints_config
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let is_hook = is_hook();
    let Cli { common, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if is_hook && error.use_stderr() => {
            hook::print_unfinished(error.to_string().lines().next().unwrap_or_default());
            return ExitCode::SUCCESS;
        }
        Err(error) => error.exit(),
    };

    let is_daemon = matches!(command, Command::Run(_));
    let exit = match process::run_async(is_daemon, dispatch(command, &common)) {
        Ok(exit) => exit,
        Err(error) => {
            common.print_error(&error);
            error.exit()
        }
    };
    if is_hook { ExitCode::SUCCESS } else { exit.into() }
}

async fn dispatch(command: Command, common: &Common) -> Done {
    match command {
        Command::Init(init) => init.run(common),
        Command::Validate(validate) => validate.run(common),
        Command::Check(check) => check.run(common).await,
        Command::Test(test) => test.run(common),
        Command::Run(run) => run.run(common).await,
        Command::TestSink(test) => test.run(common).await,
        Command::Status => status::run(common).await,
        Command::Open => open::run(common).await,
        Command::OnCall(on_call) => on_call.run(common),
        Command::History(history) => history.run(common).await,
        Command::Summary(summary) => summary.run(common).await,
        Command::Ack(ack) => ack.run(common).await,
        Command::Dismiss(dismiss) => dismiss.run(common).await,
        Command::Silence(silence) => silence.run(common).await,
        Command::Unsilence(unsilence) => unsilence.run(common).await,
        Command::Resend(resend) => resend.run(common).await,
        Command::Exec(exec) => exec.run(common).await,
        Command::Report(report) => report.run(common).await,
        Command::Begin(begin) => begin.run(common).await,
        Command::Evidence(evidence) => evidence.run(common).await,
        Command::Finish(finish) => finish.run(common).await,
        Command::Mcp(mcp) => mcp.run(common).await,
        Command::Runs(runs) => runs.run(common).await,
        Command::Show(show) => show.run(common).await,
        Command::Decide(decide) => decide.run(common).await,
        Command::Promises(promises) => promises.run(common).await,
        Command::Hook(hook) => hook.run(common).await,
        Command::Review(review) => review.run(common).await,
        Command::Import(import) => import.run(common),
        Command::Store(store) => store.run(common).await,
        Command::Presets(presets) => presets.run(common),
        Command::Man => {
            output::line(manual::page(Cli::command()).trim_end());
            Ok(Exit::Success)
        }
        Command::Schema => {
            output::json(&config::schema());
            Ok(Exit::Success)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "roundsman", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end());
            Ok(Exit::Success)
        }
    }
}
