//! Agents' transcripts, read incrementally into turns.

mod call;
mod call_list;
mod cursor;
mod database;
mod failures;
mod files;
mod follower;
mod formats;
mod json;
mod last_turn;
mod lines;
mod parts;
mod results;
mod scan_state;
mod tools;
mod topic;
mod turn;
mod whole_turns;

use std::{
    collections::HashMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::Deserialize;

pub use call::{Call, Status, Tool};
pub use cursor::Cursors;
pub use failures::in_text as stated_error;
pub use last_turn::LastTurn;
pub use results::output_ends;
pub use scan_state::Delivery;
pub use tools::todos;
pub use topic::{Topic, Vocabulary, is_han};
pub use turn::{Conversation, Todo, Turn};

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
pub struct ScanRequest<'a> {
    pub earlier: &'a Cursors,
    /// A transcript that has not changed since is neither read nor remembered.
    pub horizon: Time,
    /// When the job first ran.
    pub began: Time,
    /// Words from before this, that nothing has followed, ended their turn.
    pub settled_before: Time,
    pub delivery: Delivery,
    /// Gets each turn, or part of one, and the time at which its transcript last changed.
    pub each: &'a mut dyn FnMut(&Turn, Time),
}

#[derive(Default)]
pub struct Scanned {
    pub cursors: Cursors,
    /// Holds no rows: only the scan's flaws, and whether time ran out.
    pub rows: Rows,
    pub transcripts: usize,
}

/// The agent in `agents/AGENT/sessions/FILE` or `agents/AGENT/agent/FILE`.
fn openclaw_agent(path: &Path) -> Option<&str> {
    let mut steps = path.iter().rev().skip(1).map(|step| step.to_str().unwrap_or_default());
    let place = steps.next()?;
    let agent = steps.next()?;
    let agents = steps.next()?;
    (agents == "agents" && matches!(place, "sessions" | "agent")).then_some(agent)
}

/// Reads OpenClaw's `sessions.json`, and maps each chat's present session to the chat's key.
fn read_session_index(path: &Path) -> Option<HashMap<String, String>> {
    #[derive(Deserialize)]
    struct Listed {
        #[serde(rename = "sessionId", default)]
        session: String,
    }

    if !path.is_file() {
        return None;
    }
    let file = std::fs::File::open(path).ok()?;
    let listed: HashMap<String, Listed> = serde_json::from_reader(std::io::BufReader::new(file)).ok()?;
    Some(listed.into_iter().map(|(key, listed)| (listed.session, key)).collect())
}

/// The session indexes that a scan has read so far, by path.
#[derive(Default)]
struct SessionKeys(HashMap<PathBuf, HashMap<String, String>>);

impl SessionKeys {
    /// Returns the conversation of an OpenClaw session file, or `None` for any other file.
    fn conversation(&mut self, path: &Path) -> Option<Conversation> {
        let agent = openclaw_agent(path)?;
        let session = path.file_name()?.to_str()?.split(".jsonl").next()?;
        let index = path.with_file_name("sessions.json");
        let keys = self.0.entry(index).or_insert_with_key(|index| read_session_index(index).unwrap_or_default());
        Some(Conversation::of_agent(Some(agent), keys.get(session).map_or(session, String::as_str)))
    }
}

/// Finds the transcripts, and tells whether they are those of an OpenClaw folder.
fn find(pattern: &Pattern, limits: Limits) -> Result<(Found, bool), String> {
    let is_folder = !pattern.is_glob() && pattern.fixed.is_dir();
    let is_openclaw = is_folder && openclaw::is_installation(&pattern.fixed);
    let mut found = if is_folder { Found::new() } else { pattern.find(Some(limits))? };

    // An installation has no `agents` until one of them has run.
    let has_any = is_folder && (!is_openclaw || pattern.fixed.join("agents").try_exists().unwrap_or(true));
    if has_any {
        let globs = if is_openclaw { IN_OPENCLAW } else { IN_A_FOLDER };
        for glob in globs {
            let mut matches = Pattern::new(&pattern.fixed, glob, true)?.find(Some(limits))?;
            found.append(&mut matches);
        }
    }

    found.retain(|path, metadata| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_copy = name.contains(".trajectory.") || name.contains(".checkpoint.") || name == "sessions.json";
        metadata.is_file() && !is_copy && !(files::is_compressed(path) && path.with_extension("").exists())
    });
    Ok((found, is_openclaw))
}

/// Reads what is new in the transcripts that match the pattern. It blocks, and when time runs out it returns how far
/// it got.
pub fn scan(pattern: &Pattern, times: TimeReader, limits: Limits, wanted: ScanRequest<'_>) -> Result<Scanned, String> {
    let ScanRequest { earlier, horizon, began, settled_before, delivery, each } = wanted;
    let mut scan = Scan { each, delivery, horizon, settled_before, times, limits, is_cut_short: false };
    let (found, is_openclaw) = find(pattern, limits)?;

    // A file that is gone may have been rotated with lines unread.
    for (name, cursor) in earlier {
        let path = Path::new(name);
        if !found.contains_key(path) && !name.contains(".sqlite#") && cursor.is_known {
            scan.finish_rotated(path, cursor, openclaw_agent(path).is_some());
        }
    }

    let mut found: Vec<_> = found.into_iter().collect();
    // A session that was reset before the job first ran is over. A later one may have ended with lines unread.
    found.retain(|(path, metadata)| {
        !path.to_string_lossy().contains(".jsonl.reset.") || modified_at(metadata) > Some(began)
    });
    // The oldest comes first, so that a promise is known before the work that follows it.
    found.sort_by_key(|(path, metadata)| (is_database(path), modified_at(metadata)));

    let mut scanned = Scanned::default();
    let mut keys = SessionKeys::default();
    for (path, metadata) in &found {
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
        } else if modified_at(metadata).is_none_or(|changed| changed >= horizon) {
            let before = earlier.get(&name);
            let cursor = match scan.read_file(path, metadata, before, keys.conversation(path)) {
                Ok(cursor) => Some(cursor),
                Err(error) => {
                    if error.kind() != ErrorKind::NotFound {
                        scanned.rows.add_flaw(cannot_read(path, &error));
                    }
                    before.cloned()
                }
            };
            if let Some(cursor) = cursor {
                scanned.cursors.insert(name, cursor);
            }
        }
        scanned.transcripts += 1;
    }

    for (name, _) in scanned.cursors.iter().filter(|(_, cursor)| cursor.is_foreign()) {
        scanned.rows.add_flaw(format!("{name} is in no transcript format that this roundsman knows"));
    }
    scanned.rows.unfinished = scan.is_cut_short;
    Ok(scanned)
}
