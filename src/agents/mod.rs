//! What AI agents said and did: their transcripts, the promises in them, and the completion check.

pub mod claims;
pub mod promises;
pub mod prose;
pub mod review;
pub mod transcripts;
