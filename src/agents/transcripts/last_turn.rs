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

/// Of a longer turn, only the end is read.
const MOST_LINES: usize = 50_000;
const FOREIGN: &str = "is not a transcript of OpenClaw, Claude Code or Codex, nor lines with `role` and `content`";

#[derive(Default)]
pub struct LastTurn {
    pub turn: Turn,
    /// Where its request stands, which tells it from another turn with the same words.
    pub place: u64,
    is_known: bool,
}

impl LastTurn {
    fn take(&mut self, line: Line, place: u64) {
        self.is_known = true;
        self.turn.cwd = line.cwd.or(self.turn.cwd.take());
        line.conversation.into_iter().for_each(|id| self.turn.setting.id = id);
        for entry in line.entries {
            self.place = if matches!(entry, Entry::Request(_)) { place } else { self.place };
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

fn of_file(path: &Path, times: &TimeReader) -> io::Result<LastTurn> {
    let (file, mut last, mut bytes) = (File::open(path)?, LastTurn::default(), Vec::new());
    let parse = |bytes: &[u8]| formats::read(&json::read(bytes)?, times);
    if files::is_compressed(path) {
        let (mut from, mut place) = (files::decompressed(file)?, 0);
        while let (size @ 1.., _) = lines::read_line(&mut from, &mut bytes)? {
            parse(&bytes).into_iter().for_each(|line| last.take(line, place));
            place += size;
        }
        return Ok(last);
    }
    // Some formats name the conversation and its folder only in their first line.
    lines::read_line(&mut BufReader::new(&file), &mut bytes)?;
    parse(&bytes).into_iter().for_each(|header| last.take(Line { entries: Vec::new(), ..header }, 0));
    let (mut lines, mut has_begun) = (Vec::new(), false);
    lines::read_backwards(&file, |place, bytes| {
        let Some(line) = parse(bytes) else { return true };
        last.is_known = true;
        has_begun = line.entries.iter().any(|entry| matches!(entry, Entry::Request(_)));
        lines.extend((!line.entries.is_empty()).then_some((line, place)));
        !has_begun && lines.len() < MOST_LINES
    })?;
    lines.into_iter().rev().for_each(|(line, place)| last.take(line, place));
    Ok(last)
}

/// Of the session that was active last.
async fn of_database(path: &Path, times: &TimeReader) -> Result<LastTurn, String> {
    let (limits, mut last) = (Limits::starting_now(Span::seconds(20), ByteSize(256 << 20)), LastTurn::default());
    let Some(mut agent) = AgentDatabase::open(path, limits).await? else { return Ok(last) };
    let Some(session) = agent.sessions().await?.pop() else { return Ok(last) };
    let take = |record: Option<serde_json::Value>, next| {
        record.and_then(|record| formats::read(&record, times)).into_iter().for_each(|line| last.take(line, next));
        true
    };
    agent.events(&session.id, 0, take).await?;
    Ok(last)
}
