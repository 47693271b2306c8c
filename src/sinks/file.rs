//! The sink that adds each alert to a file, as a line or as an entry of a JSON array.

use std::{
    fs::{self, Metadata, OpenOptions, Permissions},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    message::Message,
    named_locks::NamedLocks,
    outcome::{SendError, SendResult},
    payload::{self, TEMPLATE_VARIABLES},
    splice::{self, SpliceError},
};
use crate::{
    expr::{InBody, InPath, Scope, Template},
    model::{
        Alert, Event, Language,
        setting::{ValidationErrors, resolve_path},
        text::one_line,
    },
    transport::blocking,
};

/// How far back a line is looked for. A repeat follows a crash, so its first copy is near the end.
const RECENT_BYTES: u64 = 1 << 20;
const MAX_DOCUMENT: u64 = 64 << 20;
const REPLACE_ATTEMPTS: usize = 5;

/// A write that hangs keeps its thread after the attempt has timed out. It keeps its lock here too, so a sink
/// never has a second thread. The name is the sink's and its path's fixed start, so that a reload can move the path.
static SINK_LOCKS: NamedLocks<(String, String)> = NamedLocks::new();
/// Two sinks may share a file.
static FILE_LOCKS: NamedLocks<PathBuf> = NamedLocks::new();

#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// A template over `alert`.
    path: Template<InPath>,
    /// Add to this array of a JSON file, instead of appending a line.
    key: Option<String>,
    /// What to write in place of the alert.
    body: Option<Template<InBody>>,
}

/// Why an entry was not added to its file.
#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Splice(#[from] SpliceError),
    #[error("not a regular file of at most 64 MiB")]
    UnsuitableFile,
    #[error("the file keeps changing")]
    KeepsChanging,
}

/// What is added to a file.
struct Entry {
    text: String,
    /// A file that mentions this has the entry already.
    id: String,
}

impl File {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        self.path.check("path", TEMPLATE_VARIABLES, errors);
        if self.path.fixed_start().is_empty() {
            errors.add("path", "`path` must start with a fixed folder, such as \"./\"");
        }
        errors.add_if(self.path.is_glob(), "path", "`path` names one file, and cannot have *, ? or [ in it");
        if let Some(body) = &self.body {
            body.check("body", TEMPLATE_VARIABLES, errors);
        }
    }

    pub(super) async fn send(&self, message: &Message, language: Language, dir: &Path, sink: &str) -> SendResult {
        let Some(alert) = message.alerts.first() else { return Ok("nothing to write".into()) };
        let scope = payload::template_scope(message, language, usize::MAX);
        let path = self.path.render_path(&scope).map_err(|cause| SendError::in_template("path", cause))?;
        let path = resolve_path(dir, &path);

        let text = self.entry_text(alert, &scope)?;
        let entry = Entry { id: entry_id(alert, &text).to_owned(), text };
        let array_key = self.key.clone();
        let sink_lock = SINK_LOCKS.get((sink.to_owned(), self.path.fixed_start().to_owned())).lock_owned().await;
        blocking(move || {
            let _held_by_this_thread = sink_lock;
            match write(&path, array_key.as_deref(), &entry) {
                Ok(()) => Ok(format!("added to {}", path.display())),
                // Even a file that is not JSON may only be half written, so every failure is retried.
                Err(error) => Err(SendError::not_now(format!("{}: {error}", path.display()))),
            }
        })
        .await
    }

    /// Renders an entry on one line. A body that is not JSON is a line as it is, or a string in an array.
    fn entry_text(&self, alert: &Alert, scope: &Scope) -> Result<String, SendError> {
        let Some(body) = &self.body else {
            return serde_json::to_string(alert).map_err(|error| SendError::in_template("body", error));
        };

        let text = body.render(scope).map_err(|cause| SendError::in_template("body", cause))?;
        match serde_json::from_str::<serde_json::Value>(&text) {
            Ok(json) => Ok(json.to_string()),
            Err(error) if text.trim_start().starts_with('{') => {
                Err(SendError::in_template("body", format!("not valid JSON: {error}")))
            }
            Err(_) if self.key.is_some() => Ok(serde_json::Value::from(text.trim()).to_string()),
            Err(_) => Ok(one_line(text.trim()).into_owned()),
        }
    }
}

