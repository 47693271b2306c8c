use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsStr,
    fs::{self, Metadata},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Limits, ReadContext};
use crate::{
    expr::{InPath, MAX_ITEMS, Record, Template, Value},
    formats::Rows,
    model::{
        Time,
        setting::{ValidationErrors, resolve_path},
    },
    transport::blocking,
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct FilesReader {
    /// A glob such as "backups/*/*.gz"; `**` descends. A folder stands for the files in it.
    path: Template<InPath>,
}

impl FilesReader {
    pub(super) fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        check_path(&self.path, variables, conflicts);
    }

    pub(super) fn pattern(&self, setting: &ReadContext) -> Result<Pattern, String> {
        Pattern::render(&self.path, setting)
    }
}

pub(super) fn check_path(path: &Template<InPath>, variables: &[&str], conflicts: &mut ValidationErrors) {
    path.check("path", variables, conflicts);
    if let Some(Err(wrong)) = path.constant().map(|text| Pattern::new(Path::new("/"), text, path.is_glob())) {
        conflicts.add("path", wrong);
    }
}

/// A path, or a fixed folder and the glob's steps below it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub fixed: PathBuf,
    steps: Vec<glob::Pattern>,
    /// The folder that a template names before any value. If that is missing, so is every file.
    pub(super) folder: Option<PathBuf>,
}

/// Files by path, so in a stable order.
pub type Found = BTreeMap<PathBuf, Metadata>;

impl Pattern {
    pub(super) fn render(path: &Template<InPath>, setting: &ReadContext) -> Result<Pattern, String> {
        let text = path.render_path(&setting.scope).map_err(|cause| format!("`path`: {cause}"))?;
        let folder = path
            .fixed_start()
            .rsplit_once('/')
            .filter(|_| path.constant().is_none())
            .map(|(folder, _)| resolve_path(&setting.dir, &format!("{folder}/")));
        Ok(Pattern { folder, ..Pattern::new(&setting.dir, &text, path.is_glob())? })
    }

    pub fn new(dir: &Path, text: &str, is_glob: bool) -> Result<Pattern, String> {
        if is_glob
            && text.split('{').skip(1).any(|rest| rest.split_once('}').is_some_and(|(inside, _)| inside.contains(',')))
        {
            return Err("a glob has *, ? and […], but not {a,b}; match more, and choose with `where`".into());
        }
        let wild = text.find(['*', '?', '[']).filter(|_| is_glob);
        let (fixed, rest) =
            text.split_at(wild.map_or(text.len(), |wild| text[..wild].rfind('/').map_or(0, |slash| slash + 1)));
        let steps = rest.split('/').filter(|step| !step.is_empty()).map(glob::Pattern::new);
        let steps =
            steps.collect::<Result<_, _>>().map_err(|error| format!("`{text}` is not a valid glob: {}", error.msg))?;
        Ok(Pattern { fixed: resolve_path(dir, fixed), steps, folder: None })
    }

    pub fn is_glob(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn shown(&self) -> String {
        self.steps.iter().fold(self.fixed.clone(), |path, step| path.join(step.as_str())).display().to_string()
    }

    /// A missing or unreadable folder is an error, never an empty list: a disk may not be mounted.
    pub fn find(&self, keep_going: &dyn Fn() -> Result<(), String>) -> Result<Found, String> {
        Ok(self.walk(keep_going)?.found)
    }

    fn walk<'a>(&self, keep_going: &'a dyn Fn() -> Result<(), String>) -> Result<Walk<'a>, String> {
        let start = fs::metadata(&self.fixed).map_err(|error| cannot_read(&self.fixed, &error))?;
        let mut walk = Walk { found: Found::new(), folders: HashSet::new(), keep_going };
        match (&self.steps[..], start.is_dir()) {
            ([], false) => drop(walk.found.insert(self.fixed.clone(), start)),
            ([], true) => walk.descend(&self.fixed, &[glob::Pattern::new("*").map_err(|error| error.msg)?])?,
            (_, false) => return Err(format!("{} is not a folder", self.fixed.display())),
            (steps, true) => walk.descend(&self.fixed, steps)?,
        }
        Ok(walk)
    }

    pub(super) async fn list(self, limits: Limits) -> Result<Rows, String> {
        blocking(move || {
            let columns = Record::columns(["path", "name", "dir", "folder", "size", "modified"]);
            let name = |path: Option<&Path>| {
                // `..` has no name of its own.
                let real = path.filter(|path| path.file_name().is_none()).and_then(|path| path.canonicalize().ok());
                Value::from(real.as_deref().or(path).and_then(Path::file_name).map(|name| name.to_string_lossy()))
            };
            // Tells `db1/daily` from `db2/daily`, but not one night's folder from the next.
            let folder = |path: &Path| {
                let below = path.parent().and_then(|parent| parent.strip_prefix(&self.fixed).ok());
                match below.map(without_dates) {
                    Some(below) if below.as_os_str().is_empty() => name(Some(&self.fixed)),
                    Some(below) => below.to_string_lossy().into(),
                    None => name(path.parent()),
                }
            };
            let row = |(path, file): (PathBuf, Metadata)| {
                let values = vec![
                    path.to_string_lossy().into(),
                    name(Some(&path)),
                    name(path.parent()),
                    folder(&path),
                    file.len().into(),
                    modified(&file),
                ];
                Record::row(&columns, values)
            };
            let keep_going = || limits.check_time();
            let Walk { found, folders, .. } = self.walk(&keep_going)?;
            Ok(Rows { folders, ..Rows::of(found.into_iter().map(row).collect()) })
        })
        .await
    }
}

