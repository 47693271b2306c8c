//! Reads `openclaw.json`, with the files that it includes.

use std::{fs, path::Path};

use serde_json::Value;

use super::{
    files::{DEFAULT_JOBS_FILE, SETTINGS, read_json, sorted_entries},
    store::{DEFAULT_AGENT, Settings, agent_id, text},
};
use crate::{
    model::setting::resolve_path,
    sources::{
        error::{FileError, OpenClawError, ReadError},
        limits::Limits,
    },
};

const INCLUDE: &str = "$include";
/// OpenClaw's own limit, which also ends a circle of includes.
const MAX_INCLUDE_DEPTH: usize = 10;
/// The sections that the reader needs. The files of other sections hold secrets, and are never opened.
const SECTIONS: [&str; 2] = ["agents", "cron"];

/// Where in the settings a value stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    InSection,
}

pub fn read_settings(folder: &Path, limits: Limits) -> Result<Settings, ReadError> {
    // The settings file is optional, but the folder is not.
    fs::read_dir(folder).map_err(|error| FileError::unreadable(folder, error))?;
    let file = folder.join(SETTINGS);
    let mut settings = read_json(&file, limits)?.unwrap_or(Value::Null);
    expand_includes(&mut settings, Place::Root, &file, 0, limits)?;

    let mut agents = configured_agents(&settings["agents"]);
    // Where agents are configured, a folder without an entry is only what a removed agent left behind.
    if agents.is_empty() {
        agents = agents_with_folders(&folder.join("agents"))?;
    }
    if agents.is_empty() {
        agents.push(DEFAULT_AGENT.to_owned());
    }

    let jobs_file = settings["cron"]["store"].as_str().unwrap_or(DEFAULT_JOBS_FILE);
    Ok(Settings { agents, jobs_file: resolve_path(folder, jobs_file) })
}

/// Returns the ids in the settings' `agents`, with the default agent first. They may be in a list or in a map.
fn configured_agents(section: &Value) -> Vec<String> {
    let mut agents = Vec::new();
    if let Some(list) = section["list"].as_array() {
        agents.extend(list.iter().map(|agent| (text(&agent["id"]), agent)));
    }
    if let Some(entries) = section["entries"].as_object() {
        agents.extend(entries.iter().map(|(id, agent)| (id.as_str(), agent)));
    }

    agents.retain(|(id, _)| !id.is_empty());
    agents.sort_by_key(|(_, agent)| agent["default"] != true);
    agents.into_iter().map(|(id, _)| agent_id(id)).collect()
}

/// Returns the names of the agents' folders, with the default agent first.
fn agents_with_folders(agents_folder: &Path) -> Result<Vec<String>, FileError> {
    let mut agents = Vec::new();
    for entry in sorted_entries(agents_folder)? {
        if entry.path().is_dir() {
            agents.push(agent_id(&entry.file_name().to_string_lossy()));
        }
    }
    agents.sort_by_key(|agent| agent != DEFAULT_AGENT);
    Ok(agents)
}

/// Replaces each `$include` in a value of `file` by the files that it names. The keys beside it override theirs.
fn expand_includes(
    value: &mut Value,
    place: Place,
    file: &Path,
    depth: usize,
    limits: Limits,
) -> Result<(), ReadError> {
    if let Value::Array(entries) = value {
        for entry in entries {
            expand_includes(entry, Place::InSection, file, depth, limits)?;
        }
        return Ok(());
    }
    let Value::Object(object) = value else { return Ok(()) };

    let include = object.shift_remove(INCLUDE);
    if place == Place::Root {
        object.retain(|key, _| SECTIONS.contains(&key.as_str()));
    }
    for child in object.values_mut() {
        expand_includes(child, Place::InSection, file, depth, limits)?;
    }

    let names = match include {
        None => return Ok(()),
        Some(Value::Array(names)) => names,
        Some(name) => vec![name],
    };
    if depth == MAX_INCLUDE_DEPTH {
        return Err(OpenClawError::IncludesTooDeep(file.to_owned()).into());
    }

    let mut merged = Value::Null;
    for name in names {
        let name = name.as_str().ok_or_else(|| OpenClawError::BadInclude(file.to_owned()))?;
        let path = file.parent().unwrap_or(file).join(name);
        let mut included = read_json(&path, limits)?.ok_or_else(|| OpenClawError::MissingInclude(path.clone()))?;
        expand_includes(&mut included, place, &path, depth + 1, limits)?;
        merge(&mut merged, included);
    }
    if !object.is_empty() {
        merge(&mut merged, value.take());
    }
    *value = merged;
    Ok(())
}

/// Merges as OpenClaw does: objects by key, lists end to end, and otherwise the later value wins.
fn merge(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            for (key, value) in later {
                merge(earlier.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(earlier), Value::Array(later)) => earlier.extend(later),
        (earlier, later) => *earlier = later,
    }
}
