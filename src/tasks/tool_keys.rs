//! Finds the task that guards an MCP tool, and computes the key of a call to it.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    requests::MAX_NAME_BYTES,
    run::Params,
    service::{ActionResult, Tasks},
};
use crate::{
    config::{GuardedTool, Task},
    engine::ActionError,
    expr::{Scope, parse_json},
    model::{
        Secrets,
        text::{clip_bytes, excerpt},
    },
    time::{self, TimeReader},
};

impl Tasks {
    /// Returns the name of the task that guards a tool, among those in `only`, or among all if that is empty.
    /// An error means that the tool must not be called.
    pub fn task_of_tool(&self, tool: &str, only: &[&str]) -> ActionResult<Option<String>> {
        let config = self.engine.config();
        let mut candidates = Vec::new();
        for &name in only {
            // A disabled task stops the calls of its own tool, and no others.
            if config.disabled_tools.contains_key(name) {
                continue;
            }
            let task = self.task(name)?;
            if task.tool.is_none() {
                return Err(ActionError::Invalid(format!("`--task {name}` names a task that has no `tool`")));
            }
            candidates.push(task);
        }

        let mut names = Vec::new();
        let all = config.tasks.values().filter(|_| only.is_empty());
        for task in candidates.iter().chain(all) {
            if task.tool.as_ref().is_some_and(|guarded| guarded.name == tool) && !names.contains(&task.name) {
                names.push(task.name.clone());
            }
        }
        if names.len() > 1 {
            let names = names.join("`, `");
            return Err(ActionError::Conflict(format!(
                "several tasks name this tool (`{names}`), so the guard needs `--task` with one of them"
            )));
        }

        let is_wanted = |name: &str| only.is_empty() || only.contains(&name);
        let disabled = config.disabled_tools.iter().find(|(name, guarded)| *guarded == tool && is_wanted(name));
        match (names.pop(), disabled) {
            (None, Some((name, _))) => Err(ActionError::Conflict(format!("its task `{name}` is disabled"))),
            (name, _) => Ok(name),
        }
    }

    /// Computes the key of a call from its arguments.
    pub(super) fn key_of_call(&self, task: &Task, tool: &GuardedTool, arguments: &Params) -> ActionResult<String> {
        let secrets = &self.engine.config().secrets;
        let no_key = |cause: &str| {
            let cause = secrets.redact(cause);
            ActionError::Invalid(format!("the `key` of `{}` cannot be made from these arguments: {cause}", task.name))
        };

        let run = parse_json(&json!({ "params": arguments }).to_string()).map_err(|cause| no_key(&cause))?;
        let scope = Scope::new(time::now(), TimeReader::in_zone(task.profile.zone)).with("run", run);
        let rendered = tool.key.render(&scope).map_err(|cause| no_key(&cause))?;
        storable_key(&rendered, secrets).ok_or_else(|| no_key("it is empty"))
    }
}

/// Makes a key of any text that is not blank. White space is folded, because a retry may differ in that alone.
/// A text that is too long or holds a secret is stored in part, with a digest that keeps it apart from others.
fn storable_key(text: &str, secrets: &Secrets) -> Option<String> {
    let folded = excerpt(text, text.len() + 1);
    if folded.is_empty() {
        return None;
    }
    let redacted = secrets.redact(text);
    if redacted == text && folded.len() <= MAX_NAME_BYTES {
        return Some(folded);
    }

    let digest = hex::encode(&Sha256::digest(&folded)[..16]);
    let shown = excerpt(&redacted, MAX_NAME_BYTES);
    Some(format!("{} {digest}", clip_bytes(&shown, MAX_NAME_BYTES - digest.len() - 1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{tasks::requests::check_name, testing::check};

    #[test]
    fn any_text_gives_a_valid_key_that_ignores_spacing_and_nothing_else() {
        check("[a汉][a汉 \n\t]{0,300}", |text| {
            let key = |text: &str| storable_key(text, &Secrets::default()).unwrap();
            assert!(check_name("a key", &key(&text)).is_ok());
            assert_eq!(key(&text), key(&format!(" {}\n", text.replace(' ', "  "))));
            assert_ne!(key(&text), key(&format!("{text}b")));
        });
        assert_eq!(storable_key(" \n", &Secrets::default()), None);
    }
}
