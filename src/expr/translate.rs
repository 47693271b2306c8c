use minijinja::machinery::{Token, tokenize};

use super::{
    ENVIRONMENT, explain,
    place::Place,
    rewrite::{Rewriter, literal, prepare},
};
use crate::model::setting::{Marked, Piece, VALUE_END, VALUE_START};

/// A template's source, turned into one whose expressions are strict and whose values are escaped.
#[derive(Default)]
pub struct Translation {
    pub source: String,
    /// All the text outside `{{ }}` and `{% %}` so far.
    pub fixed: String,
    /// The fixed text before the first value or statement, if there is one.
    pub start: Option<String>,
}

enum Part<'a> {
    Text(&'a str),
    Value(&'a str),
    Statement(&'a str),
}

impl Translation {
    pub fn of<P: Place>(marked: &str) -> Result<Translation, String> {
        // The tokenizer must not see supplied values: they stand aside, as numbers.
        let mut supplied = Vec::new();
        let mut hollow = String::new();
        for piece in Marked::pieces(marked) {
            match piece {
                Piece::Written(text) => hollow.push_str(text),
                Piece::Supplied(value) => {
                    hollow.push_str(&format!("__supplied{}__", supplied.len()));
                    supplied.push(value);
                }
            }
        }
        let refill = |text: &str| {
            let numbered = supplied.iter().enumerate();
            numbered.fold(text.to_owned(), |text, (n, value)| {
                text.replace(&format!("__supplied{n}__"), &format!("{VALUE_START}{value}{VALUE_END}"))
            })
        };
        let parts = split(&hollow)?;
        let texts = parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(refill(text)) } else { None });
        let all = Marked::plain(&texts.collect::<String>()).into_owned();
        let mut translation = Translation::default();
        for part in &parts {
            match part {
                Part::Text(text) => translation.text::<P>(&refill(text), &all),
                Part::Value(source) => translation.value::<P>(&refill(source), &all)?,
                Part::Statement(source) => translation.statement(&refill(source))?,
            }
        }
        Ok(translation)
    }

    pub fn escape_constant<P: Place>(marked: &str) -> Option<String> {
        let all = Marked::plain(marked);
        let mut fixed = String::new();
        for piece in Marked::pieces(marked) {
            match piece {
                Piece::Written(text) => fixed.push_str(text),
                Piece::Supplied(value) => fixed.push_str(&escape_supplied::<P>(value, &fixed, &all)?),
            }
        }
        Some(fixed)
    }

    fn text<P: Place>(&mut self, marked: &str, all: &str) {
        let before = self.fixed.len();
        for piece in Marked::pieces(marked) {
            let text = match piece {
                Piece::Written(text) => text.to_owned(),
                Piece::Supplied(value) => escape_supplied::<P>(value, &self.fixed, all).unwrap_or_default(),
            };
            self.fixed.push_str(&text);
        }
        self.source.push_str(&format!("{{{{ {} }}}}", literal(&self.fixed[before..])));
    }

    fn value<P: Place>(&mut self, marked: &str, all: &str) -> Result<(), String> {
        let leading = self.fixed.is_empty();
        self.start.get_or_insert_with(|| self.fixed.clone());
        let encoded_already = marked.trim_end().ends_with("urlencode");
        let escape = match P::escape(&self.fixed, all, leading) {
            "_as_query" | "_as_segment" if encoded_already => "_as_text",
            escape => escape,
        };
        let rewritten = Rewriter::default().rewrite(&prepare(marked))?;
        self.source.push_str(&format!("{{{{ {rewritten} | {escape} }}}}"));
        // Stands for the value, so that the next one is not taken to lead.
        self.fixed.push('x');
        Ok(())
    }

    fn statement(&mut self, marked: &str) -> Result<(), String> {
        self.start.get_or_insert_with(|| self.fixed.clone());
        let source = prepare(marked.trim());
        let rewrite = |expression: &str| Rewriter::default().rewrite(expression);
        let (keyword, rest) = source.split_once(char::is_whitespace).unwrap_or((&source, ""));
        let statement = match (keyword, rest.split_once('='), rest.split_once(" in ")) {
            ("if" | "elif", ..) => format!("{keyword} _soft({})", rewrite(rest)?),
            ("set", Some((name, value)), _) => format!("set {name} = {}", rewrite(value)?),
            ("for", _, Some((names, list))) => match list.rsplit_once(" if ").filter(|(list, _)| rewrite(list).is_ok())
            {
                Some((list, test)) => format!("for {names} in {} if _soft({})", rewrite(list)?, rewrite(test)?),
                None => format!("for {names} in {}", rewrite(list)?),
            },
            _ => Marked::plain(&source).into_owned(),
        };
        self.source.push_str(&format!("{{% {statement} %}}"));
        Ok(())
    }
}

fn escape_supplied<P: Place>(value: &str, before: &str, all: &str) -> Option<String> {
    let escaped = ENVIRONMENT.empty_state().apply_filter(P::escape_supplied(before, all), &[value.into()]);
    escaped.ok().map(|text| text.to_string())
}

fn split(source: &str) -> Result<Vec<Part<'_>>, String> {
    let mut parts = Vec::new();
    let mut opened = None;
    for token in tokenize(source, false, super::syntax()) {
        let (token, span) = token.map_err(|error| explain(&error))?;
        let mut inner =
            || opened.take().and_then(|from| source.get(from..span.start_offset as usize)).unwrap_or_default();
        match token {
            Token::TemplateData(text) => parts.push(Part::Text(text)),
            Token::VariableEnd => parts.push(Part::Value(inner())),
            Token::BlockEnd => parts.push(Part::Statement(inner())),
            Token::VariableStart | Token::BlockStart => opened = Some(span.end_offset as usize),
            _ => {}
        }
    }
    if opened.is_some() { Err("a `{{` or `{%` is not closed".into()) } else { Ok(parts) }
}
