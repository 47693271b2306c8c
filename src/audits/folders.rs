//! The subjects of a `staleness` job whose source is `files`: a folder each, even one that has been emptied.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use super::{Context, Memory, Past, item::Item, listing::Group};
use crate::{
    expr::{Value, column},
    formats::Rows,
};

/// Gives each row its subject: its `id` or, for a file, its folder's path.
#[derive(Default)]
pub struct Naming {
    /// By path: the folders that are already audited under their bare name, which no other folder has.
    /// They keep that name, so that their incidents, silences and dependents stay with them.
    bare_names: HashMap<String, String>,
    /// The bare names of the folders whose path is longer than that.
    pub shortened: HashSet<String>,
}

impl Naming {
    pub fn of(rows: &Rows, past: &dyn Past) -> Naming {
        let mut naming = Naming::default();
        if rows.folders.is_empty() {
            return naming;
        }
        let text = |row: &Value, name| column(row, name).unwrap_or_default().to_string();
        let mut paths_by_name: HashMap<String, HashSet<String>> = HashMap::new();
        for row in &rows.items {
            paths_by_name.entry(text(row, "dir")).or_default().insert(text(row, "folder"));
        }
        for (name, paths) in paths_by_name {
            let Some(path) = paths.iter().find(|path| **path != name) else { continue };
            let is_known_by_name = match past.memory(&name) {
                Memory::Staleness(history) => history.files.as_ref().is_none_or(|files| files.is_of_folder(path)),
                _ => false,
            };
            if is_known_by_name && paths.len() == 1 && path.ends_with(&name) {
                naming.bare_names.insert(path.clone(), name);
            } else {
                naming.shortened.insert(name);
            }
        }
        naming
    }

    pub fn subject_of(&self, item: &Item<'_>) -> Result<String, String> {
        if item.name_among("id", "folder") == "id" {
            return item.subject();
        }
        let path = item.text("folder")?.unwrap_or_else(|| "/".into());
        Ok(item.as_subject(self.bare_names.get(&path).cloned().unwrap_or(path)))
    }

    /// A group for each subject of `last_files` that the job would still select under that name.
    pub fn emptied_groups<'a>(&self, last_files: Vec<(&str, Value)>, context: &'a Context) -> Vec<Group<'a>> {
        let group = |(subject, row): (&str, Value)| {
            let item = Item { row, context, tabular: false };
            let has_bare_name = !item.has("id") && item.text("dir").is_ok_and(|dir| dir.as_deref() == Some(subject));
            let is_its_name = self.subject_of(&item).as_deref() == Ok(subject)
                || (has_bare_name && !self.shortened.contains(subject));
            let is_audited = is_its_name && context.listing.selects(&item) == Ok(true);
            is_audited.then(|| Group { subject: subject.to_owned(), rows: vec![Ok(item)] })
        };
        last_files.into_iter().filter_map(group).collect()
    }
}

/// The last file of each subject that is not listed, but whose folder is still there.
///
/// Such a subject has not left: a clean-up deletes a host's last backup exactly when its backups have long stopped.
pub fn last_files<'a>(folders: &HashSet<PathBuf>, past: &'a dyn Past, listed: &HashSet<&str>) -> Vec<(&'a str, Value)> {
    let unlisted = past.subjects().filter(|(subject, _)| !listed.contains(subject) && !past.is_dismissed(subject));
    let last_file = |(subject, memory): (&'a str, &Memory)| match memory {
        Memory::Staleness(history) => Some((subject, history.files.as_ref()?.last_row_in(folders)?)),
        _ => None,
    };
    let mut files: Vec<_> = unlisted.filter_map(last_file).collect();
    files.sort_unstable_by_key(|&(subject, _)| subject);
    files
}
