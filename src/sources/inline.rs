//! The `inline` reader, whose items are written in the configuration.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{expr::Value, formats::Rows};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct InlineReader {
    /// Tables of fields, or plain ids or URLs.
    #[schemars(with = "Vec<serde_json::Value>")]
    items: Vec<Item>,
}

/// An item, converted once to the compact form that the other readers give.
#[derive(Clone, Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct Item(Value);

impl TryFrom<serde_json::Value> for Item {
    type Error = String;

    fn try_from(json: serde_json::Value) -> Result<Self, String> {
        crate::expr::parse_json(&json.to_string()).map(Item)
    }
}

impl InlineReader {
    pub(super) fn list(&self) -> Rows {
        Rows::of(self.items.iter().map(|item| item.0.clone()).collect())
    }
}
