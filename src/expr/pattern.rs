//! A cache of the regular expressions that conditions use, so that none is compiled again for each row.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use regex::Regex;

/// Patterns can come from data, so the cache is emptied when it holds this many.
const MAX_CACHED: usize = 256;

#[derive(Debug, Clone, thiserror::Error)]
#[error("`{pattern}` is not a regular expression: {cause}")]
pub struct PatternError {
    pattern: String,
    cause: String,
}

impl PatternError {
    fn new(pattern: &str, error: &regex::Error) -> Self {
        // The library's message draws the pattern over several lines, and ends with "error: " and the cause.
        let message = error.to_string();
        let cause = message.rsplit("error: ").next().unwrap_or(&message);
        PatternError { pattern: pattern.to_owned(), cause: cause.to_owned() }
    }
}

static CACHE: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);

pub fn cached(pattern: &str) -> Option<Arc<Regex>> {
    CACHE.lock().get(pattern).cloned()
}

/// Returns the compiled pattern, from the cache if it is there.
pub fn compile(pattern: &str) -> Result<Arc<Regex>, PatternError> {
    if let Some(regex) = cached(pattern) {
        return Ok(regex);
    }

    let regex = Regex::new(pattern).map_err(|error| PatternError::new(pattern, &error))?;
    let regex = Arc::new(regex);
    let mut cache = CACHE.lock();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(pattern.to_owned(), regex.clone());
    Ok(regex)
}
