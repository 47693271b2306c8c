//! Follows the files of one subject of a `staleness` job, such as a host's nightly backups, and their usual size.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Context, item::Item};
use crate::{
    expr::{Value, column, parse_json, value::as_time},
    model::{Finding, SealedJson, Secrets, Time, UpgradeStep, Verdict, say},
    sources::is_dated,
};

/// A file that is this many times smaller than usual is taken for a failure, such as a compressed empty dump.
const TINY_RATIO: u64 = 100;
/// An archive of nothing has fewer bytes than this.
const EMPTY_ARCHIVE_BYTES: u64 = 1024;
/// The usual size is the median of only this many recent files, so that it follows slow growth.
const FILES_COMPARED: usize = 30;

/// What is remembered of a subject's files, for when they are overwritten or cleaned up.
///
/// It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileSeries {
    /// The newest file's row.
    newest: SealedJson,
    usual_size: u64,
}

/// Whether the newest file of a series still exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewestFile {
    Present,
    Deleted,
}

/// A row of a `files` source, with the columns that order it.
struct File<'a> {
    modified: Time,
    size: u64,
    row: &'a Value,
}

impl<'a> File<'a> {
    fn of(row: &'a Value, context: &Context) -> Option<File<'a>> {
        let modified = as_time(&column(row, "modified")?, &context.times).ok().flatten()?;
        Some(File { modified: modified.time, size: file_size(row)?, row })
    }
}

impl FileSeries {
    /// Returns the series that these items make, following on from an earlier one. It is `None` unless they are files.
    pub(super) fn of<'a>(
        items: impl Iterator<Item = &'a Item<'a>>,
        earlier: Option<&FileSeries>,
        context: &Context,
    ) -> Option<FileSeries> {
        if !context.listing.lists_files() {
            return None;
        }
        let mut files: Vec<File<'_>> = items.filter_map(|item| File::of(&item.row, context)).collect();
        files.sort_by_key(|file| (file.modified, file.size));
        let newest = serde_json::to_string(files.last()?.row).ok()?;

        let sizes: Vec<u64> = files.iter().map(|file| file.size).filter(|&size| size > 0).collect();
        let remembered_size = earlier.map_or(0, |earlier| earlier.usual_size);
        let newest = SealedJson::new(newest, &context.redactor);
        Some(FileSeries { newest, usual_size: usual_size(&sizes, remembered_size) })
    }

    /// Tells whether a file is too small beside the others to be a success. A job's `min_size` replaces this rule.
    pub(super) fn is_unusually_small(&self, row: &Value, context: &Context) -> bool {
        !context.listing.has_min_size() && file_size(row).is_some_and(|size| is_tiny_beside(size, self.usual_size))
    }

    /// Returns the row of the newest file that was seen, if that file's folder is still among `folders`.
    pub(super) fn last_row_in(&self, folders: &HashSet<PathBuf>, secrets: &Secrets) -> Option<Value> {
        let row = parse_json(&self.newest.open(secrets)).ok()?;
        let path = column(&row, "path")?;

        // A clean-up deletes a dated folder along with its files, so there it is the folder above that counts.
        let mut folder = Path::new(path.as_str()?).parent()?;
        while !folders.contains(folder) {
            let dated_folder = folder.ancestors().find(|ancestor| ancestor.file_name().is_some_and(is_dated))?;
            folder = dated_folder.parent()?;
        }
        Some(row)
    }

    pub(super) fn is_of_folder(&self, folder: &str) -> bool {
        let Ok(row) = parse_json(self.newest.masked()) else { return false };
        column(&row, "folder").is_some_and(|own| own.as_str() == Some(folder))
    }

    /// Adds the newest file to a finding's details. To a failure's summary, it adds why that file does not help.
    pub(super) fn explain(&self, mut finding: Finding, newest_file: NewestFile, context: &Context) -> Finding {
        let Ok(row) = parse_json(self.newest.masked()) else { return finding };
        let name = column(&row, "name").unwrap_or_default().to_string();
        let size = file_size(&row).unwrap_or_default();

        finding.details = finding.details.with("newest_file", &name).with("size", size);
        if finding.verdict != Verdict::Fail {
            return finding;
        }

        let language = context.language;
        if newest_file == NewestFile::Deleted {
            let step = UpgradeStep::DELETED_FILES;
            finding.summary += &say!(
                language,
                "; its last file, {name}, has been deleted (dismiss this if it is retired) {step}",
                "；最后一个文件 {name} 已被删除（如已停用，请忽略此事件）{step}"
            );
            return finding;
        }

        finding.summary +=
            &say!(language, "; the newest file, {name}, has {size} bytes", "；最新的文件 {name} 大小为 {size} 字节");
        if self.is_unusually_small(&row, context) {
            let usual = self.usual_size;
            let step = UpgradeStep::SMALL_FILES;
            finding.summary += &say!(
                language,
                ", where {usual} are usual (set `min_size` if that is enough) {step}",
                "，而通常为 {usual} 字节（如属正常，请设置 `min_size`）{step}"
            );
        }
        finding
    }
}

fn file_size(row: &Value) -> Option<u64> {
    u64::try_from(column(row, "size")?).ok()
}

fn is_tiny_beside(size: u64, other_size: u64) -> bool {
    size.saturating_mul(TINY_RATIO) < other_size
}

/// Returns the size that good files have. `sizes` is ordered from the oldest file to the newest.
///
/// A run of tiny files at the end is left out, because it would otherwise soon become the usual size.
fn usual_size(sizes: &[u64], remembered: u64) -> u64 {
    if sizes.is_empty() {
        return remembered;
    }

    // `largest_from[index]` is the largest of `sizes[index..]`.
    let mut largest_from = sizes.to_vec();
    for index in (1..sizes.len()).rev() {
        largest_from[index - 1] = largest_from[index - 1].max(largest_from[index]);
    }

    // The run starts at the first file from which all are tiny beside the files before it.
    for (index, largest) in largest_from.into_iter().enumerate() {
        let usual_before = if index == 0 { remembered } else { recent_median(&sizes[..index]) };
        if is_tiny_beside(largest, usual_before) {
            return usual_before;
        }
    }
    recent_median(sizes)
}

/// Returns the median of the last `FILES_COMPARED` sizes, or 0 if there are none.
fn recent_median(sizes: &[u64]) -> u64 {
    let mut recent = sizes[sizes.len().saturating_sub(FILES_COMPARED)..].to_vec();
    recent.sort_unstable();
    let Some(&largest) = recent.last() else { return 0 };

    // The empty archives of an earlier outage are not usual, however many they are. The largest size always stays.
    recent.retain(|&size| size >= EMPTY_ARCHIVE_BYTES || !is_tiny_beside(size, largest));
    recent[recent.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::usual_size;

    #[test]
    fn tiny_files_never_become_usual_but_small_ones_among_large_ones_do() {
        const LARGE: u64 = 2_000_000;
        assert_eq!(usual_size(&[[LARGE; 2].as_slice(), &[20; 100]].concat(), 0), LARGE);
        assert_eq!(usual_size(&[20; 7], LARGE), LARGE);
        // A weekly full backup, and daily increments.
        let week = [LARGE, 9000, 9000, 9000, 9000, 9000, 9000];
        assert_eq!(usual_size(&[week, week].concat(), 9000), 9000);
        // A second outage, after one good night.
        assert_eq!(usual_size(&[LARGE, LARGE, 20, 20, 20, 20, LARGE, 20, 20, 20], 0), LARGE);
        // Each backup is followed by its checksum.
        assert_eq!(usual_size(&[LARGE, 64, LARGE, 64], 0), LARGE);
    }
}
