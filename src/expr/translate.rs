//! Turns a template's source into one whose expressions are strict and whose values are escaped.

use std::sync::LazyLock;

use minijinja::machinery::{Token, tokenize};
use regex::Regex;

use super::{
    environment::{ENVIRONMENT, syntax},
    error::CompileError,
    place::{Escape, Place, Position},
    rewrite::Rewriter,
    source::{literal, prepare},
};
use crate::model::setting::{Marked, Piece, VALUE_END, VALUE_START};

/// The parser recurses once for each `elif`.
const MAX_STATEMENTS: usize = 500;

/// A translated template. Its "fixed text" is the text outside `{{ }}` and `{% %}`.
#[derive(Default)]
pub struct Translation {
    /// The source to compile.
    pub source: String,
    /// The fixed text so far, with an `x` in place of each value.
    pub fixed: String,
    /// The fixed text before the first value or statement. It is `None` if the template has neither.
    pub start: Option<String>,
}

enum Part<'a> {
    Text(&'a str),
    /// What stands between `{{` and `}}`.
    Value(&'a str),
    /// What stands between `{%` and `%}`.
    Statement(&'a str),
}

impl Translation {
    /// Translates a template whose output goes to the place `P`.
    pub fn of<P: Place>(marked: &str) -> Result<Translation, CompileError> {
        let hidden = HiddenValues::new(marked);
        let parts = split(&hidden.source)?;

        if parts.iter().filter(|part| matches!(part, Part::Statement(_))).count() > MAX_STATEMENTS {
            return Err(CompileError::OverLimit { limit: MAX_STATEMENTS, what: "statements" });
        }

        let mut marked_fixed = String::new();
        for part in &parts {
            if let Part::Text(text) = part {
                marked_fixed.push_str(&hidden.restore(text));
            }
        }
        let whole = Marked::plain(&marked_fixed);

        let mut translation = Translation::default();
        for part in &parts {
            match part {
                Part::Text(text) => translation.push_text::<P>(&hidden.restore(text), &whole),
                Part::Value(source) => translation.push_value::<P>(&hidden.restore(source), &whole)?,
                Part::Statement(source) => translation.push_statement(&hidden.restore(source))?,
            }
        }
        Ok(translation)
    }

    fn push_text<P: Place>(&mut self, marked: &str, whole: &str) {
        let text_start = self.fixed.len();
        for piece in Marked::pieces(marked) {
            match piece {
                Piece::Written(text) => self.fixed.push_str(text),
                Piece::Supplied(value) => {
                    if let Some(escaped) = escape_supplied::<P>(value, Position { before: &self.fixed, whole }) {
                        self.fixed.push_str(&escaped);
                    }
                }
            }
        }
        // The text becomes a string literal, so that braces in a supplied value are not read as a tag.
        let text = literal(&self.fixed[text_start..]);
        self.source.push_str(&format!("{{{{ {text} }}}}"));
    }

    fn push_value<P: Place>(&mut self, marked: &str, whole: &str) -> Result<(), CompileError> {
        self.end_fixed_start();
        let is_encoded_already = marked.trim_end().ends_with("urlencode");
        let escape = match P::escape(Position { before: &self.fixed, whole }) {
            Escape::Query | Escape::Segment if is_encoded_already => Escape::Text,
            escape => escape,
        };

        let expression = rewrite(&prepare(marked))?;
        self.source.push_str(&format!("{{{{ {expression} | {} }}}}", escape.filter_name()));
        // This stands for the value, so that the next value is not taken to start the output.
        self.fixed.push('x');
        Ok(())
    }

    fn push_statement(&mut self, marked: &str) -> Result<(), CompileError> {
        self.end_fixed_start();
        let statement = rewrite_statement(&prepare(marked.trim()))?;
        self.source.push_str(&format!("{{% {statement} %}}"));
        Ok(())
    }

    fn end_fixed_start(&mut self) {
        if self.start.is_none() {
            self.start = Some(self.fixed.clone());
        }
    }
}

/// A template with a numbered placeholder for each `${…}` value. The tokenizer must not see those values,
/// because it would take braces in them for tags.
struct HiddenValues<'a> {
    source: String,
    values: Vec<&'a str>,
}

impl<'a> HiddenValues<'a> {
    fn new(marked: &'a str) -> Self {
        let mut source = String::new();
        let mut values = Vec::new();
        for piece in Marked::pieces(marked) {
            match piece {
                Piece::Written(text) => source.push_str(text),
                Piece::Supplied(value) => {
                    source.push_str(&placeholder(values.len()));
                    values.push(value);
                }
            }
        }
        HiddenValues { source, values }
    }

    /// Puts the values, with their marks, back into a part of the source.
    fn restore(&self, part: &str) -> String {
        let mut marked = part.to_owned();
        for (index, value) in self.values.iter().enumerate() {
            marked = marked.replace(&placeholder(index), &format!("{VALUE_START}{value}{VALUE_END}"));
        }
        marked
    }
}

fn placeholder(index: usize) -> String {
    format!("__supplied{index}__")
}

fn rewrite(expression: &str) -> Result<String, CompileError> {
    Rewriter::default().rewrite(expression)
}

/// Rewrites the expressions in a statement. One that was not rewritten would be neither strict nor bounded.
fn rewrite_statement(source: &str) -> Result<String, CompileError> {
    static LOOP_IN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bin\b").expect("the pattern is valid"));

    let (keyword, rest) = source.split_at(source.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(source.len()));
    let as_written = || Marked::plain(source).into_owned();
    match keyword {
        "if" | "elif" => Ok(format!("{keyword} _soft({})", rewrite(rest)?)),
        "for" => match LOOP_IN.find(rest) {
            Some(word) => Ok(format!("for {} in {}", &rest[..word.start()], rewrite_loop_items(&rest[word.end()..])?)),
            None => Ok(as_written()),
        },
        "set" => match rest.find(['=', '|']).map(|at| (&rest[..at], &rest[at..=at], &rest[at + 1..])) {
            Some((field, "=", value)) if field.contains('.') => {
                Ok(format!("set {field} = _stored({})", rewrite(value)?))
            }
            Some((name, "=", value)) => Ok(format!("set {name} = {}", rewrite(value)?)),
            Some((_, _, filters)) => check_block_filters(filters).map(|()| as_written()),
            None => Ok(as_written()),
        },
        "with" => Ok(format!("with {}", Rewriter::default().rewrite_assignments(rest)?)),
        "filter" => check_block_filters(rest).map(|()| as_written()),
        "autoescape" => Ok(format!("autoescape {}", rewrite(rest)?)),
        _ if keyword == "else" || keyword.starts_with("end") => Ok(as_written()),
        _ => Err(CompileError::UnknownStatement(keyword.to_owned())),
    }
}

/// Checks the filters of `{% filter … %}` or `{% set x | … %}`, whose syntax has no room for the rewritten form.
fn check_block_filters(filters: &str) -> Result<(), CompileError> {
    let mut rewriter = Rewriter::default();
    rewriter.rewrite(&format!("'' | {filters}"))?;
    if rewriter.builds_values || !rewriter.variables.is_empty() { Err(CompileError::BlockFilter) } else { Ok(()) }
}

/// Rewrites `list` or `list if test`.
fn rewrite_loop_items(items: &str) -> Result<String, CompileError> {
    // An `if` inside brackets or quotes is not the loop's filter. What precedes such an `if` does not parse.
    if let Some((list, test)) = items.rsplit_once(" if ")
        && let Ok(list) = rewrite(list)
    {
        return Ok(format!("{list} if _soft({})", rewrite(test)?));
    }
    rewrite(items)
}

/// Escapes the `${…}` values in text that has no tags.
pub fn escape_constant<P: Place>(marked: &str) -> Option<String> {
    let whole = Marked::plain(marked);
    let mut output = String::new();
    for piece in Marked::pieces(marked) {
        match piece {
            Piece::Written(text) => output.push_str(text),
            Piece::Supplied(value) => {
                let escaped = escape_supplied::<P>(value, Position { before: &output, whole: &whole })?;
                output.push_str(&escaped);
            }
        }
    }
    Some(output)
}

fn escape_supplied<P: Place>(value: &str, position: Position<'_>) -> Option<String> {
    let filter = P::escape_supplied(position).filter_name();
    let escaped = ENVIRONMENT.empty_state().apply_filter(filter, &[value.into()]).ok()?;
    Some(escaped.to_string())
}

/// Splits a template into its fixed text, values and statements.
fn split(source: &str) -> Result<Vec<Part<'_>>, CompileError> {
    let mut parts = Vec::new();
    let mut content_start = None;
    for token in tokenize(source, false, syntax()) {
        let (token, span) = token?;
        match token {
            Token::TemplateData(text) => parts.push(Part::Text(text)),
            Token::VariableStart | Token::BlockStart => content_start = Some(span.end_offset as usize),
            Token::VariableEnd | Token::BlockEnd => {
                let start = content_start.take();
                let content = start.and_then(|start| source.get(start..span.start_offset as usize)).unwrap_or("");
                let is_value = matches!(token, Token::VariableEnd);
                parts.push(if is_value { Part::Value(content) } else { Part::Statement(content) });
            }
            _ => {}
        }
    }
    if content_start.is_some() {
        return Err(CompileError::UnclosedTag);
    }
    Ok(parts)
}
