//! OpenClaw's settings, and the layouts that keep jobs and runs in files.

use std::{fs, path::Path};

use serde_json::Value;

use super::{
    DATABASE, SETTINGS,
    store::{Run, Settings, Store, text},
};
use crate::{
    model::setting::resolve_path,
    sources::{
        Limits,
        files::{cannot_read, unless_gone},
    },
};

fn contents(path: &Path, limits: Limits) -> Result<Option<String>, String> {
    limits.check_time()?;
    match unless_gone(fs::metadata(path), path)? {
        None => Ok(None),
        Some(file) if !file.is_file() => Err(format!("{} is not a regular file", path.display())),
        Some(file) if file.len() > limits.max_size.0 => Err(limits.too_large(path.display())),
        Some(_) => Ok(unless_gone(fs::read(path), path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())),
    }
}

/// OpenClaw reads its files as JSON5. The error quotes nothing, because the settings hold secrets.
fn document(path: &Path, limits: Limits) -> Result<Option<Value>, String> {
    let parse = |text: String| {
        let text = text.trim_start_matches('\u{feff}');
        serde_json::from_str(text).or_else(|error| {
            let is_shallow = || !error.to_string().starts_with("recursion") && nesting(text) < 100;
            let lenient = is_shallow().then(|| json5::from_str(text).ok()).flatten();
            lenient.ok_or_else(|| format!("{} is neither JSON nor JSON5", path.display()))
        })
    };
    contents(path, limits)?.map(parse).transpose()
}

/// Roughly, and only to keep a recursive parser within its stack.
fn nesting(text: &str) -> i32 {
    let step = |depth: &mut i32, byte| {
        *depth = (*depth + i32::from(matches!(byte, b'[' | b'{')) - i32::from(matches!(byte, b']' | b'}'))).max(0);
        Some(*depth)
    };
    text.bytes().scan(0, step).max().unwrap_or_default()
}

fn entries(folder: &Path) -> Result<Vec<fs::DirEntry>, String> {
    let mut entries: Vec<_> = unless_gone(fs::read_dir(folder), folder)?.into_iter().flatten().flatten().collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries)
}

pub fn settings(folder: &Path, limits: Limits) -> Result<Settings, String> {
    fs::read_dir(folder).map_err(|error| cannot_read(folder, &error))?;
    let settings = document(&folder.join(SETTINGS), limits)?.unwrap_or_default();
    let listed = settings["agents"]["list"].as_array().into_iter().flatten().map(|agent| (text(&agent["id"]), agent));
    let keyed = settings["agents"]["entries"].as_object().into_iter().flatten().map(|(id, agent)| (id.as_str(), agent));
    let mut configured: Vec<_> = listed.chain(keyed).filter(|(id, _)| !id.is_empty()).collect();
    configured.sort_by_key(|(_, agent)| agent["default"] != true);
    let mut agents: Vec<String> = configured.into_iter().map(|(id, _)| id.to_owned()).collect();
    // Where agents are listed, a folder without an entry is what a removed agent left behind.
    if agents.is_empty() {
        let folders = entries(&folder.join("agents"))?.into_iter().filter(|entry| entry.path().is_dir());
        agents.extend(folders.map(|entry| entry.file_name().to_string_lossy().into_owned()));
        agents.sort_by_key(|agent| agent != "main");
    }
    agents.extend(agents.is_empty().then(|| "main".to_owned()));
    Ok(Settings {
        agents,
        jobs_file: resolve_path(folder, settings["cron"]["store"].as_str().unwrap_or("cron/jobs.json")),
    })
}

pub fn read(folder: &Path, jobs_file: &Path, wants_runs: bool, limits: Limits) -> Result<Store, String> {
    let unknown = |what: String| format!("{what}: this is not a layout of OpenClaw that this roundsman knows");
    let mut listed = document(jobs_file, limits)?.ok_or_else(|| {
        unknown(format!(
            "{} has no table cron_jobs in {DATABASE}, and there is no {}",
            folder.display(),
            jobs_file.display()
        ))
    })?;
    let is_known = listed.get("version").is_none_or(|version| version == 1);
    let Some(jobs) = listed.get_mut("jobs").and_then(Value::as_array_mut).filter(|_| is_known) else {
        return Err(unknown(format!("{} has no list `jobs` of version 1", jobs_file.display())));
    };
    let mut store = Store { jobs: std::mem::take(jobs), ..Store::default() };

    let stem = jobs_file.file_stem().unwrap_or_default().to_string_lossy();
    let state_file = jobs_file.with_file_name(format!("{stem}-state.json"));
    if let Some(states) = document(&state_file, limits)? {
        let states =
            states["jobs"].as_object().ok_or_else(|| unknown(format!("{} has no map `jobs`", state_file.display())))?;
        for job in store.jobs.iter_mut().filter(|job| job.is_object()) {
            states.get(text(&job["id"])).into_iter().for_each(|entry| job["state"] = entry["state"].clone());
        }
    }
    let logs = if wants_runs { entries(&jobs_file.with_file_name("runs"))? } else { Vec::new() };
    for log in logs.iter().map(fs::DirEntry::path).filter(|path| path.extension().is_some_and(|end| end == "jsonl")) {
        let job = log.file_stem().unwrap_or_default().to_string_lossy();
        // A broken line can only hide a success, so passing over it never passes a job.
        let lines = contents(&log, limits)?.unwrap_or_default();
        let runs = lines.lines().filter_map(|line| Run::of(&serde_json::from_str(line).ok()?));
        store.runs.extend(runs.map(|run| if run.job.is_empty() { Run { job: job.to_string(), ..run } } else { run }));
    }
    Ok(store)
}
