//! Splits a shell command into its steps and words, as far as naming and wrapping it need.

use std::ops::Range;

const OPENING_WORDS: [&str; 6] = ["{", "if", "for", "while", "until", "case"];
const CLOSING_WORDS: [&str; 4] = ["}", "fi", "done", "esac"];
/// The words after which a command starts.
pub const KEYWORDS: [&str; 10] = ["{", "(", "if", "then", "elif", "else", "while", "until", "do", "!"];
/// Longer operators come before those that they start with.
const OPERATORS: [&str; 7] = ["&&", "||", ";", "|", "&", "(", ")"];

/// A word with its quotes, or an operator.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_operator(&self) -> bool {
        OPERATORS.contains(&self.text)
    }

    pub fn unquoted(&self) -> &'a str {
        self.text.trim_matches(['"', '\''])
    }

    /// Returns the last part of the word as a path.
    pub fn file_name(&self) -> &'a str {
        self.unquoted().rsplit('/').find(|part| !part.is_empty()).unwrap_or("")
    }
}

/// A pipeline or a compound command. It has at least one token.
pub struct Step<'a> {
    pub tokens: Vec<Token<'a>>,
    /// The operator that follows it, or nothing at the end of the command.
    pub then: &'a str,
}

impl Step<'_> {
    pub fn range(&self) -> Range<usize> {
        self.tokens[0].start..self.tokens[self.tokens.len() - 1].end()
    }
}

/// Splits a command at each `&&`, `||`, `;` and `&` that is not inside quotes or a compound command.
pub fn steps(command: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    let mut current: Vec<Token<'_>> = Vec::new();
    let mut depth = 0;
    for token in tokens(command) {
        let starts_command = current.last().is_none_or(|last| last.is_operator() || KEYWORDS.contains(&last.text));
        if token.text == "(" || (starts_command && OPENING_WORDS.contains(&token.text)) {
            depth += 1;
        } else if token.text == ")" || (starts_command && CLOSING_WORDS.contains(&token.text)) {
            depth -= 1;
        }

        if depth != 0 || !["&&", "||", ";", "&"].contains(&token.text) {
            current.push(token);
        } else if !current.is_empty() {
            steps.push(Step { tokens: std::mem::take(&mut current), then: token.text });
        }
    }
    if !current.is_empty() {
        steps.push(Step { tokens: current, then: "" });
    }
    steps
}

/// Returns the words and operators of a command, up to a comment.
pub fn tokens(command: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut rest = command.trim_start_matches([' ', '\t']);
    while !rest.is_empty() && !rest.starts_with('#') {
        let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator) && !rest.starts_with("&>"));
        let length = operator.map_or_else(|| word_length(rest), |operator| operator.len());
        tokens.push(Token { text: &rest[..length], start: command.len() - rest.len() });
        rest = rest[length..].trim_start_matches([' ', '\t']);
    }
    tokens
}

/// Returns the length of the first word, with its quoted parts, substitutions and `>&`.
fn word_length(text: &str) -> usize {
    // The characters that will end the quotes and substitutions that are open.
    let mut closers = Vec::new();
    let mut previous = ' ';
    let mut chars = text.char_indices();
    while let Some((offset, c)) = chars.next() {
        let closer = closers.last().copied();
        match c {
            _ if closer == Some(c) => drop(closers.pop()),
            _ if closer == Some('\'') => {}
            '\\' => drop(chars.next()),
            '(' if "$<>".contains(previous) || closer == Some(')') => closers.push(')'),
            '{' if previous == '$' => closers.push('}'),
            '[' if previous == '$' => closers.push(']'),
            '"' | '`' => closers.push(c),
            _ if closer == Some('"') => {}
            '\'' => closers.push(c),
            _ if closer.is_some() || offset == 0 => {}
            '&' if "<>".contains(previous) => {}
            ' ' | '\t' | ';' | '&' | '|' | '(' | ')' => return offset,
            _ => {}
        }
        previous = c;
    }
    text.len()
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "'\\''"))
}
