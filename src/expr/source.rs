//! Escapes text for Jinja source, so that a value in a string literal can never become code.

use crate::model::setting::{Marked, Piece, VALUE_END, VALUE_START};

/// In a string literal, a backslash before one of these characters is an escape.
const ESCAPES: &str = "\\'\"nrtu";

/// Returns a Jinja string literal that stands for exactly this text. It is also a JSON string.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns what stands between the quotes of `literal`.
pub fn literal_content(text: &str) -> String {
    let quoted = literal(text);
    quoted[1..quoted.len() - 1].to_owned()
}

/// Prepares what the user wrote for the parser. Inside quotes, a `${…}` value and a backslash that
/// starts no escape (`'\d+'`) stay what they are; outside them, a value is part of the expression.
pub fn prepare(marked: &str) -> String {
    let mut preparer = Preparer::default();
    for piece in Marked::pieces(marked) {
        match piece {
            Piece::Written(text) => preparer.push_written(text),
            Piece::Supplied(value) => preparer.push_supplied(value),
        }
    }
    preparer.source
}

#[derive(Default)]
struct Preparer {
    source: String,
    /// The quote that opened a string literal which is not closed yet.
    open_quote: Option<char>,
}

impl Preparer {
    fn push_written(&mut self, text: &str) {
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            self.source.push(c);
            match self.open_quote {
                None if c == '\'' || c == '"' => self.open_quote = Some(c),
                Some(quote) if c == quote => self.open_quote = None,
                Some(_) if c == '\\' => {
                    // A backslash that starts no escape is doubled.
                    let escaped = chars.next_if(|&next| ESCAPES.contains(next));
                    self.source.push(escaped.unwrap_or('\\'));
                }
                _ => {}
            }
        }
    }

    fn push_supplied(&mut self, value: &str) {
        if self.open_quote.is_none() {
            self.source.push_str(value);
            return;
        }
        // The marks stay, so that messages can mask the value.
        self.source.push(VALUE_START);
        self.source.push_str(&literal_content(value).replace('\'', "\\u0027"));
        self.source.push(VALUE_END);
    }
}
