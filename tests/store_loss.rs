//! A store that is deleted, replaced, locked or restored from a backup.
