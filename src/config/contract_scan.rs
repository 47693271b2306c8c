//! Finds out whether a task has a contract, as far as files that may not load can tell.

use std::path::Path;

use super::{
    expand::{Expander, process_variable},
    files,
    node::{Data, Node},
    problem::Problems,
};

/// A task with any of these keys is not to be run unchecked.
const CONTRACT_KEYS: [&str; 6] = ["once", "before", "after", "evidence", "min_evidence", "on_stuck"];

/// Tells whether the files give a task a contract. It needs no secret, and files that cannot be read show nothing.
pub fn shows_contract(main_path: &Path, task: &str) -> bool {
    let ignored = &mut Problems::default();
    let Some(mut main) = files::read(main_path, ignored) else { return false };

    let mut roots = Vec::new();
    if let Some(mut include) = main.take("include") {
        Expander::new(&process_variable).expand(&mut include, ignored);
        for path in files::included(&include, &mut Vec::new(), ignored) {
            roots.extend(files::read(&path, ignored));
        }
    }
    roots.push(main);
    roots.iter().any(|root| is_in_file(root, task))
}

fn is_in_file(root: &Node, task: &str) -> bool {
    let table = root.get("tasks").and_then(|tasks| tasks.get(task));
    if table.is_some_and(is_in_table) {
        return true;
    }
    if !root.has_failed() {
        return false;
    }
    let text = files::read_text(&root.place.file.path, &mut Problems::default());
    text.is_some_and(|text| is_in_broken_text(&text, task))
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
