//! Finds out whether a task has a contract, as far as files that may not load can tell.

use std::path::Path;

use super::{
    expand::{Expander, process_variable},
    files::FileReader,
    node::{Data, Node},
    problem::Problems,
    reporters,
    saved::SavedCopy,
};
use crate::model::JobId;

/// A task with any of these keys is not to be run unchecked.
const CONTRACT_KEYS: [&str; 7] = ["once", "tool", "before", "after", "evidence", "min_evidence", "on_stuck"];

/// Tells whether a task has a contract. It needs no secret. If the files are broken, rejected or not ours to read,
/// the configuration that the daemon last had in force counts too.
pub fn shows_contract(main_path: &Path, task: &str) -> bool {
    let of_files = scan(FileReader::default(), main_path, task);
    let copy = SavedCopy::find(main_path);
    match of_files {
        Scan::Contract => return true,
        Scan::NoContract if !copy.as_ref().is_some_and(SavedCopy::is_in_force) => return false,
        Scan::NoContract | Scan::Incomplete => {}
    }

    let saved = copy.and_then(|copy| copy.read().ok());
    saved.is_some_and(|saved| scan(FileReader::of_copy(&saved), main_path, task) == Scan::Contract)
        || reporters::contact(main_path).is_some_and(|contact| contact.contracts.iter().any(|name| name == task))
}

#[derive(PartialEq)]
enum Scan {
    Contract,
    NoContract,
    /// No contract was seen, but a file is unreadable or broken, or the task is not there at all.
    Incomplete,
}

fn scan(mut files: FileReader<'_>, main_path: &Path, task: &str) -> Scan {
    let problems = &mut Problems::default();
    let Some(mut main) = files.read(main_path, problems) else { return Scan::Incomplete };

    let mut roots = Vec::new();
    if let Some(mut include) = main.take("include") {
        Expander::new(&process_variable).expand(&mut include, problems);
        for path in files.included(&include, &mut Vec::new(), problems) {
            roots.extend(files.read(&path, problems));
        }
    }
    roots.push(main);

    let mut is_declared = false;
    for root in &roots {
        let tables = tables_of(root, task);
        is_declared |= !tables.is_empty();
        let broken_text = if root.has_failed() { files.text_of(&root.place.file.path) } else { None };
        if tables.into_iter().any(is_in_table) || broken_text.is_some_and(|text| is_in_broken_text(text, task)) {
            return Scan::Contract;
        }
    }
    if is_declared && problems.is_empty() { Scan::NoContract } else { Scan::Incomplete }
}

/// Returns the tables in a file of the task that has this name, or that was renamed from it.
fn tables_of<'a>(root: &'a Node, task: &str) -> Vec<&'a Node> {
    let was_this_task = |table: &Node| {
        let former_names = table.get("renamed_from").map(Node::items).unwrap_or_default();
        former_names.iter().filter_map(Node::text).any(|name| JobId::parse(name).name() == task)
    };
    let tables = root.get("tasks").map(Node::entries).unwrap_or_default();
    tables.iter().filter(|(name, table)| name == task || was_this_task(table)).map(|(_, table)| table).collect()
}

/// Tells whether a task's table has a key of a contract.
pub(super) fn is_in_table(task: &Node) -> bool {
    let is_switched_off =
        |value: &Node| matches!(value.data, Data::Flag(false) | Data::Integer(0)) || value.text() == Some("alert");
    task.entries().iter().any(|(key, value)| CONTRACT_KEYS.contains(&key.as_str()) && !is_switched_off(value))
}

/// Looks for the keys of a contract line by line, because after a syntax error the parser may have dropped any part.
fn is_in_broken_text(text: &str, task: &str) -> bool {
    let unquoted = |text: &str| text.replace(['"', '\'', ' '], "");
    let task_table = unquoted(&format!("tasks.{task}"));
    let mut is_in_task_table = false;

    for line in text.lines().map(unquoted) {
        // The part of the line that starts with a key of the task, if it has one.
        let from_key = if let Some(header) = line.strip_prefix('[') {
            let table = header.trim_start_matches('[').split([']', '#']).next().unwrap_or_default();
            is_in_task_table = table == task_table;
            table.strip_prefix(&task_table).and_then(|rest| rest.strip_prefix('.'))
        } else {
            is_in_task_table.then_some(line.as_str())
        };

        let key = from_key.and_then(|rest| rest.split(['=', '.']).next());
        if key.is_some_and(|key| CONTRACT_KEYS.contains(&key)) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::is_in_broken_text;

    #[test]
    fn a_broken_file_shows_only_the_contracts_of_the_task_itself() {
        let text = "x = '''\n[tasks.backup]\ncron = 30 2\n# once = true\n[tasks.backup2]\nonce = tru\n[[tasks.\"post\".after]\n";
        assert_eq!(["backup", "backup2", "post"].map(|task| is_in_broken_text(text, task)), [false, true, true]);
    }
}
