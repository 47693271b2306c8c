//! Settings that are written as one string and parsed with `FromStr`.

use std::{fmt, str::FromStr};

use serde::{
    Deserializer,
    de::{self, Visitor},
};

/// Describes a type as a string in the JSON Schema.
macro_rules! text_schema {
    ($type:ty, $description:literal $(, $pattern:literal)?) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({
                    "type": "string",
                    "description": $description,
                    $("anyOf": [{ "pattern": $pattern }, { "pattern": "\\$\\{" }])?
                })
            }
        }
    };
}
pub(crate) use text_schema;

/// Implements `Deserialize` through `FromStr`, and describes the type as a string in the JSON Schema.
macro_rules! text_setting {
    ($type:ty, $description:literal) => {
        $crate::model::setting::text_schema!($type, $description);
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::model::setting::parse_text(deserializer, $description)
            }
        }
    };
}
pub(crate) use text_setting;

/// Deserializes a `T` from its text form. A number is parsed as text too, so that `timeout = 30` gets the
/// parser's hint about units and not a bare type error.
pub fn parse_text<'de, T, D>(deserializer: D, expected: &'static str) -> Result<T, D::Error>
where
    T: FromStr<Err: fmt::Display>,
    D: Deserializer<'de>,
{
    let text = deserializer.deserialize_any(TextVisitor { expected })?;
    text.parse().map_err(de::Error::custom)
}

/// Accepts a string or a number, and gives it as a string.
pub(super) struct TextVisitor {
    /// What an error says was expected.
    pub expected: &'static str,
}

impl Visitor<'_> for TextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
