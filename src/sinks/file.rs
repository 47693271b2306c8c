use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{BODY_VARIABLES, Message, SendError, Sent, Sink, splice};
use crate::{
    expr::{InBody, InPath, Template},
    model::{
        Event,
        setting::{ValidationErrors, resolve_path},
    },
    transport::blocking,
};

/// How far back a line is looked for. A repeat follows a crash, so its first copy is near the end.
const RECENT_BYTES: u64 = 1 << 20;
const MAX_DOCUMENT: u64 = 64 << 20;
const REPLACE_ATTEMPTS: usize = 5;

#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// A template over `alert`.
    path: Template<InPath>,
    /// Add to this array of a JSON file, instead of appending a line.
    key: Option<String>,
    /// What to write in place of the alert.
    body: Option<Template<InBody>>,
}

impl File {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        self.path.check("path", BODY_VARIABLES, conflicts);
        conflicts.add_if(
            self.path.fixed_start().is_empty(),
            "path",
            "`path` must start with a fixed folder, such as \"./\"",
        );
        conflicts.add_if(self.path.is_glob(), "path", "`path` names one file, and cannot have *, ? or [ in it");
        self.body.iter().for_each(|body| body.check("body", BODY_VARIABLES, conflicts));
    }

    pub(super) async fn send(&self, message: &Message, sink: &Sink) -> Sent {
        let Some(alert) = message.alerts.first() else { return Ok("nothing to write".into()) };
        let scope = message.scope(sink.language, usize::MAX);
        let path = self.path.render_path(&scope).map_err(|cause| SendError::Permanent(format!("`path`: {cause}")))?;
        let entry = match &self.body {
            Some(body) => body.render(&scope).and_then(|text| self.as_entry(&text)),
            None => serde_json::to_string(alert).map_err(|error| error.to_string()),
        };
        let entry = entry.map_err(|cause| SendError::Permanent(format!("`body`: {cause}")))?;
        // A promise has the same id whichever job or store finds it.
        let id = alert
            .subject
            .clone()
            .filter(|id| alert.event == Event::Promised && entry.contains(id))
            .unwrap_or(alert.id.clone());
        let (path, key) = (resolve_path(&sink.dir, &path), self.key.clone());
        blocking(move || {
            // Two sinks may share a file.
            static WRITING: Mutex<()> = Mutex::new(());
            let _alone = WRITING.lock();
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| match &key {
                Some(key) => add_to_array(&path, key, &entry, &id),
                None => append_line(&path, &entry, &id),
            });
            // Even a file that is not JSON may only be half written, so every failure is retried.
            written
                .map(|()| format!("added to {}", path.display()))
                .map_err(|error| SendError::not_now(format!("{}: {error}", path.display())))
        })
        .await
    }

    /// JSON on one line. Other text is a line as it is, or a string in an array.
    fn as_entry(&self, text: &str) -> Result<String, String> {
        match serde_json::from_str::<serde_json::Value>(text) {
            Ok(json) => Ok(json.to_string()),
            Err(error) if text.trim_start().starts_with('{') => Err(format!("not valid JSON: {error}")),
            Err(_) if self.key.is_some() => Ok(serde_json::Value::from(text.trim()).to_string()),
            Err(_) => Ok(crate::model::text::one_line(text.trim()).into_owned()),
        }
    }
}

fn append_line(path: &Path, entry: &str, id: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(RECENT_BYTES)))?;
    let mut recent = Vec::new();
    (&file).take(RECENT_BYTES).read_to_end(&mut recent)?;
    if String::from_utf8_lossy(&recent).split_inclusive('\n').any(|line| line.ends_with('\n') && line.contains(id)) {
        return Ok(());
    }
    let unfinished = recent.last().is_some_and(|&last| last != b'\n');
    file.write_all(format!("{}{entry}\n", if unfinished { "\n" } else { "" }).as_bytes())?;
    file.sync_all()
}

fn read_document(path: &Path) -> io::Result<String> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Ok(file) if !file.is_file() || file.len() > MAX_DOCUMENT => {
            Err(io::Error::other("not a regular file of at most 64 MiB"))
        }
        _ => fs::read_to_string(path),
    }
}

/// Replaces the file in one step, starting over if its owner changed it meanwhile.
fn add_to_array(path: &Path, key: &str, entry: &str, id: &str) -> io::Result<()> {
    // A link stays a link.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("."));
    for _ in 0..REPLACE_ATTEMPTS {
        let before = read_document(path)?;
        let Some(after) = splice::add(&before, key, entry, id).map_err(io::Error::other)? else { return Ok(()) };
        let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().prefix(".roundsman-").permissions(usual).tempfile_in(folder)?;
        draft.write_all(after.as_bytes())?;
        if let Ok(original) = fs::metadata(path) {
            // Only root may give a file away; anyone may keep a group that they are in.
            let give = |owner| std::os::unix::fs::fchown(draft.as_file(), owner, Some(original.gid()));
            let _ = give(Some(original.uid())).or_else(|_| give(None));
            draft.as_file().set_permissions(original.permissions())?;
        }
        draft.as_file().sync_all()?;
        if read_document(path)? == before {
            draft.persist(path)?;
            return fs::File::open(folder)?.sync_all();
        }
    }
    Err(io::Error::other("the file keeps changing"))
}
