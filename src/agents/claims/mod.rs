//! Matches what an answer claims against what its turn did, in three steps: `answer` reads the claims, `calls` sorts
//! the calls by their kind and outcome, and `matching` compares the two. The words are in `config/claims.toml`.

mod admissions;
mod answer;
mod calls;
mod clauses;
mod history;
mod kind;
mod lexicon;
mod matching;
mod output;
mod request;
mod rule;
mod shell;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod wording_tests;
mod words;

pub use answer::{Answer, Claim};
pub use clauses::{is_hedged, is_of_another_turn, is_supposed, statements};
pub use history::{History, Remedy};
pub use kind::{Kind, Kinds};
pub use lexicon::{AddedWords, Lexicon};
pub use matching::{Evidence, Mismatch, mismatches};
pub use output::error_in;
pub use rule::Rule;

/// Declares a static regular expression, which is compiled on first use.
macro_rules! pattern {
    ($name:ident = $($part:literal)+) => {
        static $name: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(&concat!($($part),+).replace(r"\b", r"(?-u:\b)")).expect("a test compiles it")
        });
    };
}
pub(super) use pattern;