/// Whether a folder is named after a date, as `2027-01-05`, `20270105T0230` and `2027` are.
pub fn is_dated(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let is_year = name.len() >= 4 && name.starts_with(b"20") && name[..4].iter().all(u8::is_ascii_digit);
    is_year && name.iter().all(|byte| byte.is_ascii_digit() || b"-_.:TZ ".contains(byte))
}

/// A relative path without its dated folders. The month and the day of `2027/01/05` go with their year.
fn without_dates(path: &Path) -> PathBuf {
    let mut kept = PathBuf::new();
    let mut is_in_date = false;
    for name in path {
        is_in_date =
            is_dated(name) || (is_in_date && name.len() <= 2 && name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        if !is_in_date {
            kept.push(name);
        }
    }
    kept
}

struct Walk<'a> {
    found: Found,
    /// All that were looked into.
    folders: HashSet<PathBuf>,
    keep_going: &'a dyn Fn() -> Result<(), String>,
}

impl Walk<'_> {
    fn descend(&mut self, dir: &Path, steps: &[glob::Pattern]) -> Result<(), String> {
        let Some((step, rest)) = steps.split_first() else { return Ok(()) };
        let recursive = step.as_str() == "**";
        if recursive {
            self.descend(dir, rest)?;
        }
        let as_in_a_shell = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let Some(entries) = unless_gone(fs::read_dir(dir), dir)? else { return Ok(()) };
        self.folders.insert(dir.to_owned());
        for entry in entries {
            (self.keep_going)()?;
            let entry = entry.map_err(|error| cannot_read(dir, &error))?;
            let name = entry.file_name();
            // Only root can read the second, and it stands at the top of every mounted disk.
            if !step.matches_with(&name.to_string_lossy(), as_in_a_shell) || name == "lost+found" {
                continue;
            }
            let path = entry.path();
            let Some(target) = unless_gone(fs::metadata(&path), &path)? else { continue };
            if !target.is_dir() {
                if rest.is_empty() {
                    self.found.insert(path, target);
                }
            } else if !recursive {
                self.descend(&path, rest)?;
            } else if !path.is_symlink() {
                self.descend(&path, steps)?;
            }
            if self.found.len() > MAX_ITEMS {
                return Err("there are more than the limit of 1,000,000 files".into());
            }
        }
        Ok(())
    }
}

/// Whether a path whose links are resolved lies in a folder, or is that very file.
pub(super) fn is_inside(real: &Path, folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| real.starts_with(folder))
}

/// Files come and go while we look. Any other error, such as "permission denied", is not absence.
pub(super) fn unless_gone<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>, String> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(cannot_read(path, &error)),
    }
}

pub fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

pub fn modified_at(file: &Metadata) -> Option<Time> {
    use std::os::unix::fs::MetadataExt;
    Time::from_timestamp(file.mtime(), (file.mtime_nsec() / 1_000_000 * 1_000_000) as u32)
}

pub(super) fn modified(file: &Metadata) -> Value {
    modified_at(file).map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)).into()
}
