//! Parses JSON straight into template values, compactly and within limits.

use std::{borrow::Cow, collections::HashSet, fmt};

use minijinja::Value;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{
    long_numbers::quote_long_numbers,
    record::{Columns, Record},
};

/// A source may have this many items, and so a list in a document may too.
pub const MAX_ITEMS: usize = 1_000_000;
/// The memory budget of any one reader. It is needed because `[[0],[0],…` takes 25 times its size once parsed.
const MAX_BUDGET: usize = 1 << 30;
/// The smallest budget, which leaves room for any million small rows.
const MIN_BUDGET: usize = 256 << 20;
/// Estimates of what parsed values take in memory.
const BYTES_PER_VALUE: usize = 24;
const BYTES_PER_COLLECTION: usize = 80;
/// An object with more keys becomes a hash map, because a `Record` searches its columns one by one.
const MAX_RECORD_COLUMNS: usize = 64;
const MAX_SHAPES: usize = 16;

pub fn parse_json(text: &str) -> Result<Value, String> {
    JsonReader::for_text_of(text.len()).read(text).map_err(|error| error.to_string())
}

/// Reads one document or many lines, sharing key lists among objects of one shape.
pub struct JsonReader {
    /// The key lists of recent objects, the newest last.
    shapes: Vec<Columns>,
    /// The bytes of memory that parsed values may still take.
    budget: usize,
    /// Whether the text that is being read has a number that became a float, and so may have been rounded.
    has_float: bool,
}

impl JsonReader {
    /// Makes a reader whose memory budget suits this many bytes of JSON.
    pub fn for_text_of(bytes: usize) -> Self {
        // Real rows take about twice their text.
        let budget = bytes.saturating_mul(3).clamp(MIN_BUDGET, MAX_BUDGET);
        JsonReader { shapes: Vec::new(), budget, has_float: false }
    }

    /// Parses one document. A number with more digits than a float keeps becomes text.
    pub fn read(&mut self, text: &str) -> serde_json::Result<Value> {
        let budget = self.budget;
        self.has_float = false;
        let value = self.parse(text)?;

        // The parser does not show how a number was written, so the text is searched and parsed again.
        if self.has_float
            && let Some(exact) = quote_long_numbers(text)
        {
            drop(value);
            self.budget = budget;
            return self.parse(&exact);
        }
        Ok(value)
    }

    fn parse(&mut self, text: &str) -> serde_json::Result<Value> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let value = self.deserialize(&mut parser)?;
        parser.end()?;
        Ok(value)
    }

    /// Whether the memory budget is used up.
    pub fn is_exhausted(&self) -> bool {
        self.budget == 0
    }

    /// Takes bytes from the memory budget, and fails once it is used up.
    fn spend<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.budget = self.budget.saturating_sub(bytes);
        if self.is_exhausted() {
            return Err(E::custom("the document holds too many values to keep in memory"));
        }
        Ok(())
    }

    /// Accounts for one more entry of a list or an object, which now has `length` entries.
    fn spend_on_entry<E: de::Error>(&mut self, length: usize) -> Result<(), E> {
        let within_budget = self.spend(BYTES_PER_VALUE);
        if length > MAX_ITEMS {
            return Err(E::custom("a list is longer than the limit of 1,000,000 items"));
        }
        within_budget
    }

    /// Makes the value of an object. Where it can, it shares the key list of a recent object.
    fn make_object<E: de::Error>(&mut self, keys: &[Cow<'_, str>], values: Vec<Value>) -> Result<Value, E> {
        let names = || keys.iter().map(|key| &**key);
        for shape in self.shapes.iter().rev() {
            if shape.iter().map(|name| &**name).eq(names()) {
                return Ok(Record::row(shape, values));
            }
        }

        self.spend(keys.len() * BYTES_PER_COLLECTION)?;
        let has_repeated_key = names().collect::<HashSet<_>>().len() < keys.len();
        if keys.len() > MAX_RECORD_COLUMNS || has_repeated_key {
            return Ok(Value::from_pairs(names().zip(values)));
        }

        let shape = Record::columns(names());
        if self.shapes.len() == MAX_SHAPES {
            self.shapes.remove(0);
        }
        self.shapes.push(shape.clone());
        Ok(Record::row(&shape, values))
    }
}

impl<'de> DeserializeSeed<'de> for &mut JsonReader {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// An object's key, borrowed from the text unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for &mut JsonReader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::from(()))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or_else(|_| number.into(), Value::from))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        self.has_float = true;
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.spend(BYTES_PER_COLLECTION)?;
        let mut values = Vec::new();
        while let Some(value) = list.next_element_seed(&mut *self)? {
            values.push(value);
            self.spend_on_entry(values.len())?;
        }
        values.shrink_to_fit();
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        self.spend(BYTES_PER_COLLECTION)?;
        let mut keys = Vec::new();
        let mut values = Vec::new();
        while let Some(Key(key)) = object.next_key()? {
            keys.push(key);
            values.push(object.next_value_seed(&mut *self)?);
            self.spend_on_entry(values.len())?;
        }
        self.make_object(&keys, values)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value as Json;

    use super::*;
    use crate::testing::check;

    #[test]
    fn keeps_every_document_as_it_is() {
        let leaf = prop_oneof![
            Just(Json::Null),
            any::<bool>().prop_map(Json::from),
            any::<i64>().prop_map(Json::from),
            any::<u64>().prop_map(Json::from),
            "\\PC{0,30}".prop_map(Json::from),
        ];
        let document = leaf.prop_recursive(4, 40, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Json::from),
                prop::collection::btree_map("[aAb\"汉]{1,2}", inner, 0..5).prop_map(Json::from_iter),
            ]
        });
        check(document, |document| {
            let read = parse_json(&document.to_string()).unwrap();
            assert_eq!(serde_json::to_value(read).unwrap(), document);
        });
    }

    #[test]
    fn refuses_what_is_too_deep_or_too_long() {
        assert!(parse_json(&"[".repeat(100_000)).unwrap_err().contains("recursion limit"));
        assert!(parse_json(&format!("[{}0]", "0,".repeat(MAX_ITEMS))).unwrap_err().contains("1,000,000"));
    }
}
