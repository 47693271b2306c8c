//! Finds and reads the files of a configuration.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    node::{self, Node},
    problem::Problems,
    saved::{SavedCopy, SavedFile, SavedFiles},
};
use crate::{formats::decode_file, model::setting::Marked, sources::Pattern};

/// Why there is no main file to read.
#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    #[error("{}: {cause}", path.display())]
    BadPath { path: PathBuf, cause: io::Error },
    #[error("no configuration at {}; name one with --config, or make one with `roundsman init`", any_of(tried))]
    NotFound { tried: Vec<PathBuf> },
}

fn any_of(paths: &[PathBuf]) -> String {
    let shown: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    shown.join(" or ")
}

/// Finds the main file. It never looks in the current folder, because a configuration can run commands.
pub fn locate(given: Option<PathBuf>) -> Result<PathBuf, String> {
    find_main_file(given).map_err(|error| error.to_string())
}

fn find_main_file(given: Option<PathBuf>) -> Result<PathBuf, LocateError> {
    // An empty path is what `ROUNDSMAN_CONFIG=` in a crontab gives.
    if let Some(path) = given.filter(|path| !path.as_os_str().is_empty()) {
        let path = std::path::absolute(&path).map_err(|cause| LocateError::BadPath { path, cause })?;
        let inside = path.join("roundsman.toml");
        let is_folder = path.is_dir() || (!path.exists() && has_saved_copy(&inside));
        return Ok(if is_folder { inside } else { path });
    }

    let folders = [
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute()),
        std::env::home_dir().map(|home| home.join(".config")),
        Some(PathBuf::from("/etc")),
    ];
    let mut tried = Vec::new();
    for folder in folders.into_iter().flatten() {
        let path = folder.join("roundsman/roundsman.toml");
        // A system file that we may not look at is still the one that is meant.
        if path.try_exists().unwrap_or(path.starts_with("/etc")) {
            return Ok(path);
        }
        tried.push(path);
    }
    let deleted = tried.iter().find(|path| has_saved_copy(path)).cloned();
    deleted.ok_or(LocateError::NotFound { tried })
}

/// Tells whether a daemon has run on this main file. It can go on without the file, so that is still the one meant.
fn has_saved_copy(path: &Path) -> bool {
    SavedCopy::find(path).is_some()
}

/// Reads the files of one load, by default from the disk, and remembers their text.
#[derive(Default)]
pub struct FileReader<'a> {
    /// The copy that is read in place of the disk.
    copy: Option<&'a SavedFiles>,
    read_so_far: Vec<SavedFile>,
}

impl<'a> FileReader<'a> {
    pub fn of_copy(copy: &'a SavedFiles) -> FileReader<'a> {
        FileReader { copy: Some(copy), read_so_far: Vec::new() }
    }

    /// Reads and parses a file.
    pub fn read(&mut self, path: &Path, problems: &mut Problems) -> Option<Node> {
        let text = match self.copy {
            Some(copy) => text_among(&copy.files, path)?.to_owned(),
            None => read_text(path, problems)?,
        };
        let root = node::parse(path.to_owned(), &text, problems);
        self.read_so_far.push(SavedFile { path: path.to_owned(), text });
        Some(root)
    }

    /// Returns the files that `include` names, each once and never the main file. Adds to `watched` the places where
    /// such files may appear.
    pub fn included(&self, include: &Node, watched: &mut Vec<PathBuf>, problems: &mut Problems) -> Vec<PathBuf> {
        let Some(copy) = self.copy else { return included_on_disk(include, watched, problems) };
        watched.extend_from_slice(&copy.watched);
        copy.files.iter().skip(1).map(|file| file.path.clone()).collect()
    }

    /// Returns the text of a file that has been read.
    pub fn text_of(&self, path: &Path) -> Option<&str> {
        text_among(&self.read_so_far, path)
    }

    pub fn into_saved(self, watched: Vec<PathBuf>) -> SavedFiles {
        SavedFiles { files: self.read_so_far, watched }
    }
}

fn text_among<'a>(files: &'a [SavedFile], path: &Path) -> Option<&'a str> {
    let file = files.iter().find(|file| file.path == path)?;
    Some(&file.text)
}

/// Reads a file as text, whichever encoding and line ends its editor used.
fn read_text(path: &Path, problems: &mut Problems) -> Option<String> {
    let bytes = match fs::read(path) {
        Ok(bytes) => bytes,
        Err(error) => {
            problems.add_for_file(path, format!("cannot read it: {error}"));
            return None;
        }
    };

    let Ok(text) = decode_file(&bytes, None).checked() else {
        problems.add_for_file(path, "its encoding cannot be told; save the file as UTF-8".to_owned());
        return None;
    };

    // DOS ends a file with Ctrl-Z, and classic Mac OS ends a line with CR alone.
    let text = text.trim_end_matches('\x1a');
    Some(if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") })
}

fn included_on_disk(include: &Node, watched: &mut Vec<PathBuf>, problems: &mut Problems) -> Vec<PathBuf> {
    let mut seen = HashSet::from([real_path(&include.place.file.path)]);
    let mut files = Vec::new();
    for entry in include.valid_items() {
        for path in files_of_entry(entry, watched, problems) {
            let path = with_real_folder(path);
            let is_new = seen.insert(real_path(&path));
            if is_new {
                watched.extend(path.parent().map(Path::to_owned));
                files.push(path);
            }
        }
    }
    files
}

/// Returns the files that one entry of `include` matches.
fn files_of_entry(entry: &Node, watched: &mut Vec<PathBuf>, problems: &mut Problems) -> Vec<PathBuf> {
    let Some(text) = entry.text().map(Marked::plain) else { return Vec::new() };
    let mut report = |cause: &dyn std::fmt::Display| {
        problems.add(&entry.place, format!("`include`: {cause}"));
        Vec::new()
    };

    let pattern = match Pattern::new(&entry.place.file.dir, &text, true) {
        Ok(pattern) => pattern,
        Err(cause) => return report(&cause.to_string()),
    };
    watched.push(pattern.fixed.clone());

    match pattern.find(None) {
        // A file that is named outright may have any name.
        Ok(found) => found.into_keys().filter(|path| *path == pattern.fixed || is_config_file(path)).collect(),
        Err(cause) => report(&cause.to_string()),
    }
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Resolves `..` and links in the folder of a path. A file that is a link keeps its own name and place.
fn with_real_folder(path: PathBuf) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => real_path(folder).join(name),
        _ => path,
    }
}

/// Tells a TOML file from what editors leave behind: `a.toml~`, `.a.toml.swp`, `#a.toml#`, `~a.toml`.
pub fn is_config_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.ends_with(".toml") && !name.starts_with(['.', '#', '~'])
}
