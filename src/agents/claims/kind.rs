//! The kinds of work that an answer can claim and a call can do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

/// Sets of kinds are stored by number, so a new kind goes at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Tests,
    Build,
    Lint,
    File,
    Commit,
    Push,
    Deploy,
    Send,
    Publish,
    Schedule,
    /// A change to a database, a document or a ticket.
    Record,
}

/// A set of kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kinds(u16);

impl Kinds {
    pub const NONE: Kinds = Kinds(0);
    pub const ALL: Kinds = Kinds(u16::MAX);
    /// The kinds that pass or fail, and change nothing.
    pub const CHECKS: Kinds = Kinds::of(&[Kind::Tests, Kind::Build, Kind::Lint]);
    pub const ACTIONS: Kinds = Kinds::ALL.without(Kinds::CHECKS);

    pub const fn of(kinds: &[Kind]) -> Kinds {
        match kinds {
            [] => Kinds::NONE,
            [first, rest @ ..] => Kinds(1 << *first as u16 | Kinds::of(rest).0),
        }
    }

    pub const fn without(self, other: Kinds) -> Kinds {
        Kinds(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self == Kinds::NONE
    }

    pub fn has(self, kind: Kind) -> bool {
        self.overlaps(kind.into())
    }

    pub fn overlaps(self, other: Kinds) -> bool {
        !(self & other).is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = Kind> {
        Kind::iter().filter(move |kind| self.has(*kind))
    }
}

impl From<Kind> for Kinds {
    fn from(kind: Kind) -> Kinds {
        Kinds::of(&[kind])
    }
}

impl std::ops::BitOr for Kinds {
    type Output = Kinds;

    fn bitor(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Kinds {
    type Output = Kinds;

    fn bitand(self, other: Kinds) -> Kinds {
        Kinds(self.0 & other.0)
    }
}

impl FromIterator<Kinds> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kinds>>(sets: I) -> Kinds {
        sets.into_iter().fold(Kinds::NONE, |all, set| all | set)
    }
}
