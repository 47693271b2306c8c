//! Reads settings from the tree with serde, reporting every problem and not only the first.
//!
//! serde stops at an error. So the value at fault is reported and marked, and the reading starts
//! over without it, until it gets through or nothing more can be marked.

use std::{
    cell::{Cell, RefCell},
    fmt,
};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, Unexpected, Visitor,
};

use super::{
    node::{Data, Node, Table},
    problem::Problems,
};
use crate::model::{
    MASK,
    setting::{Marked, WANTS_ANY_WITH_MARKS, WANTS_BOTH, WANTS_MARKS, WANTS_PATH, resolve_path},
    text::{did_you_mean, suggest},
};

/// A value from `${…}` that is shorter than this is not masked in a message, where it would hit ordinary words.
const SHORTEST_MASKED: usize = 4;

/// Keys that are easily put one table too high or too low, and where they belong.
const MISPLACED: [(&[&str], &str); 3] = [
    (
        &["rows", "time_format", "query", "path", "argv", "encoding", "max_size", "headers", "hosts"],
        "inside `source` or `probe`",
    ),
    (
        &[
            "where",
            "fields",
            "allow_empty",
            "min_size",
            "gone_when",
            "hidden_when",
            "blocked_when",
            "live_when",
            "expect",
            "rate",
            "concurrency",
            "schedule",
        ],
        "on the job itself",
    ),
    (
        &["include", "language", "store", "retention", "heartbeat_url", "reload_on_save", "startup_grace"],
        "at the top of the main file, above every [table]",
    ),
];

/// Reads settings from a node, leaving out the values that are wrong. Returns `None` if it cannot do without them.
pub fn read<T: DeserializeOwned>(node: &Node, problems: &mut Problems) -> Option<T> {
    let reporter = Reporter { problems: RefCell::new(problems), failed_count: Cell::new(0) };
    loop {
        let failed_before = reporter.failed_count.get();
        let error = match T::deserialize(Reader { node, key: "", reporter: &reporter }) {
            Ok(settings) => return Some(settings),
            Err(error) => error,
        };

        // With no more values to leave out, another attempt would end in the same way.
        if reporter.failed_count.get() == failed_before {
            reporter.report(node, "", error);
            return None;
        }
    }
}

/// Reports the keys that no struct has asked for. Call it after everything that a table holds has been read from it.
pub fn report_unknown_keys(node: &Node, problems: &mut Problems) {
    if let Data::List(items) = &node.data {
        for item in items {
            report_unknown_keys(item, problems);
        }
    }

    let Some(table) = node.table() else { return };
    let known = table.known_keys.borrow().concat();
    // A table that was read as a map, such as `labels`, has no known keys and may have any.
    let has_fixed_keys = !known.is_empty() && !table.has_unknown_kind.get();
    for (key, value) in &table.entries {
        if has_fixed_keys && !known.contains(&key.as_str()) {
            problems.add(&value.place, format!("unknown key `{key}`{}", unknown_key_hint(key, &known)));
        }
        report_unknown_keys(value, problems);
    }
}

fn unknown_key_hint(key: &str, known: &[&str]) -> String {
    match MISPLACED.iter().find(|(keys, _)| keys.contains(&key)) {
        Some((_, place)) => format!("; it belongs {place}"),
        None => suggest(key, known.iter().copied()),
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("`{0}` is missing")]
    Missing(&'static str),
    /// A value further down is at fault, and has been reported.
    #[error("")]
    Reported,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Error::Invalid(message.to_string())
    }

    /// Words the error without the value, which may be secret.
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Str(_) => "text",
            Unexpected::Bool(_) => "true or false",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            Unexpected::Float(_) => "a fraction",
            _ => "a number",
        };
        Error::Invalid(format!("expected {}, found {found}", in_words(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Error::Invalid(format!("expected {}", in_words(expected)))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Error::Invalid(format!("there is no `{name}`{}", suggest(name, known.iter().copied())))
    }

    fn missing_field(key: &'static str) -> Self {
        Error::Missing(key)
    }
}

/// Puts what serde expects in the words of the manual.
fn in_words(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    let words = match expected.as_str() {
        "u16" => "a whole number up to 65535",
        "u32" | "u64" | "usize" => "a whole number that is not negative",
        "f64" => "a number",
        "a string" => "text",
        "a boolean" => "true or false",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    };
    words.to_owned()
}

/// Reports problems, and counts the values that it has marked as failed.
struct Reporter<'a> {
    problems: RefCell<&'a mut Problems>,
    failed_count: Cell<usize>,
}

