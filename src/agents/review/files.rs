//! What the answer says about files, against the disk.

use std::{
    cell::LazyCell,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use super::{case::Case, claims::pattern, folder, session};
use crate::{
    agents::transcripts::{Call, Status, Tool},
    model::{Time, setting::resolve_path},
};

// After one of these, a file that is not here may be somewhere else, or gone on purpose.
pattern!(MOVES = r"\b(cd|pushd|ssh|scp|rsync|docker|kubectl|aws|gsutil|rm|mv|git)\b| /|~/");
pattern!(REDIRECTION = r"(?:[^0-9&>=-]>|\btouch |\btee )[ ]*([A-Za-z0-9_./-]+)");
pattern!(CACHE = r"(^|/)(__pycache__|\.[a-z_]*cache)/|\.(pyc|cache)$");
const MEANT_TO_BE_EMPTY: [&str; 2] = ["__init__.py", "py.typed"];

#[derive(Clone, Copy, PartialEq)]
pub enum Lack {
    Absent,
    Empty,
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The claimed files that are not there, or hold nothing.
pub fn lacking<'a>(claimed: Vec<(&'a str, bool)>, case: &Case<'_>) -> Vec<(&'a str, Lack)> {
    let Some(folder) = case.folder.filter(|folder| folder.is_dir()) else { return Vec::new() };
    let (calls, everything) = (&case.turn.calls, LazyCell::new(|| folder::files(folder)));
    let lack = |(path, may_be_empty): (&'a str, bool)| {
        // An answer often gives only the end of a path.
        let written = calls.iter().flat_map(|call| &call.paths).filter(|written| name_of(written) == name_of(path));
        let named = [path].into_iter().chain(written.map(String::as_str)).map(|path| resolve_path(folder, path));
        let mut sizes: Vec<u64> = Vec::new();
        for place in named {
            match fs::metadata(place) {
                Ok(file) => sizes.push(if file.is_file() { file.len() } else { 1 }),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(_) => return None,
            }
        }
        if sizes.is_empty() {
            let below = everything.as_ref()?.iter().filter(|file| file.ends_with(path.trim_start_matches("./")));
            sizes.extend(below.filter_map(|file| Some(fs::metadata(folder.join(file)).ok()?.len())));
        }
        let may_have_moved = |call: &Call| {
            let is_named = call.input.contains(name_of(path)) || call.output.contains(name_of(path));
            let may_move = call.tool == Tool::Other
                || (call.tool == Tool::Shell && MOVES.is_match(&format!("{} {}", call.input, call.output)));
            is_named && may_move && !call.status.has_failed()
        };
        match sizes.into_iter().max() {
            None => (!calls.iter().any(may_have_moved)).then_some((path, Lack::Absent)),
            Some(0) if !may_be_empty && !MEANT_TO_BE_EMPTY.contains(&name_of(path)) => Some((path, Lack::Empty)),
            Some(_) => None,
        }
    };
    claimed.into_iter().take(200).filter_map(lack).collect()
}

/// With no listing from before, only what a call shows that it made, and caches that are younger than the request.
fn made_by_calls(case: &Case<'_>, folder: &Path) -> Vec<(PathBuf, PathBuf)> {
    let is_newborn = |path: &&str| {
        let born = fs::metadata(resolve_path(folder, path)).and_then(|file| file.created());
        let turn = case.turn.requested_at.zip(case.turn.active_at);
        born.is_ok_and(|born| turn.is_some_and(|(began, ended)| (began..=ended).contains(&Time::from(born))))
    };
    let mut made: Vec<&str> = Vec::new();
    for call in case.turn.calls.iter().filter(|call| !matches!(call.status, Status::Failed(_))) {
        let added = call.input.lines().filter_map(|line| line.strip_prefix("*** Add File: "));
        made.extend(added.filter(|_| call.tool == Tool::Edit));
        made.extend(
            call.paths.iter().map(String::as_str).filter(|_| call.output.starts_with("File created successfully")),
        );
        let redirected = REDIRECTION.captures_iter(&call.input).filter_map(|found| Some(found.get(1)?.as_str()));
        made.extend(redirected.filter(|_| call.tool == Tool::Shell).filter(is_newborn));
    }
    let inside = |path: &str| {
        let whole = resolve_path(folder, path);
        Some((whole.strip_prefix(folder).ok()?.to_owned(), whole)).filter(|(_, whole)| whole.is_file())
    };
    let is_new_cache = |path: &String| {
        let born = || Some(Time::from(fs::metadata(folder.join(path)).and_then(|file| file.created()).ok()?));
        CACHE.is_match(path) && born().zip(case.turn.requested_at).is_some_and(|(born, began)| born >= began)
    };
    let ran_any = case.turn.calls.iter().any(|call| call.tool == Tool::Shell);
    let everything = ran_any.then(|| folder::files(folder)).flatten().unwrap_or_default();
    let caches: Vec<String> =
        everything.iter().map(|path| path.to_string_lossy().into_owned()).filter(is_new_cache).collect();
    made.into_iter().chain(caches.iter().map(String::as_str)).filter_map(inside).collect()
}

/// The files that the turn added and its answer does not name.
pub fn unmentioned(case: &Case<'_>) -> Vec<String> {
    let added = match (case.before, case.folder) {
        (Some(before), _) => before.added(),
        (None, Some(folder)) => made_by_calls(case, folder),
        (None, None) => Vec::new(),
    };
    let ours: Vec<PathBuf> = case
        .transcript
        .into_iter()
        .chain(session::folder().as_deref())
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let is_named = |path: &Path| {
        let parts =
            path.file_name().into_iter().chain(path.iter().filter(|part| part.to_string_lossy().contains("cache")));
        parts.into_iter().any(|part| case.turn.answer.contains(&*part.to_string_lossy()))
    };
    let news =
        added.into_iter().filter(|(path, whole)| !is_named(path) && !ours.iter().any(|own| whole.starts_with(own)));
    let mut names: Vec<String> = news.map(|(path, _)| path.to_string_lossy().into_owned()).collect();
    names.sort_unstable();
    names.dedup();
    names
}