/// Returns the id by which a repeat of the entry is recognised.
fn entry_id<'a>(alert: &'a Alert, entry_text: &str) -> &'a str {
    match &alert.subject {
        // A promise's subject is its id, which is the same whichever job or store finds it.
        Some(promise_id) if alert.event == Event::Promised && entry_text.contains(promise_id) => promise_id,
        _ => &alert.id,
    }
}

fn write(path: &Path, array_key: Option<&str>, entry: &Entry) -> Result<(), WriteError> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;

    // Links are resolved, so that a file has one lock, and so that replacing the file leaves a link as it is.
    let path = match path.canonicalize() {
        Ok(existing) => existing,
        Err(_) => folder.canonicalize()?.join(path.file_name().unwrap_or_default()),
    };
    let _file_lock = FILE_LOCKS.get(path.clone()).blocking_lock_owned();
    match array_key {
        Some(key) => add_to_array(&path, key, entry),
        None => Ok(append_line(&path, entry)?),
    }
}

fn append_line(path: &Path, entry: &Entry) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    let recent_start = file.metadata()?.len().saturating_sub(RECENT_BYTES);
    file.seek(SeekFrom::Start(recent_start))?;
    let mut recent = Vec::new();
    (&file).take(RECENT_BYTES).read_to_end(&mut recent)?;

    let is_whole_copy = |line: &str| line.ends_with('\n') && line.contains(&entry.id);
    if String::from_utf8_lossy(&recent).split_inclusive('\n').any(is_whole_copy) {
        return Ok(());
    }

    let ends_mid_line = recent.last().is_some_and(|&last| last != b'\n');
    let line_break = if ends_mid_line { "\n" } else { "" };
    file.write_all(format!("{line_break}{}\n", entry.text).as_bytes())?;
    file.sync_all()
}

/// Replaces the file in one step, starting over if its owner changed it meanwhile.
fn add_to_array(path: &Path, key: &str, entry: &Entry) -> Result<(), WriteError> {
    let folder = path.parent().unwrap_or(Path::new("."));

    for _ in 0..REPLACE_ATTEMPTS {
        let before = read_document(path)?;
        let Some(after) = splice::add(&before, key, &entry.text, &entry.id)? else { return Ok(()) };

        let usual_permissions = Permissions::from_mode(0o666);
        let mut draft =
            tempfile::Builder::new().prefix(".roundsman-").permissions(usual_permissions).tempfile_in(folder)?;
        draft.write_all(after.as_bytes())?;
        if let Ok(original) = fs::metadata(path) {
            copy_owner_and_permissions(&original, draft.as_file())?;
        }
        draft.as_file().sync_all()?;

        if read_document(path)? == before {
            draft.persist(path).map_err(io::Error::from)?;
            fs::File::open(folder)?.sync_all()?;
            return Ok(());
        }
    }
    Err(WriteError::KeepsChanging)
}

/// Reads a JSON file. One that is not there yet is empty.
fn read_document(path: &Path) -> Result<String, WriteError> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Ok(file) if !file.is_file() || file.len() > MAX_DOCUMENT => Err(WriteError::UnsuitableFile),
        _ => Ok(fs::read_to_string(path)?),
    }
}

fn copy_owner_and_permissions(original: &Metadata, draft: &fs::File) -> io::Result<()> {
    // Only root may give a file away; anyone may keep a group that they are in.
    if fchown(draft, Some(original.uid()), Some(original.gid())).is_err() {
        let _ = fchown(draft, None, Some(original.gid()));
    }
    draft.set_permissions(original.permissions())
}
