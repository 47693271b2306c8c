//! The files of an agent's working folder, within limits that keep a hook quick.

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

const MOST_FILES: usize = 50_000;
/// These belong to version control or the runtime.
const IGNORED: [&str; 7] = [".git", ".hg", ".jj", ".claude", ".codex", ".openclaw", ".DS_Store"];
/// Each of these folders counts as one file, because it is too large to walk.
const VAST: [&str; 6] = ["node_modules", "target", ".venv", "venv", "_build", "deps"];

/// Lists a folder's files, relative to it. Returns `None` if there are too many.
pub fn files(folder: &Path) -> Option<Vec<PathBuf>> {
    let is_named =
        |entry: &DirEntry, names: &[&str]| entry.depth() > 0 && names.iter().any(|name| entry.file_name() == *name);
    let mut walk = WalkDir::new(folder).same_file_system(true).into_iter();
    let mut found = Vec::new();
    for _ in 0..MOST_FILES {
        let entry = match walk.next() {
            None => return Some(found),
            Some(Ok(entry)) => entry,
            Some(Err(_)) => continue,
        };
        let is_folder = entry.file_type().is_dir();
        let is_ignored = is_named(&entry, &IGNORED);
        let counts_as_file = !is_folder || is_named(&entry, &VAST);

        if is_folder && (counts_as_file || is_ignored) {
            walk.skip_current_dir();
        }
        if counts_as_file
            && !is_ignored
            && let Ok(relative) = entry.path().strip_prefix(folder)
        {
            found.push(relative.to_owned());
        }
    }
    None
}

/// A file that has appeared in the working folder.
pub(super) struct AddedFile {
    pub relative: PathBuf,
    pub full: PathBuf,
}

/// The files that a folder held at one time, as hashes of their paths.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    folder: PathBuf,
    files: HashSet<u64>,
}

fn hash(path: &Path) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(path)
}

impl Listing {
    pub fn of(folder: &Path) -> Option<Listing> {
        let folder = folder.canonicalize().ok()?;
        Some(Listing { files: files(&folder)?.iter().map(|path| hash(path)).collect(), folder })
    }

    /// Lists the files that have appeared since the listing was made.
    pub(super) fn added(&self) -> Vec<AddedFile> {
        let mut added = Vec::new();
        for relative in files(&self.folder).unwrap_or_default() {
            if !self.files.contains(&hash(&relative)) {
                let full = self.folder.join(&relative);
                added.push(AddedFile { relative, full });
            }
        }
        added
    }
}
