//! Parses a TOML data file into the same kind of value as a JSON document.

use super::error::FormatError;
use crate::expr::{JsonReader, Value};

pub(super) fn parse(text: &str) -> Result<Value, FormatError> {
    let table: toml::Table = text.parse().map_err(|error| syntax_error(text, &error))?;

    // The JSON reader builds the compact records that expressions work on, and limits their memory.
    let json = to_json(table.into()).to_string();
    Ok(JsonReader::for_text_of(json.len()).read(&json)?)
}

fn syntax_error(text: &str, error: &toml::de::Error) -> FormatError {
    let offset = error.span().map_or(0, |span| text.floor_char_boundary(span.start));
    let line = text[..offset].matches('\n').count() + 1;
    FormatError::Toml { line, message: error.message().to_owned() }
}

fn to_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}
