//! Standard output and standard error that nobody reads.
