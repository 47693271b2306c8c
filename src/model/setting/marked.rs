//! Text in which the parts that `${…}` supplied can be told from the parts that the user wrote.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};

use super::text_form::TextVisitor;
use crate::model::MASK;

/// The newtype name that asks the configuration loader for text with its `${…}` values marked.
pub const WANTS_MARKS: &str = "$marked";

/// Marks the start of a supplied value. Both marks are Unicode noncharacters, which ordinary text never contains.
pub const VALUE_START: char = '\u{fdd0}';
/// Marks the end of a supplied value.
pub const VALUE_END: char = '\u{fdd1}';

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
            Piece::Supplied(_) => MASK,
        });
        shown.collect()
    }
}

impl<'de> Deserialize<'de> for Marked {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(WANTS_MARKS, TextVisitor("text")).map(Marked)
    }
}
