//! Agents' transcripts, read incrementally into turns.

mod cursor;
mod database;
mod files;
mod follower;
mod formats;
mod json;
mod last_turn;
mod lines;
mod scan_state;
mod tools;
mod topic;
mod turn;

use std::{
    collections::HashMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::Deserialize;

pub use cursor::{Cursor, Cursors};
pub use last_turn::LastTurn;
pub use tools::{output_ends, todos};
pub use topic::{Topic, Vocabulary, is_han};
pub use turn::{Call, Conversation, Status, Tool, Turn};

use self::{
    database::{cursors_of_database, is_database},
    scan_state::Scan,
};
use crate::{
    formats::Rows,
    model::Time,
    sources::{
        Limits,
        files::{Found, Pattern, cannot_read, modified_at},
        openclaw,
    },
    time::TimeReader,
};

const IN_OPENCLAW: &[&str] =
    &["agents/*/sessions/*.jsonl.reset.*", "agents/*/sessions/*.jsonl", "agents/*/agent/openclaw-agent.sqlite"];
const IN_A_FOLDER: &[&str] = &["**/*.jsonl", "**/*.jsonl.zst"];

/// What a scan is asked for.
pub struct Wanted<'a> {
    pub earlier: &'a Cursors,
    /// A transcript that has not changed since is neither read nor remembered.
    pub horizon: Time,
    /// When the job first ran.
    pub began: Time,
    /// Words from before this, that nothing has followed, ended their turn.
    pub settled_before: Time,
    /// Gets each turn, or part of one, and the time at which its transcript last changed.
    pub each: &'a mut dyn FnMut(&Turn, Time),
}

#[derive(Default)]
pub struct Scanned {
    pub cursors: Cursors,
    /// Only its flaws, and whether time ran out.
    pub rows: Rows,
    pub transcripts: usize,
}

/// The agent in `agents/AGENT/sessions/FILE` or `agents/AGENT/agent/FILE`.
fn openclaw_agent(path: &Path) -> Option<&str> {
    let mut steps = path.iter().rev().skip(1).map(|step| step.to_str().unwrap_or_default());
    let (place, agent, agents) = (steps.next()?, steps.next()?, steps.next()?);
    (agents == "agents" && matches!(place, "sessions" | "agent")).then_some(agent)
}

/// For each folder of sessions, the key of the chat that each session is the present one of.
#[derive(Default)]
struct SessionKeys(HashMap<PathBuf, HashMap<String, String>>);

impl SessionKeys {
    fn conversation(&mut self, path: &Path) -> Option<Conversation> {
        #[derive(Deserialize)]
        struct Listed {
            #[serde(rename = "sessionId", default)]
            session: String,
        }
        let (agent, session) = (openclaw_agent(path)?, path.file_name()?.to_str()?.split(".jsonl").next()?);
        let keys = self.0.entry(path.with_file_name("sessions.json")).or_insert_with_key(|index| {
            let file = index.is_file().then(|| std::fs::File::open(index).ok()).flatten();
            let listed = file.and_then(|file| serde_json::from_reader(std::io::BufReader::new(file)).ok());
            let listed: HashMap<String, Listed> = listed.unwrap_or_default();
            listed.into_iter().map(|(key, listed)| (listed.session, key)).collect()
        });
        Some(Conversation::of_agent(Some(agent), keys.get(session).map_or(session, String::as_str)))
    }
}

/// The transcripts, and whether they are those of an OpenClaw folder.
fn find(pattern: &Pattern, limits: Limits) -> Result<(Found, bool), String> {
    let is_folder = !pattern.is_glob() && pattern.fixed.is_dir();
    let is_openclaw = is_folder && openclaw::is_installation(&pattern.fixed);
    let mut found = if is_folder { Found::new() } else { pattern.find(Some(limits))? };
    // An installation has no `agents` until one of them has run.
    let has_any = is_folder && (!is_openclaw || pattern.fixed.join("agents").try_exists().unwrap_or(true));
    for below in if is_openclaw { IN_OPENCLAW } else { IN_A_FOLDER }.iter().filter(|_| has_any) {
        found.append(&mut Pattern::new(&pattern.fixed, below, true)?.find(Some(limits))?);
    }
    found.retain(|path, seen| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_copy = name.contains(".trajectory.") || name.contains(".checkpoint.") || name == "sessions.json";
        seen.is_file() && !is_copy && !(files::is_compressed(path) && path.with_extension("").exists())
    });
    Ok((found, is_openclaw))
}

/// Blocks. When time runs out, it returns how far it got.
pub fn scan(pattern: &Pattern, times: TimeReader, limits: Limits, wanted: Wanted<'_>) -> Result<Scanned, String> {
    let Wanted { earlier, horizon, began, settled_before, each } = wanted;
    let mut scan = Scan { each, horizon, settled_before, times, limits, is_cut_short: false };
    let ((found, is_openclaw), mut scanned, mut keys) =
        (find(pattern, limits)?, Scanned::default(), SessionKeys::default());
    let gone = earlier
        .iter()
        .filter(|(name, cursor)| !found.contains_key(Path::new(name)) && !name.contains(".sqlite#") && cursor.is_known);
    for (name, cursor) in gone {
        scan.finish_rotated(Path::new(name), cursor, openclaw_agent(Path::new(name)).is_some());
    }
    // The oldest first, so that a promise is known before the work that follows it.
    let mut found: Vec<_> = found.into_iter().collect();
    // A session that was reset before then is over. A later one may have ended with lines unread.
    found.retain(|(path, seen)| !path.to_string_lossy().contains(".jsonl.reset.") || modified_at(seen) > Some(began));
    found.sort_by_key(|(path, seen)| (is_database(path), modified_at(seen)));
    for (path, seen) in &found {
        let name = path.to_string_lossy().into_owned();
        if is_database(path) {
            let reading = scan.read_database(path, openclaw_agent(path), earlier);
            match tokio::runtime::Handle::current().block_on(reading) {
                Ok(Some(mut cursors)) => scanned.cursors.append(&mut cursors),
                // Releases that keep transcripts in files have this database too.
                Ok(None) if is_openclaw && path.parent().is_some_and(|dir| dir.with_file_name("sessions").is_dir()) => {
                    continue;
                }
                failed => {
                    let cause = failed.err().unwrap_or_else(|| "it has no table transcript_events".into());
                    scanned.rows.add_flaw(format!("{name}: {cause}"));
                    scanned.cursors.append(&mut cursors_of_database(earlier, path));
                }
            }
        } else if modified_at(seen).is_none_or(|changed| changed >= horizon) {
            let before = earlier.get(&name);
            let cursor = scan.read_file(path, seen, before, keys.conversation(path)).map_err(|error| {
                if error.kind() != ErrorKind::NotFound {
                    scanned.rows.add_flaw(cannot_read(path, &error));
                }
            });
            scanned.cursors.extend(cursor.ok().or(before.cloned()).map(|cursor| (name, cursor)));
        }
        scanned.transcripts += 1;
    }
    for (name, _) in scanned.cursors.iter().filter(|(_, cursor)| cursor.is_foreign()) {
        scanned.rows.add_flaw(format!("{name} is in no transcript format that this roundsman knows"));
    }
    scanned.rows.unfinished = scan.is_cut_short;
    Ok(scanned)
}
