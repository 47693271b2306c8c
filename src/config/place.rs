//! Positions in the files of a configuration.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

pub struct ConfigText {
    pub path: PathBuf,
    /// Where the relative paths in the file start.
    pub dir: Arc<Path>,
    line_starts: Vec<usize>,
}

/// A position in a file.
#[derive(Clone)]
pub struct Place {
    pub file: Rc<ConfigText>,
    offset: usize,
}

impl Place {
    /// Returns the first position of the file at `path`, which holds `text`.
    pub fn start_of(path: PathBuf, text: &str) -> Place {
        let mut line_starts = vec![0];
        line_starts.extend(text.match_indices('\n').map(|(line_end, _)| line_end + 1));
        let dir = path.parent().unwrap_or(&path).into();
        Place { file: Rc::new(ConfigText { path, dir, line_starts }), offset: 0 }
    }

    /// Returns the position at a byte offset in the same file.
    pub fn at(&self, offset: usize) -> Place {
        Place { file: self.file.clone(), offset }
    }

    /// Returns the line, counted from 1.
    pub fn line(&self) -> usize {
        self.file.line_starts.partition_point(|&start| start <= self.offset)
    }
}
