//! JSON straight into template values, compactly and within limits.

use std::{borrow::Cow, collections::HashSet, fmt, sync::Arc};

use minijinja::Value;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Columns, Record};

/// The most items of a source, and so the longest list in a document.
pub const MAX_ITEMS: usize = 1_000_000;
/// Bounds memory: `[[0],[0],…` takes 25 times its size once parsed.
const MAX_BYTES_PARSED: usize = 1 << 30;
const BYTES_A_VALUE: usize = 24;
const BYTES_A_COLLECTION: usize = 80;
/// An object with more keys is looked up by hash.
const WIDEST_RECORD: usize = 64;
const SHAPES_REMEMBERED: usize = 16;

pub fn parse_json(text: &str) -> Result<Value, String> {
    JsonReader::for_text_of(text.len()).read(text).map_err(|error| error.to_string())
}

/// Reads one document or many lines, sharing key lists among objects of one shape.
pub struct JsonReader {
    shapes: Vec<Columns>,
    room: usize,
}

impl JsonReader {
    pub fn for_text_of(bytes: usize) -> Self {
        // Real rows take about twice their text; the floor leaves room for any million small ones.
        JsonReader { shapes: Vec::new(), room: bytes.saturating_mul(3).clamp(256 << 20, MAX_BYTES_PARSED) }
    }

    pub fn read(&mut self, text: &str) -> serde_json::Result<Value> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let value = self.deserialize(&mut parser)?;
        parser.end().map(|()| value)
    }

    pub fn is_exhausted(&self) -> bool {
        self.room == 0
    }

    fn spend<E: de::Error>(&mut self, bytes: usize, count: usize) -> Result<(), E> {
        self.room = self.room.saturating_sub(bytes);
        if count > MAX_ITEMS {
            return Err(E::custom("a list is longer than the limit of 1,000,000 items"));
        }
        if self.is_exhausted() {
            return Err(E::custom("the document holds too many values to keep in memory"));
        }
        Ok(())
    }

    fn record<E: de::Error>(&mut self, keys: &[Cow<'_, str>], values: Vec<Value>) -> Result<Value, E> {
        let same = |shape: &Columns| shape.iter().map(|name| &**name).eq(keys.iter().map(|key| &**key));
        if let Some(shape) = self.shapes.iter().rev().find(|shape| same(shape)) {
            return Ok(Record::row(shape, values));
        }
        self.spend(keys.len() * BYTES_A_COLLECTION, 0)?;
        let repeats = keys.iter().collect::<HashSet<_>>().len() < keys.len();
        if keys.len() > WIDEST_RECORD || repeats {
            return Ok(Value::from_pairs(keys.iter().map(|key| &**key).zip(values)));
        }
        let shape: Columns = keys.iter().map(|key| Arc::from(&**key)).collect();
        if self.shapes.len() == SHAPES_REMEMBERED {
            self.shapes.remove(0);
        }
        self.shapes.push(shape.clone());
        Ok(Record::row(&shape, values))
    }
}

impl<'de> DeserializeSeed<'de> for &mut JsonReader {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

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
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        self.spend(BYTES_A_COLLECTION, 0)?;
        let mut values = Vec::new();
        while let Some(value) = list.next_element_seed(&mut *self)? {
            values.push(value);
            self.spend(BYTES_A_VALUE, values.len())?;
        }
        values.shrink_to_fit();
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        self.spend(BYTES_A_COLLECTION, 0)?;
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        while let Some(Key(key)) = object.next_key()? {
            keys.push(key);
            values.push(object.next_value_seed(&mut *self)?);
            self.spend(BYTES_A_VALUE, values.len())?;
        }
        self.record(&keys, values)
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
