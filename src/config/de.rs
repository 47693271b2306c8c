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
    Problems,
    node::{Data, Node, Table},
};
use crate::model::{
    MASK,
    setting::{Marked, WANTS_BOTH, WANTS_MARKS, WANTS_PATH, resolve_path},
    text::{did_you_mean, suggest},
};

/// Keys that are easily put one table too high or too low.
const MISPLACED: [(&[&str], &str); 3] = [
    (
        &["rows", "time_format", "query", "path", "argv", "encoding", "max_size", "headers", "hosts"],
        "inside `source` or `probe`",
    ),
    (
        &[
            "where",
            "fields",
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

pub fn read<T: DeserializeOwned>(node: &Node, problems: &mut Problems) -> Option<T> {
    let progress = Progress { problems: RefCell::new(problems), marked: Cell::new(0) };
    loop {
        let before = progress.marked.get();
        match T::deserialize(Reader { node, key: "", progress: &progress }) {
            Ok(settings) => return Some(settings),
            Err(_) if progress.marked.get() > before => {}
            Err(error) => {
                progress.report(node, "", error);
                return None;
            }
        }
    }
}

/// Call after everything that a table holds has been read from it.
pub fn report_unknown_keys(node: &Node, problems: &mut Problems) {
    if let Data::List(items) = &node.data {
        items.iter().for_each(|item| report_unknown_keys(item, problems));
    }
    let Some(table) = node.table() else { return };
    let known: Vec<&str> = table.known.borrow().iter().flat_map(|keys| keys.iter().copied()).collect();
    for (key, value) in &table.entries {
        if !known.is_empty() && !table.opaque.get() && !known.contains(&key.as_str()) {
            let elsewhere = MISPLACED.iter().find(|(keys, _)| keys.contains(&key.as_str()));
            let hint = elsewhere
                .map_or_else(|| suggest(key, known.iter().copied()), |(_, place)| format!("; it belongs {place}"));
            problems.add(&value.place, format!("unknown key `{key}`{hint}"));
        }
        report_unknown_keys(value, problems);
    }
}

#[derive(Debug)]
pub enum Error {
    Wrong(String),
    Missing(&'static str),
    /// Already reported, further down.
    Reported,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Wrong(message) => f.write_str(message),
            Error::Missing(key) => write!(f, "`{key}` is missing"),
            Error::Reported => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Error::Wrong(message.to_string())
    }

    /// Without the value, which may be secret.
    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Str(_) => "text",
            Unexpected::Bool(_) => "true or false",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            Unexpected::Float(_) => "a fraction",
            _ => "a number",
        };
        Error::Wrong(format!("expected {}, found {found}", in_words(expected)))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Error::Wrong(format!("expected {}", in_words(expected)))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Error::Wrong(format!("there is no `{name}`{}", suggest(name, known.iter().copied())))
    }

    fn missing_field(key: &'static str) -> Self {
        Error::Missing(key)
    }
}

fn in_words(expected: &dyn Expected) -> String {
    match expected.to_string().as_str() {
        "u16" => "a whole number up to 65535",
        "u32" | "u64" | "usize" => "a whole number that is not negative",
        "f64" => "a number",
        "a string" => "text",
        "a boolean" => "true or false",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    }
    .to_owned()
}

struct Progress<'a> {
    problems: RefCell<&'a mut Problems>,
    marked: Cell<usize>,
}

impl Progress<'_> {
    fn report(&self, node: &Node, key: &str, error: Error) {
        let stands_for =
            |wanted: &str, (name, _): &(String, Node)| name == wanted || !did_you_mean(name, [wanted]).is_empty();
        let mut message = match error {
            Error::Reported => return,
            // It is there but wrong, or misspelled, and that has its own report.
            Error::Missing(wanted)
                if node.entries().iter().any(|entry| stands_for(wanted, entry)) && wanted != "kind" =>
            {
                return;
            }
            error if key.is_empty() => error.to_string(),
            error => format!("`{key}`: {error}"),
        };
        for value in Marked::pieces(node.text().unwrap_or_default())
            .filter_map(|piece| piece.supplied())
            .filter(|value| value.len() >= 4)
        {
            message = message.replace(value, MASK).replace(&value.to_lowercase(), MASK);
        }
        self.problems.borrow_mut().add(&node.place, message);
    }

    fn mark(&self, node: &Node, key: &str, error: Error) -> Error {
        self.report(node, key, error);
        node.failed.set(true);
        self.marked.set(self.marked.get() + 1);
        Error::Reported
    }
}