impl Reporter<'_> {
    fn report(&self, node: &Node, key: &str, error: Error) {
        let has_own_report = match error {
            Error::Reported => true,
            Error::Missing(wanted) => wanted != "kind" && has_key_like(node, wanted),
            Error::Invalid(_) => false,
        };
        if has_own_report {
            return;
        }

        let message = if key.is_empty() { error.to_string() } else { format!("`{key}`: {error}") };
        self.problems.borrow_mut().add(&node.place, mask_expanded_values(message, node));
    }

    /// Reports a value, and marks it so that the next attempt leaves it out.
    fn fail(&self, node: &Node, key: &str, error: Error) -> Error {
        self.report(node, key, error);
        node.failed.set(true);
        self.failed_count.set(self.failed_count.get() + 1);
        Error::Reported
    }
}

/// Tells whether a key that serde misses is there after all, misspelled or with a wrong value.
fn has_key_like(table: &Node, wanted: &str) -> bool {
    table.entries().iter().any(|(name, _)| name == wanted || !did_you_mean(name, [wanted]).is_empty())
}

/// Hides, in a message about a node, the values that `${…}` put into that node.
fn mask_expanded_values(mut message: String, node: &Node) -> String {
    let Some(text) = node.text() else { return message };
    for value in Marked::pieces(text).filter_map(|piece| piece.supplied()) {
        if value.len() >= SHORTEST_MASKED {
            message = message.replace(value, MASK).replace(&value.to_lowercase(), MASK);
        }
    }
    message
}

/// The serde deserializer for one node.
#[derive(Clone, Copy)]
struct Reader<'a, 'p> {
    node: &'a Node,
    /// The key under which the node stands, for messages. It is empty for the node that reading starts at.
    key: &'a str,
    reporter: &'a Reporter<'p>,
}

impl<'a, 'p> Reader<'a, 'p> {
    /// Reads this value as part of another. It is at fault only if nothing inside it was.
    fn read_part<T>(self, read: impl FnOnce(Self) -> Result<T, Error>) -> Result<T, Error> {
        let failed_before = self.reporter.failed_count.get();
        match read(self) {
            Ok(value) => Ok(value),
            Err(_) if self.reporter.failed_count.get() > failed_before => Err(Error::Reported),
            Err(error) => Err(self.reporter.fail(self.node, self.key, error)),
        }
    }

    /// Offers serde the entries that have not failed: those with the keys in `only`, or all of them.
    fn entries(self, table: &'a Table, only: Option<&'static [&'static str]>) -> Entries<'a, 'p> {
        let mut readers = Vec::new();
        for (key, node) in &table.entries {
            let is_wanted = only.is_none_or(|keys| keys.contains(&key.as_str()));
            if is_wanted && !node.has_failed() {
                readers.push(Reader { node, key, ..self });
            }
        }
        Entries { rest: readers.into_iter(), current: None }
    }

    /// Returns the variant that a table's `kind` names, in any letter case.
    fn kind(self, variants: &'static [&'static str]) -> Result<String, Error> {
        let Some(node) = self.node.get("kind") else {
            return Err(Error::Invalid(format!("`kind` is missing; it is one of: {}", variants.join(", "))));
        };
        if node.has_failed() {
            return Err(Error::Reported);
        }

        let name = Reader { node, ..self }.parsed::<String>().unwrap_or_default();
        if !variants.contains(&name.as_str()) {
            return Err(self.reporter.fail(node, "kind", de::Error::unknown_variant(&name, variants)));
        }
        Ok(name)
    }

    /// Parses the text in lowercase. Text stands for a number or a flag, because that is all that `${…}` can give.
    fn parsed<T: std::str::FromStr>(&self) -> Option<T> {
        Marked::plain(self.node.text()?).trim().to_lowercase().parse().ok()
    }
}

