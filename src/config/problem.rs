//! The mistakes that loading finds, each with its file and line.

use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::place::Place;
use crate::model::text::one_line;

/// A mistake, and where it is. The line itself is never shown: it may hold a secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    file: PathBuf,
    line: Option<usize>,
    message: String,
}

/// The problems of a configuration, in order of file and line, without repeats.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Problems(BTreeSet<Problem>);

impl Problems {
    /// Returns one problem, which belongs to no line.
    pub fn of_file(file: &Path, message: String) -> Problems {
        let mut problems = Problems::default();
        problems.add_for_file(file, message);
        problems
    }

    pub(super) fn add(&mut self, place: &Place, message: impl AsRef<str>) {
        self.0.insert(Problem {
            file: place.file.path.clone(),
            line: Some(place.line()),
            message: one_line(message.as_ref()).into(),
        });
    }

    /// Adds a problem that belongs to no line.
    pub(super) fn add_for_file(&mut self, file: &Path, message: String) {
        self.0.insert(Problem { file: file.to_owned(), line: None, message });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Lists the file of each problem.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.iter().map(|problem| &problem.file)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The path is shown from the current folder, unless that is the root, as it is for a service.
        let current_dir = std::env::current_dir().ok().filter(|dir| dir.parent().is_some());
        let relative = current_dir.and_then(|dir| self.file.strip_prefix(dir).ok());
        let file = relative.unwrap_or(&self.file).display();
        match self.line {
            Some(line) => write!(f, "{file}:{line}: {}", self.message),
            None => write!(f, "{file}: {}", self.message),
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}
