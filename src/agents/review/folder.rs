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
const PASSED_OVER: [&str; 7] = [".git", ".hg", ".jj", ".claude", ".codex", ".openclaw", ".DS_Store"];
/// Each of these counts as one file.
const VAST: [&str; 6] = ["node_modules", "target", ".venv", "venv", "_build", "deps"];

/// A folder's files, relative to it; `None` if there are too many to tell.
pub fn files(folder: &Path) -> Option<Vec<PathBuf>> {
    let is_named =
        |entry: &DirEntry, names: &[&str]| entry.depth() > 0 && names.iter().any(|name| entry.file_name() == *name);
    let (mut walk, mut found) = (WalkDir::new(folder).same_file_system(true).into_iter(), Vec::new());
    for _ in 0..MOST_FILES {
        let entry = match walk.next() {
            None => return Some(found),
            Some(Ok(entry)) => entry,
            Some(Err(_)) => continue,
        };
        let (is_folder, is_passed_over) = (entry.file_type().is_dir(), is_named(&entry, &PASSED_OVER));
        let is_one = !is_folder || is_named(&entry, &VAST);
        if is_folder && (is_one || is_passed_over) {
            walk.skip_current_dir();
        }
        found.extend(entry.path().strip_prefix(folder).ok().filter(|_| is_one && !is_passed_over).map(Path::to_owned));
    }
    None
}

/// What a folder held at one time.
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

    /// The files that have appeared since, each relative to the folder and as a whole path.
    pub(super) fn added(&self) -> Vec<(PathBuf, PathBuf)> {
        let now = files(&self.folder).unwrap_or_default().into_iter();
        now.filter(|path| !self.files.contains(&hash(path)))
            .map(|path| (path.clone(), self.folder.join(path)))
            .collect()
    }
}
