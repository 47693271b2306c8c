//! Sources and the store behind a real PgBouncer.
