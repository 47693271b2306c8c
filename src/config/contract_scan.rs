//! Whether a task has a contract, as far as files that may not load can tell.

use std::path::Path;

use super::{
    Problems,
    expand::Expander,
    files,
    load::variable,
    node::{Data, Node},
};

/// A task with any of these is not to be run unchecked.
const CONTRACT_KEYS: [&str; 6] = ["once", "before", "after", "evidence", "min_evidence", "on_stuck"];

/// Whether a task's table has a key of a contract.
pub(super) fn is_in_table(task: &Node) -> bool {
    let is_switched_off =
        |value: &Node| matches!(value.data, Data::Flag(false) | Data::Integer(0)) || value.text() == Some("alert");
    task.entries().iter().any(|(key, value)| CONTRACT_KEYS.contains(&key.as_str()) && !is_switched_off(value))
}

/// The same for text with a syntax error, of which the parser may have dropped any part.
fn is_in_broken_text(text: &str, task: &str) -> bool {
    let unquoted = |text: &str| text.replace(['"', '\'', ' '], "");
    let own_table = unquoted(&format!("tasks.{task}"));
    let mut is_in_own_table = false;
    for line in text.lines().map(unquoted) {
        // The key that this line gives to the task, if it gives one.
        let path = match line.strip_prefix('[') {
            Some(header) => {
                let table = header.trim_start_matches('[').split([']', '#']).next().unwrap_or_default();
                is_in_own_table = table == own_table;
                table.strip_prefix(&own_table).and_then(|rest| rest.strip_prefix('.'))
            }
            None => is_in_own_table.then_some(line.as_str()),
        };
        if path.and_then(|path| path.split(['=', '.']).next()).is_some_and(|key| CONTRACT_KEYS.contains(&key)) {
            return true;
        }
    }
    false
}

/// Whether the files give a task a contract. It needs no secret, and files that cannot be read show nothing.
pub fn shows_contract(path: &Path, task: &str) -> bool {
    let ignored = &mut Problems::default();
    let Some(mut main) = files::read(path, ignored) else { return false };
    let mut roots = Vec::new();
    if let Some(mut include) = main.take("include") {
        Expander { environment: &variable, files: Vec::new() }.expand(&mut include, ignored);
        let included = files::included(&include, &mut Vec::new(), ignored);
        roots.extend(included.iter().filter_map(|path| files::read(path, ignored)));
    }
    roots.push(main);
    roots.iter().any(|root| {
        let text = || files::read_text(&root.place.file.path, &mut Problems::default());
        root.get("tasks").and_then(|tasks| tasks.get(task)).is_some_and(is_in_table)
            || (root.failed.get() && text().is_some_and(|text| is_in_broken_text(&text, task)))
    })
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
