//! The sequences from which ids are drawn.

use strum::{EnumCount, IntoStaticStr, VariantArray};

/// A sequence of ids. Each has a row in the `counters` table.
#[derive(Debug, Clone, Copy, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Counter {
    Incident,
    Alert,
    Silence,
}

impl Counter {
    /// Returns the name of the counter's row.
    pub(super) fn name(self) -> &'static str {
        self.into()
    }
}

/// One value for each counter, indexed by `counter as usize`.
pub(super) type PerCounter<T> = [T; Counter::COUNT];
