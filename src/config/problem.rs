use std::{
    collections::BTreeSet,
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::node::Place;
use crate::model::text::one_line;

/// A mistake, and where it is. The line itself is never shown: it may hold a secret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    file: PathBuf,
    line: Option<usize>,
    message: String,
}

/// In order of file and line, without repeats.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Problems(BTreeSet<Problem>);

impl Problems {
    pub(super) fn add(&mut self, place: &Place, message: impl AsRef<str>) {
        self.0.insert(Problem {
            file: place.file.path.clone(),
            line: Some(place.line()),
            message: one_line(message.as_ref()).into(),
        });
    }

    pub(super) fn add_for_file(&mut self, file: &Path, message: String) {
        self.0.insert(Problem { file: file.to_owned(), line: None, message });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
        let file = here.and_then(|here| self.file.strip_prefix(here).ok()).unwrap_or(&self.file).display();
        match self.line {
            Some(line) => write!(f, "{file}:{line}: {}", self.message),
            None => write!(f, "{file}: {}", self.message),
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}