#[derive(Clone, Copy)]
struct Reader<'a, 'p> {
    node: &'a Node,
    key: &'a str,
    progress: &'a Progress<'p>,
}

impl<'a, 'p> Reader<'a, 'p> {
    /// Reads this value as part of another. It is at fault only if nothing inside it was.
    fn read_part<T>(self, read: impl FnOnce(Self) -> Result<T, Error>) -> Result<T, Error> {
        let before = self.progress.marked.get();
        read(self).map_err(|error| {
            if self.progress.marked.get() > before {
                Error::Reported
            } else {
                self.progress.mark(self.node, self.key, error)
            }
        })
    }

    fn entries(self, table: &'a Table, only: Option<&'static [&'static str]>) -> Entries<'a, 'p> {
        let wanted = table
            .entries
            .iter()
            .filter(|(key, node)| !node.failed.get() && only.is_none_or(|keys| keys.contains(&key.as_str())));
        Entries {
            rest: wanted.map(|(key, node)| Reader { node, key, ..self }).collect::<Vec<_>>().into_iter(),
            current: None,
        }
    }

    /// Text stands for a number or a flag, because that is all that `${…}` can give.
    fn parsed<T: std::str::FromStr>(&self) -> Option<T> {
        Marked::plain(self.node.text()?).trim().to_lowercase().parse().ok()
    }
}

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
            (WANTS_MARKS, Some(text)) => visitor.visit_str(text),
            (WANTS_PATH, Some(text)) => {
                visitor.visit_str(&resolve_path(&self.node.place.file.dir, &Marked::plain(text)).to_string_lossy())
            }
            (WANTS_MARKS | WANTS_PATH, None) => self.deserialize_string(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.node.items().iter().filter(|node| !node.failed.get()).map(|node| Reader { node, ..self });
        visitor.visit_seq(Items { rest: items, parts: true })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            WANTS_BOTH => visitor.visit_seq(Items { rest: [self, self].into_iter(), parts: false }),
            _ => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let table = self.node.table().ok_or_else(|| Error::Wrong("expected a table".into()))?;
        if !table.known.borrow().contains(&keys) {
            table.known.borrow_mut().push(keys);
        }
        visitor.visit_map(self.entries(table, Some(keys)))
    }

    /// A table's `kind` chooses the variant, in any letter case.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Some(table) = self.node.table() else {
            let name = self
                .parsed::<String>()
                .ok_or_else(|| Error::Wrong(format!("expected one of: {}", variants.join(", "))))?;
            return visitor.visit_enum(name.into_deserializer());
        };
        table.known.borrow_mut().push(&["kind"]);
        table.opaque.set(true);
        let node = self
            .node
            .get("kind")
            .ok_or_else(|| Error::Wrong(format!("`kind` is missing; it is one of: {}", variants.join(", "))))?;
        if node.failed.get() {
            return Err(Error::Reported);
        }
        let name = Reader { node, ..self }.parsed::<String>().unwrap_or_default();
        if !variants.contains(&name.as_str()) {
            return Err(self.progress.mark(node, "kind", de::Error::unknown_variant(&name, variants)));
        }
        table.opaque.set(false);
        visitor.visit_enum(de::value::MapAccessDeserializer::new(Variant { name: Some(name), table: self }))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 char str bytes byte_buf unit unit_struct tuple map identifier ignored_any
    }
}

struct Items<I> {
    rest: I,
    /// False where the items are one table, read twice.
    parts: bool,
}

impl<'de, 'a, 'p: 'a, I: Iterator<Item = Reader<'a, 'p>>> de::SeqAccess<'de> for Items<I> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let read = |item: Reader<'a, 'p>| {
            if self.parts { item.read_part(|item| seed.deserialize(item)) } else { seed.deserialize(item) }
        };
        self.rest.next().map(read).transpose()
    }
}

struct Entries<'a, 'p> {
    rest: std::vec::IntoIter<Reader<'a, 'p>>,
    current: Option<Reader<'a, 'p>>,
}

impl<'de> de::MapAccess<'de> for Entries<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.current = self.rest.next();
        self.current.map(|entry| entry.read_part(|entry| seed.deserialize(entry.key.into_deserializer()))).transpose()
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
        self.name.take().map(|name| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.table)
    }
}
