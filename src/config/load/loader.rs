//! The state of one load, and the steps that every kind of table goes through.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::needs::Needs;
use crate::{
    config::{
        de,
        digests::Digests,
        expand::{Environment, Expander},
        files::FileReader,
        node::Node,
        problem::Problems,
    },
    model::{Secrets, setting::ValidationErrors},
};

pub(super) struct Loader<'a> {
    pub needs: Needs<'a>,
    pub files: FileReader<'a>,
    pub expander: Expander<'a>,
    pub problems: Problems,
    /// The secrets of every table that has been read so far.
    pub secrets: Secrets,
    /// This is `None` unless the store is shared, because only instances compare their tables.
    pub digests: Option<Digests>,
    /// The files and folders that have been read so far.
    pub watched: Vec<PathBuf>,
}

impl<'a> Loader<'a> {
    pub fn new(main_path: &Path, needs: Needs<'a>, environment: Environment<'a>) -> Loader<'a> {
        Loader {
            needs,
            files: FileReader::default(),
            expander: Expander::new(environment),
            problems: Problems::default(),
            secrets: Secrets::default(),
            digests: None,
            watched: vec![main_path.to_owned()],
        }
    }

    /// Adds the table `[group.name]` to those that instances compare. Call it before the table is expanded.
    pub fn digest(&mut self, group: &str, name: &str, table: &Node) {
        if let Some(digests) = &mut self.digests {
            digests.add(format!("{group}.{name}"), table);
        }
    }

    /// Replaces each `${…}`, and reports those that have no value.
    pub fn expand(&mut self, node: &mut Node) {
        self.expander.expand(node, &mut self.problems);
    }

    /// Replaces each `${…}`, and returns the problems in place of reporting them.
    pub fn try_expand(&mut self, node: &mut Node) -> Problems {
        let mut problems = Problems::default();
        self.expander.expand(node, &mut problems);
        problems
    }

    /// Removes a key that needs a variable or a file which is not here. Returns the reason if it did.
    pub fn remove_if_unavailable(&mut self, table: &mut Node, key: &str) -> Option<String> {
        let mut trial = table.get(key)?.clone();
        let problems = self.try_expand(&mut trial);
        let reason = problems.iter().next()?.to_string();
        table.take(key);
        Some(reason)
    }

    /// Reads a table, and reports its unknown keys and whatever `check` finds.
    pub fn read_checked<T: DeserializeOwned>(
        &mut self,
        table: &Node,
        check: impl FnOnce(&T, &mut ValidationErrors),
    ) -> Option<T> {
        let settings = de::read(table, &mut self.problems);
        de::report_unknown_keys(table, &mut self.problems);
        let settings = settings?;

        let mut errors = ValidationErrors::default();
        check(&settings, &mut errors);
        table.report(errors, &mut self.problems);
        Some(settings)
    }
}
