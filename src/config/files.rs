//! Finding and reading the files of a configuration.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Problems,
    node::{self, Node},
};
use crate::{formats::decode_file, model::setting::Marked, sources::Pattern};

/// The main file. Never one from the current folder: a configuration can run commands.
pub fn locate(given: Option<PathBuf>) -> Result<PathBuf, String> {
    // An empty one is what `ROUNDSMAN_CONFIG=` in a crontab gives.
    if let Some(path) = given.filter(|path| !path.as_os_str().is_empty()) {
        let path = if path.is_dir() { path.join("roundsman.toml") } else { path };
        return std::path::absolute(&path).map_err(|error| format!("{}: {error}", path.display()));
    }
    let own = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let folders = own.into_iter().chain(std::env::home_dir().map(|home| home.join(".config"))).chain(["/etc".into()]);
    let candidates: Vec<PathBuf> = folders.map(|folder| folder.join("roundsman/roundsman.toml")).collect();
    // One that we may not look at is still the one that is meant.
    let found = candidates.iter().find(|path| path.try_exists().unwrap_or(path.starts_with("/etc")));
    found.cloned().ok_or_else(|| {
        let tried: Vec<_> = candidates.iter().map(|path| path.display().to_string()).collect();
        format!("no configuration at {}; name one with --config, or make one with `roundsman init`", tried.join(" or "))
    })
}

pub fn read(path: &Path, problems: &mut Problems) -> Option<Node> {
    let text = read_text(path, problems)?;
    Some(node::parse(path.to_owned(), text, problems))
}

pub fn read_text(path: &Path, problems: &mut Problems) -> Option<String> {
    let bytes =
        fs::read(path).inspect_err(|error| problems.add_for_file(path, format!("cannot read it: {error}"))).ok()?;
    let decoded = decode_file(&bytes, None);
    if let Some(line) = decoded
        .text
        .lines()
        .position(|line| line.contains('\u{fffd}') && !line.trim_start().starts_with('#'))
        .filter(|_| decoded.damaged)
    {
        problems
            .add_for_file(path, format!("line {} is not UTF-8, UTF-16 or GB18030; save the file as UTF-8", line + 1));
    }
    let text = decoded.text.trim_end_matches('\x1a');
    Some(if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
}

/// The files that `include` names, each once and never the main file. Adds what to watch.
pub fn included(include: &Node, watched: &mut Vec<PathBuf>, problems: &mut Problems) -> Vec<PathBuf> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut seen = vec![real(&include.place.file.path)];
    let mut files = Vec::new();
    for entry in include.items().iter().filter(|entry| !entry.failed.get()) {
        let Some(text) = entry.text().map(Marked::plain) else { continue };
        let found = Pattern::new(&entry.place.file.dir, &text, true).and_then(|pattern| {
            watched.push(pattern.fixed.clone());
            let found = pattern.find(&|| Ok(()))?.into_keys();
            Ok(found.filter(|path| *path == pattern.fixed || is_config_file(path)).collect::<Vec<_>>())
        });
        for path in
            found.inspect_err(|cause| problems.add(&entry.place, format!("`include`: {cause}"))).unwrap_or_default()
        {
            // The folder without `..`, but a link keeps its own name and place.
            let path =
                path.parent().map(real).zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name));
            if !seen.contains(&real(&path)) {
                seen.push(real(&path));
                watched.extend(path.parent().map(Path::to_owned));
                files.push(path);
            }
        }
    }
    files
}

/// Not what editors leave behind: `a.toml~`, `.a.toml.swp`, `#a.toml#`, `~a.toml`.
pub fn is_config_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.ends_with(".toml") && !name.starts_with(['.', '#', '~'])
}
