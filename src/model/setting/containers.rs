//! Settings that hold other settings: a list, and a table that is read as two structs.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};

/// The tuple name that asks the configuration loader to give the same table twice.
pub const WANTS_BOTH: &str = "$both";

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
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct BothVisitor<A, B>(PhantomData<(A, B)>);

        impl<'de, A: Deserialize<'de>, B: Deserialize<'de>> Visitor<'de> for BothVisitor<A, B> {
            type Value = Both<A, B>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table")
            }

            fn visit_seq<S: SeqAccess<'de>>(self, mut table: S) -> Result<Both<A, B>, S::Error> {
                // The second is read even if the first is wrong, or its keys would count as unknown.
                let first = table.next_element();
                let second = table.next_element();
                match (first?, second?) {
                    (Some(first), Some(second)) => Ok(Both { first, second }),
                    _ => Err(de::Error::invalid_length(0, &self)),
                }
            }
        }

        deserializer.deserialize_tuple_struct(WANTS_BOTH, 2, BothVisitor(PhantomData))
    }
}
