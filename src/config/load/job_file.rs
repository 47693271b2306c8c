//! The tables that may stand in any file: jobs, tasks, presets and defaults.

use crate::{
    config::{node::Node, problem::Problems},
    model::text::did_you_mean,
};

pub(super) struct JobFile {
    pub has_syntax_error: bool,
    pub defaults: Option<Node>,
    pub jobs: Vec<(String, Node)>,
    pub tasks: Vec<(String, Node)>,
    pub presets: Vec<(String, Node)>,
}

impl JobFile {
    pub const TABLES: [&str; 4] = ["jobs", "tasks", "presets", "defaults"];

    /// Removes these tables from the root of a file.
    pub fn take_from(root: &mut Node, problems: &mut Problems) -> JobFile {
        JobFile {
            has_syntax_error: root.has_failed(),
            defaults: root.take("defaults"),
            jobs: root.take_tables("jobs", problems),
            tasks: root.take_tables("tasks", problems),
            presets: root.take_tables("presets", problems),
        }
    }

    /// Takes the tables of an included file, which may hold nothing else.
    pub fn of_included(mut root: Node, problems: &mut Problems) -> JobFile {
        let file = JobFile::take_from(&mut root, problems);
        if file.has_syntax_error {
            return file;
        }

        for (key, node) in root.entries() {
            let hint = did_you_mean(key, JobFile::TABLES);
            let message = format!(
                "`{key}` cannot stand in an included file, which holds \
                 [jobs.NAME], [tasks.NAME], [presets.NAME] and [defaults]{hint}"
            );
            problems.add(&node.place, message);
        }
        file
    }
}
