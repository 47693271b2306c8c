//! A transcript's last turn, at a cost that does not depend on what came before it.

use std::{
    fs::File,
    io::{self, BufReader},
    path::Path,
};

use super::{
    database::{AgentDatabase, is_database},
    files,
    formats::{self, Line, LineKind},
    json, lines,
    turn::{Entry, Turn},
};
use crate::{
    model::{Time, setting::ByteSize},
    sources::{Limits, files::cannot_read},
    time::{Span, TimeReader},
    transport::blocking,
};

/// Only the end of a turn with more lines than this is read.
const MOST_LINES: usize = 50_000;
const MOST_EARLIER_TURNS: usize = 12;
/// The turns before the last are looked for in no more than this many bytes.
const MOST_EARLIER_BYTES: u64 = 4 << 20;
const FOREIGN: &str = "is not a transcript of OpenClaw, Claude Code or Codex, nor lines with `role` and `content`";

#[derive(Default)]
pub struct LastTurn {
    pub turn: Turn,
    /// A few turns before it, the oldest first.
    pub earlier: Vec<Turn>,
    /// Lines before those that were read have been left out.
    is_start_unread: bool,
    is_known: bool,
}

impl LastTurn {
    /// Whether `earlier` has all that came before the turn.
    pub fn reaches_start(&self) -> bool {
        self.earlier.first().unwrap_or(&self.turn).is_first
    }

    /// Takes the transcript's next line.
    fn take(&mut self, line: Line, position: u64) {
        for entry in line.entries {
            if matches!(entry, Entry::Request(_)) {
                self.begin_turn(entry, line.at, position);
            } else {
                self.turn.take(entry, line.at);
            }
        }
        self.turn.cwd = line.cwd.or(self.turn.cwd.take());
        if let Some(id) = line.conversation {
            self.turn.conversation.id = id;
        }
    }

    fn begin_turn(&mut self, request: Entry, at: Option<Time>, position: u64) {
        let ended = &self.turn;
        if ended.is_whole || ended.is_damaged || !ended.calls.is_empty() || !ended.answer.is_empty() {
            self.earlier.push(ended.clone());
        }
        if self.earlier.len() > MOST_EARLIER_TURNS {
            self.earlier.remove(0);
        }
        self.turn.take(request, at);
        self.turn.position = position;
        self.turn.is_first = self.earlier.is_empty() && !self.is_start_unread;
    }

    /// Reads a line, and notes whether it shows the file to be a transcript.
    fn read_line(&mut self, record: &json::Record, times: &TimeReader) -> Line {
        let line = formats::read(record, times);
        self.is_known |= line.kind == LineKind::Known;
        line
    }

    pub async fn read(path: &Path, times: TimeReader) -> Result<LastTurn, String> {
        // Opening a pipe would wait for ever.
        if !std::fs::metadata(path).map_err(|error| cannot_read(path, &error))?.is_file() {
            return Err(format!("{} is not a file; name one session's .jsonl, or an agent's database", path.display()));
        }
        let mut last = if is_database(path) {
            of_database(path, &times).await?
        } else {
            let owned = path.to_owned();
            blocking(move || of_file(&owned, &times)).await.map_err(|error| cannot_read(path, &error))?
        };
        // One file may hold several conversations.
        last.earlier.retain(|turn| turn.conversation.id == last.turn.conversation.id);
        if last.is_known { Ok(last) } else { Err(format!("{} {FOREIGN}", path.display())) }
    }
}

/// Reads a compressed file from its start, because it cannot be read backwards.
fn of_compressed_file(file: File, times: &TimeReader) -> io::Result<LastTurn> {
    let mut reader = files::decompressed(file)?;
    let mut last = LastTurn::default();
    let mut bytes = Vec::new();
    let mut position = 0;
    loop {
        let (size, _) = lines::read_line(&mut reader, &mut bytes)?;
        if size == 0 {
            return Ok(last);
        }
        if !bytes.trim_ascii().is_empty() {
            let line = last.read_line(&json::read(&bytes), times);
            last.take(line, position);
        }
        position += size;
    }
}

fn of_file(path: &Path, times: &TimeReader) -> io::Result<LastTurn> {
    let file = File::open(path)?;
    if files::is_compressed(path) {
        return of_compressed_file(file, times);
    }

    // Some formats name the conversation and its folder only in their first line.
    let mut last = LastTurn::default();
    let mut first_line = Vec::new();
    lines::read_line(&mut BufReader::new(&file), &mut first_line)?;
    let header = last.read_line(&json::read(&first_line), times);
    last.take(Line { entries: Vec::new(), ..header }, 0);

    let mut newest_first = Vec::new();
    let mut requests = Vec::new();
    lines::read_backwards(&file, |position, bytes| {
        let is_too_far = requests.first().is_some_and(|last_request| last_request - position > MOST_EARLIER_BYTES);
        if is_too_far || newest_first.len() >= MOST_LINES {
            last.is_start_unread = true;
            return false;
        }
        if bytes.trim_ascii().is_empty() {
            return true;
        }
        let line = last.read_line(&json::read(bytes), times);
        if line.entries.iter().any(|entry| matches!(entry, Entry::Request(_))) {
            requests.push(position);
        }
        if !line.entries.is_empty() {
            newest_first.push((line, position));
        }
        // One request more than is kept shows that the oldest turn that is kept is not the first.
        last.is_start_unread = requests.len() > MOST_EARLIER_TURNS + 1;
        !last.is_start_unread
    })?;

    for (line, position) in newest_first.into_iter().rev() {
        last.take(line, position);
    }
    Ok(last)
}

/// Reads the last turn of the session that was active last.
async fn of_database(path: &Path, times: &TimeReader) -> Result<LastTurn, String> {
    let limits = Limits::starting_now(Span::seconds(20), ByteSize(256 << 20));
    let mut last = LastTurn::default();
    let Some(mut agent) = AgentDatabase::open(path, limits).await? else { return Ok(last) };
    let Some(session) = agent.sessions().await?.pop() else { return Ok(last) };

    let take = |record: &json::Record, next| {
        let line = last.read_line(record, times);
        last.take(line, next);
        true
    };
    agent.events(&session.id, 0, take).await?;
    Ok(last)
}
