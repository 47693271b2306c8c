//! Finds the subjects of a `staleness` job whose source is `files`: one for each folder, even an emptied one.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use super::{Context, Memory, Past, grouping::Group, item::Item};
use crate::{
    expr::{Value, column},
    formats::Rows,
    model::Secrets,
};

/// Gives each row its subject: its `id` or, for a file, its folder's path.
///
/// A store from an earlier release knows folders by their bare names. Such a folder keeps its bare name while no
/// other folder has it, so that its incidents, silences and dependents stay with it.
#[derive(Default)]
pub struct FolderNames {
    /// The bare name of each folder that keeps one, by the folder's path.
    bare_names: HashMap<String, String>,
    /// The bare names of the folders that are audited under a longer path.
    pub replaced_by_path: HashSet<String>,
}

/// The last file that was seen of a subject which has no files now.
pub struct LastFile<'a> {
    subject: &'a str,
    row: Value,
}

impl FolderNames {
    pub fn of(rows: &Rows, past: &dyn Past) -> FolderNames {
        let mut names = FolderNames::default();
        if rows.folders.is_empty() {
            return names;
        }

        for (name, paths) in paths_by_bare_name(rows) {
            let Some(path) = paths.iter().find(|path| **path != name) else { continue };
            let is_unambiguous = paths.len() == 1 && path.ends_with(&name);
            if is_unambiguous && is_known_by_name(path, &name, past) {
                names.bare_names.insert(path.clone(), name);
            } else {
                names.replaced_by_path.insert(name);
            }
        }
        names
    }

    pub fn subject_of(&self, item: &Item<'_>) -> Result<String, String> {
        let is_named_by_folder = item.context.listing.lists_files() && !item.has("id");
        if !is_named_by_folder {
            return item.subject();
        }
        let path = item.text("folder")?.unwrap_or_else(|| "/".into());
        let name = self.bare_names.get(&path).cloned().unwrap_or(path);
        Ok(item.as_subject(name))
    }

    /// Returns a group for each of these files that the job would still select, and under the same subject.
    pub fn emptied_groups<'a>(&self, last_files: Vec<LastFile<'_>>, context: &'a Context) -> Vec<Group<'a>> {
        let mut groups = Vec::new();
        for LastFile { subject, row } in last_files {
            let item = Item { row, context, tabular: false };
            if self.still_belongs_to(&item, subject) && item.is_selected() == Ok(true) {
                groups.push(Group { subject: subject.to_owned(), rows: vec![Ok(item)] });
            }
        }
        groups
    }

    fn still_belongs_to(&self, item: &Item<'_>, subject: &str) -> bool {
        if self.subject_of(item).as_deref() == Ok(subject) {
            return true;
        }
        // An emptied folder has no rows, so it is not in `bare_names` even if it is audited under its bare name.
        let is_bare_name = !item.has("id") && item.text("dir").is_ok_and(|dir| dir.as_deref() == Some(subject));
        is_bare_name && !self.replaced_by_path.contains(subject)
    }
}

/// Collects the paths of the files' folders (the column `folder`) under their bare names (the column `dir`).
fn paths_by_bare_name(rows: &Rows) -> HashMap<String, HashSet<String>> {
    let mut paths: HashMap<String, HashSet<String>> = HashMap::new();
    for row in &rows.items {
        let name = column(row, "dir").unwrap_or_default().to_string();
        let path = column(row, "folder").unwrap_or_default().to_string();
        paths.entry(name).or_default().insert(path);
    }
    paths
}

/// Tells whether earlier runs have audited the folder at `path` under its bare name.
fn is_known_by_name(path: &str, name: &str, past: &dyn Past) -> bool {
    let Memory::Staleness(history) = past.memory(name) else { return false };
    history.files.as_ref().is_none_or(|files| files.is_of_folder(path))
}

/// Returns the last file of each subject that is not listed, but whose folder is still there, sorted by subject.
///
/// Such a subject has not left: a clean-up deletes a host's last backup exactly when its backups have long stopped.
pub fn last_files<'a>(
    folders: &HashSet<PathBuf>,
    past: &'a dyn Past,
    listed: &HashSet<&str>,
    secrets: &Secrets,
) -> Vec<LastFile<'a>> {
    let mut files = Vec::new();
    for (subject, memory) in past.subjects() {
        if listed.contains(subject) || past.is_dismissed(subject) {
            continue;
        }
        if let Memory::Staleness(history) = memory
            && let Some(series) = &history.files
            && let Some(row) = series.last_row_in(folders, secrets)
        {
            files.push(LastFile { subject, row });
        }
    }
    files.sort_unstable_by_key(|file| file.subject);
    files
}
