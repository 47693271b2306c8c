//! A file as conditions see it: its metadata, hashes and contents.

use std::{
    fs::{File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object};
use sha2::Digest;

use super::{
    error::{FileError, ReadError},
    feed_files,
    filesystem::{self, modified_at, modified_field},
    limits::Limits,
    steady_read::read_steadily,
};
use crate::{
    expr::{Value, unreadable},
    formats::{Contents, Format, Parsing},
    model::Time,
};

const HASH_CHUNK_BYTES: usize = 256 << 10;

/// A file's `result`. Its contents are read only when a condition asks for them.
#[derive(Debug)]
pub struct FileFacts {
    path: PathBuf,
    /// `None` if the file does not exist.
    metadata: Option<Metadata>,
    parsing: Parsing,
    wanted_columns: Arc<[String]>,
    limits: Limits,
    /// False if data chose a file outside the folder that the probe's `path` names.
    pub may_quote: bool,
    cache: Cache,
}

/// The fields that are computed from the file's contents, each at most once.
#[derive(Debug, Default)]
struct Cache {
    sha256: OnceLock<Value>,
    md5: OnceLock<Value>,
    text: OnceLock<Value>,
    json: OnceLock<Value>,
}

impl FileFacts {
    pub(super) const FIELDS: &[&str] = &["exists", "size", "modified", "sha256", "md5", "text", "json"];

    pub(super) fn new(
        path: PathBuf,
        metadata: Option<Metadata>,
        parsing: Parsing,
        wanted_columns: Arc<[String]>,
        limits: Limits,
    ) -> Self {
        FileFacts { path, metadata, parsing, wanted_columns, limits, may_quote: true, cache: Cache::default() }
    }

    /// Returns another file, which is read with the same settings.
    pub(super) fn sibling(&self, path: PathBuf) -> Result<FileFacts, ReadError> {
        let metadata = filesystem::metadata(&path)?;
        Ok(FileFacts::new(path, Some(metadata), self.parsing, self.wanted_columns.clone(), self.limits))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub fn exists(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn size(&self) -> Option<u64> {
        self.metadata.as_ref().map(Metadata::len)
    }

    /// Returns when the file was last written, or was put here with an older time, as `cp -p` and `mv` do.
    pub fn changed_at(&self) -> Option<Time> {
        let metadata = self.metadata.as_ref()?;
        Time::from_timestamp(metadata.ctime(), metadata.ctime_nsec() as u32)
    }

    pub fn modified_at(&self) -> Option<Time> {
        self.metadata.as_ref().and_then(modified_at)
    }

    /// Returns a text that changes when the file is written or replaced, even with the same contents.
    pub(super) fn version(&self) -> String {
        let stamps = self.metadata.as_ref().map(|file| (file.len(), file.modified().ok(), file.ino()));
        format!("{} {stamps:?}", self.path.display())
    }

    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn read<T>(&self, read: impl Fn(&File) -> Result<T, ReadError>) -> Result<T, ReadError> {
        // Opening a pipe would block, and a device may never end.
        if !self.metadata.as_ref().is_some_and(Metadata::is_file) {
            return Err(FileError::NotAFile(self.path.clone()).into());
        }
        read_steadily(&self.path, self.limits, read)
    }

    pub(super) fn bytes(&self) -> Result<Vec<u8>, ReadError> {
        let max_size = self.limits.max_size.0;
        let size = self.size().unwrap_or(0);
        if size > max_size {
            return Err(self.limits.too_large(self.path.display()));
        }

        // The file may have grown since its size was taken. One byte more than the limit shows that.
        let bytes = self.read(|file| {
            let mut bytes = Vec::with_capacity(size as usize + 1);
            let outcome = file.take(max_size.saturating_add(1)).read_to_end(&mut bytes);
            outcome.map_err(|error| FileError::unreadable(&self.path, error))?;
            Ok(bytes)
        })?;
        if bytes.len() as u64 > max_size {
            return Err(self.limits.too_large(self.path.display()));
        }
        Ok(bytes)
    }

    pub(super) fn contents(&self) -> Result<Contents, ReadError> {
        // A condition that reads `result.json` expects JSON, whatever the file is called.
        let format = self.parsing.format_of(&self.path).unwrap_or(Format::Json);
        if format == Format::Feed {
            return feed_files::read(self, self.limits).map(Contents::Rows);
        }
        let bytes = self.bytes()?;
        self.parsing.parse(format, &bytes, &self.wanted_columns).map_err(|cause| ReadError::in_file(self.name(), cause))
    }

    fn text(&self) -> Result<Value, ReadError> {
        let bytes = self.bytes()?;
        let text = self.parsing.text(&self.path, &bytes).map_err(|cause| ReadError::in_file(self.name(), cause))?;
        Ok(text.as_ref().into())
    }

    fn json(&self) -> Result<Value, ReadError> {
        Ok(self.contents()?.into_value()?)
    }

    /// Hashes the file in chunks, so `max_size` does not apply and only `timeout` limits its size.
    fn hash<D: Digest>(&self) -> Result<Value, ReadError> {
        self.read(|file| self.hash_of::<D>(file))
    }

    fn hash_of<D: Digest>(&self, mut file: &File) -> Result<Value, ReadError> {
        let mut hasher = D::new();
        let mut chunk = vec![0; HASH_CHUNK_BYTES];
        loop {
            self.limits.check_time()?;
            let length = file.read(&mut chunk).map_err(|error| FileError::unreadable(&self.path, error))?;
            if length == 0 {
                return Ok(hex::encode(hasher.finalize()).into());
            }
            hasher.update(&chunk[..length]);
        }
    }

    /// Returns a field that needs the file's contents. An error becomes a value that fails when it is used.
    fn cached(&self, slot: &OnceLock<Value>, compute: fn(&Self) -> Result<Value, ReadError>) -> Value {
        if !self.exists() {
            return unreadable(FileError::Missing(self.path.clone()).to_string());
        }
        slot.get_or_init(|| compute(self).unwrap_or_else(|error| unreadable(error.to_string()))).clone()
    }
}

impl Object for FileFacts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = match key.as_str()? {
            "exists" => self.exists().into(),
            "size" => self.size().into(),
            "modified" => self.metadata.as_ref().map(modified_field).into(),
            "sha256" => self.cached(&self.cache.sha256, Self::hash::<sha2::Sha256>),
            "md5" => self.cached(&self.cache.md5, Self::hash::<md5::Md5>),
            "text" => self.cached(&self.cache.text, Self::text),
            "json" => self.cached(&self.cache.json, Self::json),
            _ => return None,
        };
        Some(value)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(Self::FIELDS)
    }
}
