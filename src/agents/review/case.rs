//! The input of the completion check.

use std::path::Path;

use super::folder::Listing;
use crate::{
    agents::{
        claims::{History, Lexicon},
        transcripts::Turn,
    },
    model::Language,
};

/// A turn, and what is known of where it ran.
pub struct Case<'a> {
    pub turn: &'a Turn,
    /// What the turns before it achieved.
    pub history: &'a History,
    pub lexicon: &'a Lexicon,
    /// The working folder, or `None` if its files cannot be seen from here.
    pub folder: Option<&'a Path>,
    /// The folder before the turn.
    pub before: Option<&'a Listing>,
    /// The runtime's transcript file, which is none of the turn's work.
    pub transcript: Option<&'a Path>,
    pub language: Language,
}