/// Defines methods that take a number or a flag either as itself or as text.
macro_rules! from_text_too {
    ($($method:ident => $visit:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.parsed() {
                Some(value) => visitor.$visit(value),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.node.data {
            Data::Text(text) => visitor.visit_str(&Marked::plain(text)),
            Data::Integer(number) => visitor.visit_i64(*number),
            Data::Float(number) => visitor.visit_f64(*number),
            Data::Flag(flag) => visitor.visit_bool(*flag),
            Data::List(_) => self.deserialize_seq(visitor),
            Data::Table(table) => visitor.visit_map(self.entries(table, None)),
        }
    }

    from_text_too! {
        deserialize_bool => visit_bool,
        deserialize_u16 => visit_i64,
        deserialize_u32 => visit_i64,
        deserialize_u64 => visit_i64,
        deserialize_f64 => visit_f64,
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.data {
            Data::Integer(number) => visitor.visit_string(number.to_string()),
            Data::Flag(flag) => visitor.visit_string(flag.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        match (name, self.node.text()) {
            (WANTS_MARKS | WANTS_ANY_WITH_MARKS, Some(text)) => visitor.visit_str(text),
            (WANTS_ANY_WITH_MARKS, None) => self.deserialize_any(visitor),
            (WANTS_PATH, Some(text)) => {
                let path = resolve_path(&self.node.place.file.dir, &Marked::plain(text));
                visitor.visit_str(&path.to_string_lossy())
            }
            (WANTS_MARKS | WANTS_PATH, None) => self.deserialize_string(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.node.valid_items().map(|node| Reader { node, ..self });
        visitor.visit_seq(Items { rest: items, origin: Origin::List })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            WANTS_BOTH => visitor.visit_seq(Items { rest: [self, self].into_iter(), origin: Origin::SameTable }),
            _ => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let table = self.node.table().ok_or_else(|| Error::Invalid("expected a table".into()))?;
        if !table.known_keys.borrow().contains(&keys) {
            table.known_keys.borrow_mut().push(keys);
        }
        visitor.visit_map(self.entries(table, Some(keys)))
    }

    /// Takes the variant from a table's `kind`, or from the value itself if that is text.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some(table) = self.node.table() else {
            let Some(name) = self.parsed::<String>() else {
                return Err(Error::Invalid(format!("expected one of: {}", variants.join(", "))));
            };
            return visitor.visit_enum(name.into_deserializer());
        };

        table.known_keys.borrow_mut().push(&["kind"]);
        let kind = self.kind(variants);
        table.has_unknown_kind.set(kind.is_err());
        let name = kind?;
        visitor.visit_enum(de::value::MapAccessDeserializer::new(Variant { name: Some(name), table: self }))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 char str bytes byte_buf unit unit_struct tuple map identifier ignored_any
    }
}

/// Shows nodes to serde as a sequence.
struct Items<I> {
    rest: I,
    origin: Origin,
}

/// Where the items of a sequence come from.
enum Origin {
    /// They are the items of a list, and a wrong one is left out.
    List,
    /// They are one table, read twice for the two halves of a `Both`.
    SameTable,
}

impl<'de, 'a, 'p: 'a, I: Iterator<Item = Reader<'a, 'p>>> de::SeqAccess<'de> for Items<I> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(item) = self.rest.next() else { return Ok(None) };
        let value = match self.origin {
            Origin::List => item.read_part(|item| seed.deserialize(item))?,
            Origin::SameTable => seed.deserialize(item)?,
        };
        Ok(Some(value))
    }
}

/// Shows the entries of a table to serde as a map.
struct Entries<'a, 'p> {
    rest: std::vec::IntoIter<Reader<'a, 'p>>,
    /// The entry whose key serde has taken last.
    current: Option<Reader<'a, 'p>>,
}

impl<'de> de::MapAccess<'de> for Entries<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.current = self.rest.next();
        let Some(entry) = self.current else { return Ok(None) };
        entry.read_part(|entry| seed.deserialize(entry.key.into_deserializer())).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.current.ok_or(Error::Reported)?.read_part(|entry| seed.deserialize(entry))
    }
}

/// Shows a table to serde as `{ KIND = table }`.
struct Variant<'a, 'p> {
    name: Option<String>,
    table: Reader<'a, 'p>,
}

impl<'de> de::MapAccess<'de> for Variant<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(name) = self.name.take() else { return Ok(None) };
        seed.deserialize(name.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.table)
    }
}
