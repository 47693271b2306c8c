//! Types of settings that several parts share, and the names by which they ask the configuration
//! loader for more than a plain value.

use std::{
    borrow::Cow,
    fmt,
    marker::PhantomData,
    ops::Deref,
    path::{Path, PathBuf},
    str::FromStr,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};

/// Newtype name: give the text with its `${…}` values marked.
pub const WANTS_MARKS: &str = "$marked";
/// Newtype name: give the text as a path that starts at the file that holds it.
pub const WANTS_PATH: &str = "$path";
/// Tuple name: give the same table twice.
pub const WANTS_BOTH: &str = "$both";

/// Unicode noncharacters, which no text in interchange contains.
pub const VALUE_START: char = '\u{fdd0}';
pub const VALUE_END: char = '\u{fdd1}';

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

struct TextVisitor(&'static str);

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

/// Text that remembers which parts `${…}` supplied: those are never code, and may be secret.
#[derive(Clone)]
pub struct Marked(pub String);

pub enum Piece<'a> {
    Written(&'a str),
    Supplied(&'a str),
}

impl<'a> Piece<'a> {
    pub fn written(self) -> Option<&'a str> {
        if let Piece::Written(text) = self { Some(text) } else { None }
    }

    pub fn supplied(self) -> Option<&'a str> {
        if let Piece::Supplied(value) = self { Some(value) } else { None }
    }
}

impl Marked {
    pub fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
        let parts = text.split([VALUE_START, VALUE_END]).enumerate();
        parts.map(|(index, part)| if index % 2 == 0 { Piece::Written(part) } else { Piece::Supplied(part) })
    }

    pub fn plain(text: &str) -> Cow<'_, str> {
        if text.contains(VALUE_START) { text.replace([VALUE_START, VALUE_END], "").into() } else { text.into() }
    }

    /// The text with every supplied part hidden.
    pub fn masked(text: &str) -> String {
        let shown = Marked::pieces(text).map(|piece| match piece {
            Piece::Written(text) => text,
            Piece::Supplied(_) => super::MASK,
        });
        shown.collect()
    }
}

impl<'de> Deserialize<'de> for Marked {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(WANTS_MARKS, TextVisitor("text")).map(Marked)
    }
}

/// A path that starts at the file that holds it; `~/` is the home folder.
#[derive(Debug, Clone)]
pub struct ConfigPath(pub PathBuf);

impl<'de> Deserialize<'de> for ConfigPath {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(WANTS_PATH, TextVisitor("a path")).map(|path| ConfigPath(path.into()))
    }
}

text_schema!(ConfigPath, "a path; relative ones start at this file");

/// Resolves `~/` and relative paths, leaving out `.` steps.
pub fn resolve_path(dir: &Path, path: &str) -> PathBuf {
    let home = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let joined = match (home, std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest.trim_start_matches('/')),
        _ => dir.join(path),
    };
    joined.components().collect()
}

/// A password or token. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(secret: String) -> Self {
        Secret(secret)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(super::MASK)
    }
}

text_schema!(Secret, "a secret; write it as ${VAR} or ${file:PATH}");

/// A number of bytes: `4096`, `"512 KiB"`, `"16MB"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is not a size; write it like 4096, \"512KiB\" or \"16MiB\"");
        let trimmed = text.trim();
        let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(trimmed.len());
        let (number, unit) = trimmed.split_at(digits);
        let unit: u64 = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" | "byte" | "bytes" => 1,
            "kb" => 1_000,
            "mb" => 1_000_000,
            "gb" => 1_000_000_000,
            "k" | "kib" => 1 << 10,
            "m" | "mib" => 1 << 20,
            "g" | "gib" => 1 << 30,
            _ => return Err(wrong()),
        };
        let number: f64 = number.parse().map_err(|_| wrong())?;
        Ok(ByteSize((number * unit as f64) as u64))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        match units.into_iter().find(|&(unit, _)| self.0 >= unit && self.0.is_multiple_of(unit)) {
            Some((unit, name)) => write!(f, "{} {name}", self.0 / unit),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parse_text(from, "a size such as \"16MiB\"")
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> Cow<'static, str> {
        "ByteSize".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "integer"], "description": "a size such as \"16MiB\"" })
    }
}

/// A list, or one value that stands for a list of one.
#[derive(Debug, Clone, Deserialize)]
#[serde(transparent)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        List(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("ListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": one }, one] })
    }
}

/// Two groups of keys in one table. Unlike `#[serde(flatten)]`, this keeps each key's position.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "{A}With{B}", description = "")]
pub struct Both<A, B> {
    #[schemars(flatten)]
    pub first: A,
    #[schemars(flatten)]
    pub second: B,
}

impl<'de, A: Deserialize<'de>, B: Deserialize<'de>> Deserialize<'de> for Both<A, B> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Twice<A, B>(PhantomData<(A, B)>);

        impl<'de, A: Deserialize<'de>, B: Deserialize<'de>> Visitor<'de> for Twice<A, B> {
            type Value = Both<A, B>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table")
            }

            fn visit_seq<S: SeqAccess<'de>>(self, mut table: S) -> Result<Both<A, B>, S::Error> {
                // The second is read even if the first is wrong, or its keys would count as unknown.
                let (first, second) = (table.next_element(), table.next_element());
                let both = first?.zip(second?).ok_or_else(|| de::Error::invalid_length(0, &self))?;
                Ok(Both { first: both.0, second: both.1 })
            }
        }

        from.deserialize_tuple_struct(WANTS_BOTH, 2, Twice(PhantomData))
    }
}

/// Settings that are each fine but do not go together, or one that is missing.
#[derive(Debug, PartialEq, Eq)]
pub struct ValidationError {
    /// The key to point at, dotted if nested.
    pub key: String,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct ValidationErrors(pub Vec<ValidationError>);

impl ValidationErrors {
    pub fn add(&mut self, key: impl Into<String>, message: impl Into<String>) {
        self.0.push(ValidationError { key: key.into(), message: message.into() });
    }

    pub fn add_if(&mut self, wrong: bool, key: &str, message: &str) {
        if wrong {
            self.add(key, message);
        }
    }

    /// Adds what `check` finds in the table at `key`.
    pub fn within(&mut self, key: &str, check: impl FnOnce(&mut ValidationErrors)) {
        let mut inner = ValidationErrors::default();
        check(&mut inner);
        for conflict in inner.0 {
            self.add(format!("{key}.{}", conflict.key), conflict.message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    #[test]
    fn reads_sizes() {
        assert_eq!("16 MiB".parse(), Ok(ByteSize(16 << 20)));
        assert_eq!("1.5kB".parse(), Ok(ByteSize(1500)));
        assert!("-1".parse::<ByteSize>().is_err());
    }

    #[test]
    fn sizes_survive_being_shown() {
        check((0..1u64 << 20, 0..30u32), |(number, shift)| {
            let size = ByteSize(number << shift);
            assert_eq!(size.to_string().parse(), Ok(size));
        });
    }
}
