//! Reads OpenClaw's files, and the storage layouts that keep jobs and runs in them.

use std::{
    fs::{self, DirEntry},
    path::Path,
    sync::LazyLock,
};

use regex::Regex;
use serde_json::Value;

use super::store::{History, Run, Store, text};
use crate::sources::{
    error::{FileError, OpenClawError, ReadError},
    filesystem::{metadata_if_present, none_if_missing},
    limits::Limits,
};

/// The database that later releases of OpenClaw keep instead of these files. It too marks a folder as an installation.
pub const DATABASE: &str = "state/openclaw.sqlite";
pub const SETTINGS: &str = "openclaw.json";
pub const DEFAULT_JOBS_FILE: &str = "cron/jobs.json";
/// The JSON5 parser is recursive and has no limit of its own, so deeper files could overflow the stack.
const MAX_JSON5_DEPTH: usize = 100;

/// Whether a folder looks like OpenClaw's state folder.
pub fn is_installation(folder: &Path) -> bool {
    [SETTINGS, DATABASE, "agents", DEFAULT_JOBS_FILE].iter().any(|part| folder.join(part).exists())
}

/// Reads the jobs in `jobs_file`, with the state and the run logs that lie beside it.
pub fn read_store(folder: &Path, jobs_file: &Path, history: History, limits: Limits) -> Result<Store, ReadError> {
    let mut jobs = read_jobs(folder, jobs_file, limits)?;
    add_states(&mut jobs, jobs_file, limits)?;

    let runs = match history {
        History::Read => read_runs(&jobs_file.with_file_name("runs"), limits)?,
        History::Skip => Vec::new(),
    };
    Ok(Store { jobs, runs, ..Store::default() })
}

fn read_jobs(folder: &Path, jobs_file: &Path, limits: Limits) -> Result<Vec<Value>, ReadError> {
    let Some(mut document) = read_json(jobs_file, limits)? else {
        let error =
            OpenClawError::NoJobs { folder: folder.to_owned(), database: DATABASE, jobs_file: jobs_file.to_owned() };
        return Err(error.into());
    };

    let is_known_version = document.get("version").is_none_or(|version| version == 1);
    match document.get_mut("jobs").map(Value::take) {
        Some(Value::Array(jobs)) if is_known_version => Ok(jobs),
        _ => Err(OpenClawError::UnknownJobsFile(jobs_file.to_owned()).into()),
    }
}

/// Gives each job its `state` from `jobs-state.json`, in the layout that keeps it apart from the jobs.
fn add_states(jobs: &mut [Value], jobs_file: &Path, limits: Limits) -> Result<(), ReadError> {
    let stem = jobs_file.file_stem().unwrap_or_default().to_string_lossy();
    let state_file = jobs_file.with_file_name(format!("{stem}-state.json"));
    let Some(document) = read_json(&state_file, limits)? else { return Ok(()) };
    let entries = document["jobs"].as_object().ok_or(OpenClawError::UnknownStateFile(state_file))?;

    for job in jobs.iter_mut().filter(|job| job.is_object()) {
        if let Some(entry) = entries.get(text(&job["id"])) {
            job["state"] = entry["state"].clone();
        }
    }
    Ok(())
}

/// Reads the run logs, each of which is named after its job's id.
fn read_runs(runs_folder: &Path, limits: Limits) -> Result<Vec<Run>, ReadError> {
    let mut runs = Vec::new();
    for entry in sorted_entries(runs_folder)? {
        let path = entry.path();
        if path.extension().is_none_or(|extension| extension != "jsonl") {
            continue;
        }
        let Some(log) = read_text(&path, limits)? else { continue };
        let job_id = path.file_stem().unwrap_or_default().to_string_lossy();

        for line in log.lines() {
            // A job is judged by its last success. Skipping a broken line can lose a success, but never make one up.
            let Ok(entry) = serde_json::from_str(line) else { continue };
            let Some(mut run) = Run::from_entry(&entry) else { continue };
            if run.job_id.is_empty() {
                run.job_id = job_id.to_string();
            }
            runs.push(run);
        }
    }
    Ok(runs)
}

/// Returns a folder's entries by name. A missing folder has none.
pub fn sorted_entries(folder: &Path) -> Result<Vec<DirEntry>, FileError> {
    let Some(listing) = none_if_missing(fs::read_dir(folder), folder)? else { return Ok(Vec::new()) };
    let mut entries: Vec<_> = listing.filter_map(Result::ok).collect();
    entries.sort_by_key(DirEntry::file_name);
    Ok(entries)
}

/// Returns a file's text, or `None` if there is no such file.
fn read_text(path: &Path, limits: Limits) -> Result<Option<String>, ReadError> {
    limits.check_time()?;

    let Some(metadata) = metadata_if_present(path)? else { return Ok(None) };
    if !metadata.is_file() {
        return Err(FileError::NotAFile(path.to_owned()).into());
    }
    if metadata.len() > limits.max_size.0 {
        return Err(limits.too_large(path.display()));
    }

    let bytes = none_if_missing(fs::read(path), path)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Parses a file as JSON or, as OpenClaw does, as JSON5. Returns `None` if there is no such file.
pub fn read_json(path: &Path, limits: Limits) -> Result<Option<Value>, ReadError> {
    let Some(text) = read_text(path, limits)? else { return Ok(None) };
    let text = text.trim_start_matches('\u{feff}');

    if let Ok(document) = serde_json::from_str(text) {
        return Ok(Some(document));
    }

    if json5_depth(text) < MAX_JSON5_DEPTH
        && let Ok(document) = json5::from_str(text)
    {
        return Ok(Some(document));
    }
    Err(OpenClawError::NotJson(path.to_owned()).into())
}

/// Returns how deeply a JSON5 text nests. Brackets in strings and comments do not count.
fn json5_depth(text: &str) -> usize {
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        let string = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#;
        let comment = r"//[^\n\r\u2028\u2029]*|/\*.*?\*/";
        Regex::new(&format!(r"(?s){string}|{comment}|[\[\]{{}}]")).expect("the pattern is valid")
    });

    let mut depth: usize = 0;
    let mut deepest = 0;
    for token in TOKENS.find_iter(text) {
        match token.as_str() {
            "[" | "{" => depth += 1,
            "]" | "}" => depth = depth.saturating_sub(1),
            _string_or_comment => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_and_comments_do_not_hide_depth() {
        for level in ["[", "[\"]\",", "['\\']',", "[/* ] */", "[// ]\n", "{'}':"] {
            assert_eq!(json5_depth(&level.repeat(500)), 500, "{level}");
        }
        assert_eq!(json5_depth("{ a: '[[[', /* {{ */ b: [1], c: [2] }"), 2);
    }
}
