//! Starting on the last configuration that loaded.
