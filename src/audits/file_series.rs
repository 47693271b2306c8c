//! The files of one subject of a `staleness` job, such as a host's nightly backups.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Context, item::Item};
use crate::{
    expr::{Value, column, parse_json, value::as_time},
    model::{Finding, Time, UpgradeStep, Verdict, say},
    sources::is_dated,
};

/// A file under this share of the usual size is taken for a failure, such as a compressed empty dump.
const LEAST_SHARE: u64 = 100;
/// An archive of nothing has fewer bytes than this.
const EMPTY_ARCHIVE: u64 = 1024;
/// The usual size is the median of this many earlier files, so that it follows slow growth.
const FILES_COMPARED: usize = 30;

/// What is remembered of a subject's files, for when they are overwritten or cleaned up. Stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileSeries {
    /// The newest file's row, as JSON.
    newest: Box<str>,
    usual_size: u64,
}

fn size_of(row: &Value) -> Option<u64> {
    u64::try_from(column(row, "size")?).ok()
}

fn median(sizes: &[u64]) -> u64 {
    let mut latest = sizes[sizes.len().saturating_sub(FILES_COMPARED)..].to_vec();
    latest.sort_unstable();
    // The files of an earlier outage are not usual, however many they are.
    let largest = latest.last().copied().unwrap_or_default();
    latest.retain(|&size| size >= EMPTY_ARCHIVE || size.saturating_mul(LEAST_SHARE) >= largest);
    latest.get(latest.len() / 2).copied().unwrap_or_default()
}

/// The size that good files have, from sizes in the order of their files' times.
///
/// A run of tiny files at the end is compared with the files before it. Counted in, it would soon become the usual size.
fn usual_size(sizes: &[u64], remembered: u64) -> u64 {
    let mut largest_from = sizes.to_vec();
    for place in (1..sizes.len()).rev() {
        largest_from[place - 1] = largest_from[place - 1].max(largest_from[place]);
    }
    for (place, largest) in largest_from.into_iter().enumerate() {
        let usual_before = if place == 0 { remembered } else { median(&sizes[..place]) };
        if largest.saturating_mul(LEAST_SHARE) < usual_before {
            return usual_before;
        }
    }
    if sizes.is_empty() { remembered } else { median(sizes) }
}

impl FileSeries {
    /// `None` unless the rows are files.
    pub(super) fn of<'a>(
        rows: impl Iterator<Item = &'a Item<'a>>,
        earlier: Option<&FileSeries>,
        context: &Context,
    ) -> Option<FileSeries> {
        context.listing.min_file_size()?;
        let dated = |item: &'a Item<'a>| {
            let modified = as_time(&column(&item.row, "modified")?, &context.times).ok()??;
            Some((modified.time, size_of(&item.row)?, &item.row))
        };
        let mut files: Vec<(Time, u64, &Value)> = rows.filter_map(dated).collect();
        files.sort_by_key(|&(modified, size, _)| (modified, size));
        let sizes: Vec<u64> = files.iter().map(|&(_, size, _)| size).filter(|&size| size > 0).collect();
        let (.., newest) = files.last()?;
        Some(FileSeries {
            newest: serde_json::to_string(newest).ok()?.into(),
            usual_size: usual_size(&sizes, earlier.map_or(0, |earlier| earlier.usual_size)),
        })
    }

    /// Whether a file is too small beside the others to be a success. `min_size` replaces this rule.
    pub(super) fn dwarfs(&self, row: &Value, context: &Context) -> bool {
        !context.listing.has_min_size()
            && size_of(row).is_some_and(|size| size.saturating_mul(LEAST_SHARE) < self.usual_size)
    }

    /// The row of the newest file that was seen, if its folder is still among these.
    pub(super) fn last_row_in(&self, folders: &HashSet<PathBuf>) -> Option<Value> {
        let row = parse_json(&self.newest).ok()?;
        let path = column(&row, "path")?;
        // A clean-up deletes a dated folder with its files, so there it is the folder above that counts.
        let mut folder = Path::new(path.as_str()?).parent()?;
        while !folders.contains(folder) {
            folder = folder.ancestors().find(|ancestor| ancestor.file_name().is_some_and(is_dated))?.parent()?;
        }
        Some(row)
    }

    pub(super) fn is_of_folder(&self, folder: &str) -> bool {
        let row = parse_json(&self.newest).unwrap_or_default();
        column(&row, "folder").is_some_and(|own| own.as_str() == Some(folder))
    }

    /// Adds the newest file to a finding and, to a failure, why that file does not help.
    pub(super) fn explain(&self, mut finding: Finding, is_deleted: bool, context: &Context) -> Finding {
        let Ok(row) = parse_json(&self.newest) else { return finding };
        let name = column(&row, "name").unwrap_or_default().to_string();
        let size = size_of(&row).unwrap_or_default();
        finding.details = finding.details.with("newest_file", &name).with("size", size);
        if finding.verdict != Verdict::Fail {
            return finding;
        }
        let language = context.language;
        if is_deleted {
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
        if self.dwarfs(&row, context) {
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
