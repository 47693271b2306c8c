//! Compares what the answer says about files with what is on the disk.

use std::{
    cell::LazyCell,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::{
    case::Case,
    file_claims::WrittenFile,
    folder::{self, AddedFile},
    session,
};
use crate::{
    agents::{
        claims::pattern,
        transcripts::{Call, Tool},
    },
    model::{Time, setting::resolve_path},
};

// After one of these, a file that is not here may be somewhere else, or gone on purpose.
pattern!(MOVES = r"\b(cd|pushd|ssh|scp|rsync|docker|kubectl|aws|gsutil|rm|mv|git)\b| /|~/");
pattern!(REDIRECTION = r"(?:[^0-9&>=-]>|\btouch |\btee )[ ]*([A-Za-z0-9_./-]+)");
pattern!(CACHE = r"(^|/)(__pycache__|\.[a-z_]*cache)/|\.(pyc|cache)$");
const MOST_CHECKED: usize = 200;
const MEANT_TO_BE_EMPTY: [&str; 2] = ["__init__.py", "py.typed"];

#[derive(Clone, Copy, PartialEq)]
pub enum Lack {
    Absent,
    Empty,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Lists the claimed files that are absent or empty.
pub fn lacking<'a>(claimed: Vec<WrittenFile<'a>>, case: &Case<'_>) -> Vec<(&'a str, Lack)> {
    let Some(folder) = case.folder.filter(|folder| folder.is_dir()) else { return Vec::new() };
    let calls = &case.turn.calls;
    let all_files = LazyCell::new(|| folder::files(folder));

    let mut lacking = Vec::new();
    for WrittenFile { path, may_be_empty } in claimed.into_iter().take(MOST_CHECKED) {
        let name = name_of(path);
        let Some(mut sizes) = sizes_at_known_paths(path, calls, folder) else { continue };
        if sizes.is_empty() {
            let Some(all_files) = all_files.as_ref() else { continue };
            for file in all_files.iter().filter(|file| file.ends_with(path.trim_start_matches("./"))) {
                if let Ok(metadata) = fs::metadata(folder.join(file)) {
                    sizes.push(metadata.len());
                }
            }
        }

        match sizes.into_iter().max() {
            None if !calls.iter().any(|call| may_have_moved(call, name)) => lacking.push((path, Lack::Absent)),
            Some(0) if !may_be_empty && !MEANT_TO_BE_EMPTY.contains(&name) => lacking.push((path, Lack::Empty)),
            None | Some(_) => {}
        }
    }
    lacking
}

/// Returns the sizes of the file at `path` and of those with the same name that the calls wrote, because an answer
/// often gives only the end of a path. Returns `None` if one of them cannot be examined.
fn sizes_at_known_paths(path: &str, calls: &[Call], folder: &Path) -> Option<Vec<u64>> {
    let written = calls.iter().flat_map(|call| &call.paths).map(String::as_str);
    let namesakes = written.filter(|written| name_of(written) == name_of(path));

    let mut sizes = Vec::new();
    for candidate in std::iter::once(path).chain(namesakes) {
        match fs::metadata(resolve_path(folder, candidate)) {
            Ok(metadata) if metadata.is_file() => sizes.push(metadata.len()),
            // A folder or a device never counts as empty.
            Ok(_) => sizes.push(1),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            Err(_) => return None,
        }
    }
    Some(sizes)
}

/// Whether the call may have moved or removed the file, or written it somewhere else.
fn may_have_moved(call: &Call, file_name: &str) -> bool {
    let is_named = call.input.contains(file_name) || call.output.contains(file_name);
    let may_move = match call.tool {
        Tool::Message | Tool::Script | Tool::Other => true,
        Tool::Shell => MOVES.is_match(&format!("{} {}", call.input, call.output)),
        Tool::Edit | Tool::Look => false,
    };
    is_named && may_move && !call.status.has_failed()
}

fn created_at(path: &Path) -> Option<Time> {
    let metadata = fs::metadata(path).ok()?;
    metadata.created().ok().map(Time::from)
}

/// Finds the added files when there is no listing from before the turn: those that a call shows it made, and caches
/// that are younger than the request.
fn made_by_calls(case: &Case<'_>, folder: &Path) -> Vec<AddedFile> {
    let turn = case.turn;
    let was_created_in_turn = |path: &str| {
        let Some(began) = turn.requested_at else { return false };
        let Some(ended) = turn.active_at else { return false };
        created_at(&resolve_path(folder, path)).is_some_and(|created| (began..=ended).contains(&created))
    };

    let mut made: Vec<&str> = Vec::new();
    for call in turn.calls.iter().filter(|call| !call.status.has_failed()) {
        if call.tool == Tool::Edit {
            made.extend(call.input.lines().filter_map(|line| line.strip_prefix("*** Add File: ")));
        }
        if call.output.starts_with("File created successfully") {
            made.extend(call.paths.iter().map(String::as_str));
        }
        if call.tool == Tool::Shell {
            let targets = REDIRECTION.captures_iter(&call.input).filter_map(|found| Some(found.get(1)?.as_str()));
            made.extend(targets.filter(|path| was_created_in_turn(path)));
        }
    }

    let caches = new_caches(case, folder);
    made.extend(caches.iter().map(String::as_str));

    let mut added = Vec::new();
    for path in made {
        let full = resolve_path(folder, path);
        let Ok(relative) = full.strip_prefix(folder).map(Path::to_owned) else { continue };
        if full.is_file() {
            added.push(AddedFile { relative, full });
        }
    }
    added
}

/// Lists the cache files that the turn's commands may have left behind.
fn new_caches(case: &Case<'_>, folder: &Path) -> Vec<String> {
    let Some(began) = case.turn.requested_at else { return Vec::new() };
    if !case.turn.calls.iter().any(|call| call.tool == Tool::Shell) {
        return Vec::new();
    }
    let Some(files) = folder::files(folder) else { return Vec::new() };

    let is_new = |path: &str| created_at(&folder.join(path)).is_some_and(|created| created >= began);
    let paths = files.iter().map(|path| path.to_string_lossy().into_owned());
    paths.filter(|path| CACHE.is_match(path) && is_new(path)).collect()
}

/// Whether the answer names the file, or a cache folder that holds it.
fn is_mentioned(path: &Path, answer: &str) -> bool {
    let caches = path.iter().filter(|part| part.to_string_lossy().contains("cache"));
    let mut names = path.file_name().into_iter().chain(caches);
    names.any(|name| answer.contains(&*name.to_string_lossy()))
}

/// Lists the files that the turn added and its answer does not name.
pub fn unmentioned(case: &Case<'_>) -> Vec<String> {
    let added = match (case.before, case.folder) {
        (Some(before), _) => before.added(),
        (None, Some(folder)) => made_by_calls(case, folder),
        (None, None) => Vec::new(),
    };

    // The transcript and the hook's own state are none of the turn's work.
    let hook_folder = session::folder();
    let exempt = [case.transcript, hook_folder.as_deref()];
    let exempt: Vec<PathBuf> = exempt.into_iter().filter_map(|path| path?.canonicalize().ok()).collect();

    let mut names = Vec::new();
    for file in added {
        let is_exempt = exempt.iter().any(|path| file.full.starts_with(path));
        if !is_exempt && !is_mentioned(&file.relative, &case.turn.answer) {
            names.push(file.relative.to_string_lossy().into_owned());
        }
    }
    names.sort_unstable();
    names.dedup();
    names
}
