//! Transcripts that are files: what is new in each, through rotation and compression.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use sha2::{Digest, Sha256};

use super::{cursor::Cursor, follower::Follower, json, lines, scan_state::Scan, turn::Conversation};
use crate::sources::files::modified_at;

const MARK_BYTES: u64 = 256;
const BUFFER: usize = 256 << 10;

pub fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zst")
}

pub fn decompressed(file: File) -> io::Result<impl BufRead> {
    Ok(BufReader::new(ruzstd::decoding::StreamingDecoder::new(BufReader::new(file)).map_err(io::Error::other)?))
}

/// Hashes the file's first bytes and those before `end`. Returns `None` if the file is shorter than that.
fn mark(file: &File, end: u64) -> Option<u64> {
    let size = end.min(MARK_BYTES);
    let mut bytes = vec![0; 2 * size as usize];
    let (first, last) = bytes.split_at_mut(size as usize);
    file.read_exact_at(first, 0).ok()?;
    file.read_exact_at(last, end - size).ok()?;
    Some(u64::from_be_bytes(*Sha256::digest(&bytes).first_chunk()?))
}

/// Whether this is the file that the cursor has read, so that reading can go on from there.
fn continues(file: &File, cursor: &Cursor) -> bool {
    mark(file, cursor.next) == Some(cursor.mark)
}

fn follow(follower: &mut Follower<'_, '_>, mut from: impl BufRead, mut next: u64) -> io::Result<()> {
    let mut line = Vec::new();
    while !follower.is_out_of_time() {
        let (size, is_ended) = lines::read_line(&mut from, &mut line)?;
        next += size;
        if size == 0 {
            break;
        }
        if !is_ended {
            match json::read_if_whole(&line) {
                Some(record) => follower.take(&record, next),
                // Half a line waits for its other half.
                None if json::is_unfinished(&line) => {}
                None => follower.take(&json::Record::LOST, next - size),
            }
            break;
        }
        if line.trim_ascii().is_empty() {
            follower.skip_to(next);
        } else {
            follower.take(&json::read(&line), next);
        }
    }
    Ok(())
}

impl Scan<'_> {
    /// Reads what is new in a file, and returns its cursor. `placed` is the conversation, if the file's path tells it.
    pub(super) fn read_file(
        &mut self,
        path: &Path,
        metadata: &Metadata,
        earlier: Option<&Cursor>,
        placed: Option<Conversation>,
    ) -> io::Result<Cursor> {
        let changed_at = modified_at(metadata).unwrap_or_default();
        let state = (metadata.ino(), metadata.len(), changed_at);
        if let Some(unchanged) = earlier.filter(|cursor| cursor.read_whole == Some(state)) {
            return Ok(unchanged.clone());
        }

        let mut file = File::open(path)?;
        let is_placed = placed.is_some();
        let resumed = earlier.filter(|cursor| !is_compressed(path) && continues(&file, cursor)).cloned();
        if resumed.is_none()
            && let Some(earlier) = earlier
        {
            self.finish_rotated(path, earlier, is_placed);
        }
        let cursor = resumed.unwrap_or_else(|| {
            // The id is the same for a file and its rotated copies.
            let id = path.with_file_name(stem(path)).to_string_lossy().into_owned();
            Cursor {
                conversation: placed.unwrap_or(Conversation { id, ..Conversation::default() }),
                ..Cursor::default()
            }
        });

        let start = cursor.start();
        let mut follower = Follower::new(self, cursor, is_placed, changed_at);
        if is_compressed(path) {
            follow(&mut follower, decompressed(file.try_clone()?)?, 0)?;
        } else {
            file.seek(SeekFrom::Start(start))?;
            follow(&mut follower, BufReader::with_capacity(BUFFER, &file), start)?;
        }
        let (cursor, is_at_end) = follower.finish(is_compressed(path));
        let read_whole = (is_at_end && !self.is_cut_short).then_some(state);
        Ok(Cursor { mark: mark(&file, cursor.next).unwrap_or_default(), read_whole, ..cursor })
    }

    /// Reads the rest of a file that was renamed or copied aside, under a name that the glob may not match.
    pub(super) fn finish_rotated(&mut self, path: &Path, earlier: &Cursor, is_placed: bool) {
        let Some(Ok(siblings)) = path.parent().map(fs::read_dir) else { return };
        let stem = stem(path);
        for sibling in siblings.flatten() {
            if !sibling.file_name().to_string_lossy().starts_with(&stem) || sibling.path() == path {
                continue;
            }
            let Some(metadata) = sibling.metadata().ok().filter(Metadata::is_file) else { continue };
            let changed_at = modified_at(&metadata).unwrap_or_default();
            let Ok(mut file) = File::open(sibling.path()) else { continue };
            // There may have been several rotations. What was read before is known by its id.
            let was_read = earlier.read_whole.is_some_and(|(_, _, last_change)| changed_at <= last_change);
            let cursor = if earlier.next > 0 && continues(&file, earlier) {
                earlier.clone()
            } else if was_read || changed_at < self.horizon || !is_rotation_of(&sibling.path(), path) {
                continue;
            } else {
                Cursor { next: 0, turn_start: None, ..earlier.clone() }
            };

            let start = cursor.start();
            let mut follower = Follower::new(self, cursor, is_placed, changed_at);
            if file.seek(SeekFrom::Start(start)).is_ok() {
                let _ = follow(&mut follower, BufReader::new(file), start);
            }
            follower.finish(true);
        }
    }
}

/// Whether `rotated` is a rotation of `path`, as `chat.jsonl.1` and `chat.jsonl-20270105` are of `chat.jsonl`.
fn is_rotation_of(rotated: &Path, path: &Path) -> bool {
    rotated.as_os_str().as_encoded_bytes().starts_with(path.as_os_str().as_encoded_bytes())
}

fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split_once(".json").map_or(&*name, |(stem, _)| stem).to_owned()
}
