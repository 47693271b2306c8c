//! Records the values that a condition reads, so that an alert can show why the condition failed.

use std::cell::RefCell;

use minijinja::Value;

use super::value::{quote, sample};
use crate::model::{Details, Language, MASK, credentials::is_credential_field, say};

/// A summary names at most this many values.
const MAX_DESCRIBED: usize = 3;

thread_local! {
    /// What the evaluation on this thread has read so far. It is `None` outside `recording`.
    static RECORDED: RefCell<Option<Reads>> = const { RefCell::new(None) };
}

/// Runs an evaluation, and also returns the values that it read.
pub fn recording<T>(evaluate: impl FnOnce() -> T) -> (T, Reads) {
    RECORDED.set(Some(Reads::default()));
    let outcome = evaluate();
    (outcome, RECORDED.take().unwrap_or_default())
}

/// Notes the first value read at `path`, if an evaluation is being recorded. Returns the value.
pub fn record(path: &str, value: Value) -> Value {
    RECORDED.with_borrow_mut(|recorded| {
        if let Some(reads) = recorded
            && !reads.contains(path)
        {
            reads.0.push(Read { path: path.to_owned(), value: value.clone() });
        }
    });
    value
}

/// Takes `path` out of the current recording.
pub fn forget(path: &str) {
    RECORDED.with_borrow_mut(|recorded| {
        if let Some(reads) = recorded {
            reads.0.retain(|read| read.path != path);
        }
    });
}

/// The values that conditions read, in order, with each path once.
#[derive(Default)]
pub struct Reads(Vec<Read>);

struct Read {
    path: String,
    value: Value,
}

impl Reads {
    fn contains(&self, path: &str) -> bool {
        self.0.iter().any(|read| read.path == path)
    }

    /// Adds a sample of each value under the key `values`, unless nothing was read.
    pub fn add_to(&self, details: Details) -> Details {
        if self.0.is_empty() {
            return details;
        }
        let values: serde_json::Value = self.0.iter().map(|read| (read.path.clone(), sample(&read.value))).collect();
        details.with("values", values)
    }

    /// Adds the values whose paths are new.
    pub fn extend(&mut self, more: Reads) {
        for read in more.0 {
            if !self.contains(&read.path) {
                self.0.push(read);
            }
        }
    }

    /// Replaces each value that was read from `result` by `placeholder`, except at the `harmless` paths.
    /// Returns whether any value was replaced.
    pub fn withhold_all_but(&mut self, harmless: &[&str], placeholder: &str) -> bool {
        let mut has_withheld = false;
        for read in &mut self.0 {
            if read.path.contains("result") && !harmless.contains(&read.path.as_str()) {
                read.value = placeholder.into();
                has_withheld = true;
            }
        }
        has_withheld
    }

    /// Returns the most specific values under `root`, each with its path from there.
    pub fn leaves(&self, root: &str) -> Vec<(&str, &Value)> {
        let mut leaves = Vec::new();
        for read in &self.0 {
            if let Some(relative_path) = read.path.strip_prefix(root)
                && !self.has_read_inside(&read.path)
            {
                leaves.push((relative_path.trim_start_matches('.'), &read.value));
            }
        }
        leaves
    }

    /// Whether a field or an element of the value at `path` was read too.
    fn has_read_inside(&self, path: &str) -> bool {
        self.0.iter().any(|read| read.path.strip_prefix(path).is_some_and(|rest| rest.starts_with(['.', '['])))
    }

    /// Words the last few `leaves`, which are the ones that decided: `rows[0].status was 'pending'`.
    pub fn describe(&self, root: &str, language: Language) -> Option<String> {
        let leaves = self.leaves(root);
        if leaves.is_empty() {
            return None;
        }

        let mut clauses = Vec::new();
        for (path, value) in &leaves[leaves.len().saturating_sub(MAX_DESCRIBED)..] {
            let is_credential = value.as_str().is_some_and(|text| !text.is_empty()) && is_credential_field(path);
            let value = if is_credential { MASK.to_owned() } else { quote(value) };
            clauses.push(say!(language, "{path} was {value}", "{path} 为 {value}"));
        }
        Some(clauses.join(language.pick(", ", "，")))
    }
}
