//! A transcript's last turn, at a cost that does not depend on what came before it.

use std::{
    fs::File,
    io::{self, BufReader},
    path::Path,
};

use super::{
    database::{AgentDatabase, is_database},
    files,
    formats::{self, Line},
    json, lines,
    turn::{Entry, Turn},
};
use crate::{
    model::setting::ByteSize,
    sources::{Limits, files::cannot_read},
    time::{Span, TimeReader},
    transport::blocking,
};

/// Only the end of a turn with more lines than this is read.
const MOST_LINES: usize = 50_000;
const FOREIGN: &str = "is not a transcript of OpenClaw, Claude Code or Codex, nor lines with `role` and `content`";

#[derive(Default)]
pub struct LastTurn {
    pub turn: Turn,
    /// The position of the request, which tells this turn from another turn with the same words.
    pub position: u64,
    is_known: bool,
}

impl LastTurn {
    fn take(&mut self, line: Line, position: u64) {
        self.is_known = true;
        self.turn.cwd = line.cwd.or(self.turn.cwd.take());
        if let Some(id) = line.conversation {
            self.turn.conversation.id = id;
        }
        for entry in line.entries {
            if matches!(entry, Entry::Request(_)) {
                self.position = position;
            }
            self.turn.take(entry, line.at);
        }
    }

    pub async fn read(path: &Path, times: TimeReader) -> Result<LastTurn, String> {
        // Opening a pipe would wait for ever.
        if !std::fs::metadata(path).map_err(|error| cannot_read(path, &error))?.is_file() {
            return Err(format!("{} is not a file; name one session's .jsonl, or an agent's database", path.display()));
        }
        let last = if is_database(path) {
            of_database(path, &times).await?
        } else {
            let owned = path.to_owned();
            blocking(move || of_file(&owned, &times)).await.map_err(|error| cannot_read(path, &error))?
        };
        if last.is_known { Ok(last) } else { Err(format!("{} {FOREIGN}", path.display())) }
    }
}

fn parse(bytes: &[u8], times: &TimeReader) -> Option<Line> {
    formats::read(&json::read(bytes)?, times)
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
        if let Some(line) = parse(&bytes, times) {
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
    if let Some(header) = parse(&first_line, times) {
        last.take(Line { entries: Vec::new(), ..header }, 0);
    }

    let mut newest_first = Vec::new();
    lines::read_backwards(&file, |position, bytes| {
        let Some(line) = parse(bytes, times) else { return true };
        last.is_known = true;
        let is_request = line.entries.iter().any(|entry| matches!(entry, Entry::Request(_)));
        if !line.entries.is_empty() {
            newest_first.push((line, position));
        }
        !is_request && newest_first.len() < MOST_LINES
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

    let take = |record: Option<serde_json::Value>, next| {
        if let Some(line) = record.and_then(|record| formats::read(&record, times)) {
            last.take(line, next);
        }
        true
    };
    agent.events(&session.id, 0, take).await?;
    Ok(last)
}
