//! Starts a server for one conversation, and talks with it over its standard input and output.

use std::{pin::pin, process::Stdio, time::Duration};

use futures_util::future::maybe_done;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    time::{sleep, timeout},
};

use super::{
    conversation::{Conversation, Said},
    link::{self, Inbox, Outbox, ServerEnd, SizeLimit},
};
use crate::{
    model::text::excerpt,
    sources::{
        error::{McpError, ReadError},
        limits::Limits,
    },
    transport::{
        ProcessError,
        isolation::Permit,
        process::{Program, RunningProgram, read_output},
    },
};

/// How long the server has for each step of stopping, and how long its pipes are read after it has gone.
const GRACE: Duration = Duration::from_secs(1);
const QUOTED_STDERR_CHARS: usize = 300;

/// However the conversation goes, the server and its process group have been ended when this returns.
pub(super) async fn converse(
    mut conversation: Conversation<'_>,
    program: Program,
    permit: &Permit,
    limits: Limits,
) -> Result<Said, ReadError> {
    let starting = async { Ok(permit.run(move || program.start(Stdio::piped())).await?) };
    let mut server = limits.enforce(starting).await?;
    let (stdin, mut stdout, stderr) = server.take_pipes().expect("the server was started with three pipes");

    let talk_and_stop = async {
        let (client_end, server_end) = link::pair();
        let transport = carry(server_end, &mut server, stdin, &mut stdout, limits);
        let outcome = limits.enforce(conversation.hold(client_end, transport)).await;

        // The transport has been dropped and with it the server's input, which is how MCP asks a server to exit.
        match (outcome, server.stop(GRACE).await) {
            (Err(ReadError::Mcp(McpError::Disconnected)), Some(exit_code)) => {
                Err(McpError::Exited { exit_code }.into())
            }
            (outcome, _) => outcome,
        }
    };

    let mut logged = Vec::new();
    let outcome = {
        // Standard error is read all along, or a server that logs much would block on it.
        let mut logging = pin!(maybe_done(read_output(Some(stderr), &mut logged, None)));
        let mut talk_and_stop = pin!(talk_and_stop);
        let outcome = tokio::select! {
            outcome = &mut talk_and_stop => outcome,
            () = &mut logging => talk_and_stop.await,
        };
        if outcome.is_err() {
            let _ = timeout(GRACE, logging).await;
        }
        outcome
    };
    outcome.map_err(|cause| conversation.failure(cause, last_lines(&logged)))
}

/// Carries messages both ways until there is a fault, and returns that.
async fn carry(
    link: ServerEnd,
    server: &mut RunningProgram,
    stdin: ChildStdin,
    stdout: &mut ChildStdout,
    limits: Limits,
) -> ReadError {
    let exiting = async {
        server.wait_and_kill_rest().await;
        // A process that has left the group can keep the server's output open for ever.
        sleep(GRACE).await;
    };
    tokio::select! {
        biased;
        outcome = read_messages(stdout, link.inbox, limits) => outcome.err().unwrap_or(McpError::Disconnected.into()),
        () = write_messages(stdin, link.outbox) => McpError::Disconnected.into(),
        () = exiting => McpError::Disconnected.into(),
    }
}

/// Reads a message from each line, until the output is closed.
async fn read_messages(stdout: &mut ChildStdout, inbox: Inbox, limits: Limits) -> Result<(), ReadError> {
    let size_limit = SizeLimit::new(limits);
    let mut stdout = BufReader::new(stdout);
    loop {
        let mut line = Vec::new();
        let mut up_to_limit = (&mut stdout).take(size_limit.remaining().saturating_add(1));
        up_to_limit.read_until(b'\n', &mut line).await.map_err(ProcessError::Read)?;
        if line.is_empty() {
            return Ok(());
        }

        size_limit.count(line.len())?;
        if !line.trim_ascii().is_empty() {
            inbox.deliver(link::parse(line).await?)?;
        }
    }
}

/// Writes each message as a line. It never returns.
async fn write_messages(mut stdin: ChildStdin, mut outbox: Outbox) {
    loop {
        let line = format!("{}\n", outbox.next().await);
        // If the server has gone, what it wrote and its exit status say more than a broken pipe does.
        let _ = stdin.write_all(line.as_bytes()).await;
    }
}

/// Returns the last line of a log, with as many whole lines before it as fit.
fn last_lines(log: &[u8]) -> Option<String> {
    let log = String::from_utf8_lossy(log);
    let lines = log.lines().rev().map(|line| excerpt(line, QUOTED_STDERR_CHARS));
    let mut lines = lines.filter(|line| !line.is_empty());

    let mut quoted = lines.next()?;
    for line in lines {
        if line.chars().count() + quoted.chars().count() > QUOTED_STDERR_CHARS {
            break;
        }
        quoted = format!("{line} / {quoted}");
    }
    Some(quoted)
}
