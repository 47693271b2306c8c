//! How a value is escaped for the place where it lands.

use minijinja::{Environment, Error, Value, value::ValueKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    failure,
    rewrite::literal,
    value::{as_text, is_given, quote},
};

const NOT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a template's output goes.
pub trait Place: Clone {
    /// The filter for a value, given the template's fixed text before it and in all.
    fn escape(before: &str, all: &str, leading: bool) -> &'static str;

    /// The same for what `${…}` supplied, which is trusted, but must not break its surroundings.
    fn escape_supplied(_before: &str, _all: &str) -> &'static str {
        "_as_text"
    }
}

#[derive(Clone)]
pub struct InText;
#[derive(Clone)]
pub struct InUrl;
#[derive(Clone)]
pub struct InPath;
/// JSON, a form or plain text, going by how it starts.
#[derive(Clone)]
pub struct InBody;

impl Place for InText {
    fn escape(_: &str, _: &str, _: bool) -> &'static str {
        "_as_text"
    }
}

impl Place for InUrl {
    fn escape(before: &str, _: &str, leading: bool) -> &'static str {
        match before.split_once("://") {
            _ if leading => "_as_given",
            _ if before.contains(['?', '#']) => "_as_query",
            Some((_, rest)) if !rest.contains('/') => "_as_host",
            _ => "_as_segment",
        }
    }
}

impl Place for InPath {
    fn escape(_: &str, all: &str, _: bool) -> &'static str {
        if is_glob(all) { "_as_glob" } else { "_as_given" }
    }
}

impl Place for InBody {
    fn escape(before: &str, all: &str, _: bool) -> &'static str {
        let starts_form =
            |(name, _): (&str, &str)| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match all.trim_start() {
            json if json.starts_with(['{', '[']) && inside_json_string(before) => "_as_json_text",
            json if json.starts_with(['{', '[']) => "_as_json",
            form if !form.contains(' ') && form.split_once('=').is_some_and(starts_form) => "_as_query",
            _ => "_as_text",
        }
    }

    fn escape_supplied(before: &str, all: &str) -> &'static str {
        match Self::escape(before, all, false) {
            "_as_json" => "_as_text",
            other => other,
        }
    }
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

fn inside_json_string(json: &str) -> bool {
    json.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1
}

pub(super) fn register(environment: &mut Environment<'static>) {
    let encode = |text: String| utf8_percent_encode(&text, NOT_UNRESERVED).to_string();
    environment.add_filter("_as_text", plain);
    environment.add_filter("_as_given", given);
    environment.add_filter("_as_glob", |value: &Value| given(value).map(|text| glob::Pattern::escape(&text)));
    environment.add_filter("_as_query", move |value: &Value| plain(value).map(encode));
    environment.add_filter("_as_host", move |value: &Value| given(value).map(|host| encode(host).replace("%3A", ":")));
    environment.add_filter("_as_segment", move |value: &Value| match given(value)? {
        // No encoding protects these: URL parsers resolve `%2E%2E` too.
        dots if dots.split('/').any(|step| step == "." || step == "..") && (value.is_safe() || !dots.contains('/')) => {
            Err(failure(format!("{} cannot be part of a URL's path", quote(value))))
        }
        text if value.is_safe() => Ok(text),
        text => Ok(encode(text)),
    });
    environment.add_filter("_as_json", |value: &Value| if value.is_safe() { plain(value) } else { json(value) });
    environment.add_filter("_as_json_text", |value: &Value| {
        plain(value).map(|text| literal(&text)).map(|quoted| quoted[1..quoted.len() - 1].to_owned())
    });
}

fn json(value: &Value) -> Result<String, Error> {
    if value.is_undefined() {
        return Err(failure("a value in the template is missing"));
    }
    serde_json::to_string(value).map_err(|error| failure(error.to_string()))
}

fn plain(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok(String::new()),
        ValueKind::String | ValueKind::Number | ValueKind::Bool => {
            given(value).or_else(|wrong| if is_given(value) { Err(wrong) } else { Ok(value.to_string()) })
        }
        _ => json(value),
    }
}

/// An empty value would turn `/posts/ID` into the list of posts, which is always there.
fn given(value: &Value) -> Result<String, Error> {
    let text = if is_given(value) { as_text(value) } else { Err("is empty".into()) };
    text.map_err(|wrong| failure(format!("the value {} in the template {wrong}", quote(value))))
}
