//! What the daemon answers a guard of MCP tools. The guard's requests are the types that `tasks` reads.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::receipt::Receipt;
use crate::model::Language;

/// The response of `GET guarded-tool`.
#[derive(Serialize, Deserialize)]
pub struct ToolLookup {
    /// The task that guards the tool, if one does.
    pub task: Option<String>,
    /// The language in which to speak to the agent.
    pub language: Language,
}

/// The fields that the routes of `tool-calls` add to a run's receipt.
#[derive(Serialize, Deserialize)]
pub struct CallFields {
    /// How often the call has been continued after an `input_required`.
    pub round: u32,
    /// The tool's result as JSON text, in a replay.
    pub result_json: Option<String>,
    /// The tool's `input_required` result as JSON text, while the run waits for the answers.
    pub question_json: Option<String>,
}

/// A receipt as a guard reads it.
#[derive(Deserialize)]
pub struct CallReceipt {
    #[serde(flatten)]
    pub receipt: Receipt,
    #[serde(flatten)]
    pub call: CallFields,
    /// The arguments with which the run was begun.
    pub params: Map<String, Value>,
}
