//! Paths and globs, and the search for the files that they match.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs::{self, Metadata},
    path::{Path, PathBuf},
};

use super::{
    context::ReadContext,
    error::{FileError, ReadError},
    filesystem::{metadata, metadata_if_present, none_if_missing},
    limits::Limits,
};
use crate::{
    expr::{InPath, MAX_ITEMS, Template},
    model::setting::{ValidationErrors, resolve_path},
    transport::isolation::{Need, follow_links},
};

/// As in a shell, a wildcard does not match the dot that starts a hidden file's name.
const MATCH_OPTIONS: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: false, require_literal_leading_dot: true };

/// Validates a reader's `path` setting.
pub(super) fn check_path(path: &Template<InPath>, variables: &[&str], errors: &mut ValidationErrors) {
    path.check("path", variables, errors);
    if let Some(text) = path.constant()
        && let Err(error) = Pattern::new(Path::new("/"), text, path.is_glob())
    {
        errors.add("path", error.to_string());
    }
}

/// A plain path, or a glob.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// The whole of a plain path, or the folder above a glob's first wildcard.
    pub fixed: PathBuf,
    /// The glob's path components below `fixed`.
    components: Vec<glob::Pattern>,
    /// The folder that a template names before its first value. If that folder is missing, so is every file.
    pub(super) template_folder: Option<PathBuf>,
}

/// The files that a search found. They are keyed by path, which gives them a stable order.
pub type Found = BTreeMap<PathBuf, Metadata>;

#[derive(Default)]
pub(super) struct Matches {
    pub files: Found,
    /// Every folder that was searched, whether or not it had a match.
    pub folders: HashSet<PathBuf>,
}

impl Pattern {
    /// Fills in a reader's `path` template.
    pub(super) fn render(path: &Template<InPath>, context: &ReadContext) -> Result<Pattern, ReadError> {
        let text = path.render_path(&context.scope).map_err(|cause| ReadError::Setting { key: "path", cause })?;
        let mut pattern = Pattern::new(&context.dir, &text, path.is_glob())?;

        if path.constant().is_none()
            && let Some((folder, _)) = path.fixed_start().rsplit_once('/')
        {
            pattern.template_folder = Some(resolve_path(&context.dir, &format!("{folder}/")));
        }
        Ok(pattern)
    }

    /// Parses a path, which starts from `dir` if it is relative. Wildcards count only if `is_glob`.
    pub fn new(dir: &Path, text: &str, is_glob: bool) -> Result<Pattern, FileError> {
        if !is_glob {
            return Ok(Pattern { fixed: resolve_path(dir, text), components: Vec::new(), template_folder: None });
        }
        if has_alternatives(text) {
            return Err(FileError::GlobWithAlternatives);
        }

        let fixed_length = match text.find(['*', '?', '[']) {
            Some(wildcard) => text[..wildcard].rfind('/').map_or(0, |slash| slash + 1),
            None => text.len(),
        };
        let (fixed, glob) = text.split_at(fixed_length);
        Ok(Pattern {
            fixed: resolve_path(dir, fixed),
            components: parse_components(glob, text)?,
            template_folder: None,
        })
    }

    pub fn is_glob(&self) -> bool {
        !self.components.is_empty()
    }

    /// Writes the pattern out for a message.
    pub fn shown(&self) -> String {
        self.written().display().to_string()
    }

    fn written(&self) -> PathBuf {
        let mut path = self.fixed.clone();
        for component in &self.components {
            path.push(component.as_str());
        }
        path
    }

    /// Returns what a search needs a permit for.
    pub(super) fn need(&self) -> Need {
        Need::Files { name: self.written(), start: self.fixed.clone(), max_readers: None }
    }

    /// Finds the matching files, before the deadline of `limits` if there are any.
    pub fn find(&self, limits: Option<Limits>) -> Result<Found, ReadError> {
        let check_time = || limits.map_or(Ok(()), |limits| limits.check_time());
        Ok(self.search_while(&check_time)?.files)
    }

    /// Finds the matching files, and the folders that were searched, before the deadline.
    pub(super) fn search(&self, limits: Limits) -> Result<Matches, ReadError> {
        self.search_while(&|| limits.check_time())
    }

