//! A task's `tool` and `key`: the MCP tool whose calls are the task's runs, and how a call's key is made.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{contract::Contract, node::Node};
use crate::{
    expr::{InKey, Template},
    model::{setting::ValidationErrors, text::is_unprintable},
};

/// The fields of `run` that exist only once the key is known.
const LATER_FIELDS: [&str; 5] = ["run.id", "run.key", "run.attempt", "run.claim", "run.started_at"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ToolKeys {
    /// The MCP tool whose calls through `roundsman mcp guard` are runs of this task. Its arguments are `run.params`.
    tool: Option<String>,
    /// With `tool`: what makes two calls the same piece of work, such as "{{ run.params.title }}".
    key: Option<Template<InKey>>,
}

/// The MCP tool that a task guards.
pub struct GuardedTool {
    pub name: String,
    /// Makes a call's key from its arguments.
    pub key: Template<InKey>,
}

impl ToolKeys {
    /// Reports the mistakes in these keys, which were read from `table`. Returns the tool, if the task has one.
    pub(super) fn check(self, table: &Node, contract: &Contract, errors: &mut ValidationErrors) -> Option<GuardedTool> {
        // The table is asked, because a value that failed to load is `None` and has been reported already.
        match (table.get("tool"), table.get("key")) {
            (None, None) => return None,
            (None, Some(_)) => errors.add("key", "`key` names the calls of an MCP tool, so it needs `tool`"),
            (Some(_), None) => errors.add(
                "tool",
                "`tool` needs a `key`, such as \"{{ run.params.title }}\", because an agent rewords its arguments \
                 when it retries",
            ),
            (Some(_), Some(_)) => {}
        }
        let name = self.tool?;
        let key = self.key?;

        if name.is_empty() || name.trim() != name || name.contains(is_unprintable) {
            errors.add("tool", "`tool` must be the tool's name, exactly as its server lists it");
        }
        check_key(&key, table, errors);
        for (setting, is_set) in
            [("evidence", !contract.evidence.is_empty()), ("min_evidence", contract.min_evidence > 0)]
        {
            errors.add_if(
                is_set,
                setting,
                "a call of a `tool` records no evidence; read `run.claim` in an `after` check",
            );
        }
        Some(GuardedTool { name, key })
    }
}

fn check_key(key: &Template<InKey>, table: &Node, errors: &mut ValidationErrors) {
    key.check("key", &["run"], errors);
    if key.constant().is_some() {
        errors.add("key", "this `key` is the same for every call; write it like \"{{ run.params.title }}\"");
    } else if let Some(text) = table.get("key").and_then(Node::text)
        && let Some(field) = LATER_FIELDS.iter().find(|field| text.contains(**field))
    {
        errors.add("key", format!("`{field}` is not known before the key is; a `key` can read `run.params`"));
    }
}
