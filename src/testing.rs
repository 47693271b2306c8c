//! Helpers for unit tests.

use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

use crate::{
    model::{Time, Zone},
    time::TimeReader,
};

/// A time, in UTC unless it names a zone.
pub fn at(text: &str) -> Time {
    TimeReader::in_zone(Zone::UTC).read_text(text).unwrap().unwrap().time
}

/// Checks a property on the same seeded cases every time.
pub fn check<S: Strategy>(cases: S, property: impl Fn(S::Value)) {
    let config = Config { cases: 300, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&cases, |case| {
        property(case);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

/// Reads settings from TOML as the loader does.
pub fn settings<T: serde::de::DeserializeOwned>(toml: &str) -> T {
    crate::config::settings_from_text(toml).unwrap_or_else(|problems| panic!("{problems}"))
}

/// A template value from JSON text.
pub fn value(json: &str) -> minijinja::Value {
    crate::expr::parse_json(json).unwrap()
}

pub fn zone(name: &str) -> Zone {
    name.parse().unwrap()
}
