//! What the log shares with the rest of the process: the secrets that it hides, and the count of its lost lines.

use std::{
    borrow::Cow,
    sync::{LazyLock, atomic::AtomicU64},
};

use parking_lot::RwLock;

use super::Secrets;

/// How many lines were dropped because standard error did not take them.
pub static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

static SECRETS: LazyLock<RwLock<Secrets>> = LazyLock::new(RwLock::default);

/// Hides these secrets in the log from now on. Earlier ones stay hidden, because a run may outlast a reload.
pub fn hide(secrets: &Secrets) {
    SECRETS.write().add_all(secrets);
}

/// Hides the secrets of every configuration that this process has read.
pub fn without_secrets(text: &str) -> Cow<'_, str> {
    SECRETS.read().hide_known(text)
}