    /// A missing or unreadable `fixed` path is an error and never an empty list, because a disk may not be mounted.
    fn search_while(&self, keep_going: &dyn Fn() -> Result<(), ReadError>) -> Result<Matches, ReadError> {
        let start = metadata(&self.fixed)?;
        let mut walk = Walk { matches: Matches::default(), keep_going };

        if self.is_glob() {
            if !start.is_dir() {
                return Err(FileError::NotAFolder(self.fixed.clone()).into());
            }
            walk.descend(&Folder::at(&self.fixed)?, &self.components)?;
        } else if start.is_dir() {
            // A folder stands for the files in it.
            walk.descend(&Folder::at(&self.fixed)?, &parse_components("*", "*")?)?;
        } else {
            walk.matches.files.insert(self.fixed.clone(), start);
        }
        Ok(walk.matches)
    }
}

/// Whether the text has a shell's `{a,b}`, which the glob library would match literally.
fn has_alternatives(text: &str) -> bool {
    let mut after_braces = text.split('{').skip(1);
    after_braces.any(|rest| rest.split_once('}').is_some_and(|(inside, _)| inside.contains(',')))
}

/// Parses each path component of `glob`. An error quotes `whole_path`.
fn parse_components(glob: &str, whole_path: &str) -> Result<Vec<glob::Pattern>, FileError> {
    let components = glob.split('/').filter(|component| !component.is_empty());
    let parsed: Result<_, _> = components.map(glob::Pattern::new).collect();
    parsed.map_err(|error| FileError::InvalidGlob { glob: whole_path.to_owned(), cause: error.msg })
}

/// A folder that a search has come to.
struct Folder {
    /// The path as the glob reached it.
    path: PathBuf,
    /// The same without links, which tells its mount.
    real_path: PathBuf,
}

impl Folder {
    fn at(path: &Path) -> Result<Folder, ReadError> {
        let absolute_path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Ok(Folder { path: path.to_owned(), real_path: follow_links(Path::new("/"), &absolute_path)? })
    }
}

struct Walk<'a> {
    matches: Matches,
    keep_going: &'a dyn Fn() -> Result<(), ReadError>,
}

impl Walk<'_> {
    /// Collects the files below `folder` that match `components`.
    fn descend(&mut self, folder: &Folder, components: &[glob::Pattern]) -> Result<(), ReadError> {
        let Some((component, rest)) = components.split_first() else { return Ok(()) };
        let is_recursive = component.as_str() == "**";
        if is_recursive {
            // `**` can also stand for no folder at all.
            self.descend(folder, rest)?;
        }

        for name in self.scan(folder, component, rest.is_empty())? {
            (self.keep_going)()?;
            let path = folder.path.join(&name);
            let real_path = follow_links(&folder.real_path, name.as_ref())?;
            let Some(target) = metadata_if_present(&path)? else { continue };

            // `**` follows no links, because they could form a loop.
            let is_link = real_path != folder.real_path.join(&name);
            if !target.is_dir() {
                if rest.is_empty() {
                    self.add_file(path, target)?;
                }
            } else if !is_recursive {
                self.descend(&Folder { path, real_path }, rest)?;
            } else if !is_link {
                self.descend(&Folder { path, real_path }, components)?;
            }
        }
        Ok(())
    }

    /// Collects the plain files in `folder` that match `component`, if it is the glob's last. Returns the names of the
    /// other matches, which may lead to another mount. So a search has only one folder open at a time.
    fn scan(&mut self, folder: &Folder, component: &glob::Pattern, is_last: bool) -> Result<Vec<OsString>, ReadError> {
        // The search may be coming back from another mount.
        follow_links(&folder.real_path, Path::new(""))?;

        let dir = &folder.path;
        let mut others = Vec::new();
        let Some(entries) = none_if_missing(fs::read_dir(dir), dir)? else { return Ok(others) };
        self.matches.folders.insert(dir.clone());

        for entry in entries {
            (self.keep_going)()?;
            let entry = entry.map_err(|error| FileError::unreadable(dir, error))?;
            let name = entry.file_name();
            // `lost+found` is at the top of every mounted disk, and only root can read it.
            if !component.matches_with(&name.to_string_lossy(), MATCH_OPTIONS) || name == "lost+found" {
                continue;
            }

            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_file()) {
                others.push(name);
            } else if is_last && let Some(file) = metadata_if_present(&path)? {
                self.add_file(path, file)?;
            }
        }
        Ok(others)
    }

    fn add_file(&mut self, path: PathBuf, file: Metadata) -> Result<(), FileError> {
        self.matches.files.insert(path, file);
        if self.matches.files.len() > MAX_ITEMS { Err(FileError::TooManyFiles) } else { Ok(()) }
    }
}
