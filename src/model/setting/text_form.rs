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

/// Reads a type from its text form, through `FromStr`.
macro_rules! text_setting {
    ($type:ty, $description:literal) => {
        $crate::model::setting::text_schema!($type, $description);
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::model::setting::parse_text(from, $description)
            }
        }
    };
}
pub(crate) use text_setting;

/// Numbers arrive as text too, so that the parser's hint about them is the message.
pub fn parse_text<'de, T, D>(from: D, expected: &'static str) -> Result<T, D::Error>
where
    T: FromStr<Err = String>,
    D: Deserializer<'de>,
{
    from.deserialize_any(TextVisitor(expected))?.parse().map_err(de::Error::custom)
}

pub(super) struct TextVisitor(pub &'static str);

impl Visitor<'_> for TextVisitor {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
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
