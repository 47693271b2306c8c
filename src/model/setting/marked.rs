//! Text in which the parts that `${…}` supplied can be told from the parts that the user wrote.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};

use super::text_form::TextVisitor;
use crate::model::MASK;

/// The newtype name that asks the configuration loader for text with its `${…}` values marked.
pub const WANTS_MARKS: &str = "$marked";
/// The newtype name that asks for a value of any type, with its `${…}` values marked if it is text.
pub const WANTS_ANY_WITH_MARKS: &str = "$any_marked";

/// Marks the start of a supplied value. Both marks are Unicode noncharacters, which ordinary text never contains.
pub const VALUE_START: char = '\u{fdd0}';
/// Marks the end of a supplied value.
pub const VALUE_END: char = '\u{fdd1}';

/// Text that remembers which parts `${…}` supplied: those are never code, and may be secret.
#[derive(Clone)]
pub struct Marked(pub String);

/// One part of a marked text.
pub enum Piece<'a> {
    /// The user wrote this in the file.
    Written(&'a str),
    /// A `${…}` supplied this.
    Supplied(&'a str),
}

impl<'a> Piece<'a> {
    pub fn written(self) -> Option<&'a str> {
        match self {
            Piece::Written(text) => Some(text),
            Piece::Supplied(_) => None,
        }
    }

    pub fn supplied(self) -> Option<&'a str> {
        match self {
            Piece::Supplied(value) => Some(value),
            Piece::Written(_) => None,
        }
    }
}

impl Marked {
    /// Splits text at its marks. Written and supplied pieces alternate, starting with a written one.
    pub fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
        let parts = text.split([VALUE_START, VALUE_END]).enumerate();
        parts.map(|(index, part)| if index % 2 == 0 { Piece::Written(part) } else { Piece::Supplied(part) })
    }

    /// Returns the text without its marks.
    pub fn plain(text: &str) -> Cow<'_, str> {
        if text.contains(VALUE_START) { text.replace([VALUE_START, VALUE_END], "").into() } else { text.into() }
    }

    /// Returns the text with every supplied part hidden.
    pub fn masked(text: &str) -> String {
        let shown = Marked::pieces(text).map(|piece| match piece {
            Piece::Written(text) => text,
            Piece::Supplied(_) => MASK,
        });
        shown.collect()
    }
}

impl<'de> Deserialize<'de> for Marked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(WANTS_MARKS, TextVisitor { expected: "text" }).map(Marked)
    }
}
