//! Escapes a template's values for the place where they land: text, a URL, a path or a request body.

use minijinja::{Environment, Error, Value, value::ValueKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use strum::IntoStaticStr;

use super::{
    error::failure,
    source::literal_content,
    value::{ValueError, as_text, is_given, quote},
};

/// Everything but RFC 3986's unreserved characters.
const ENCODED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A way to write a value into a template's output. Each is registered as a Jinja filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr)]
pub enum Escape {
    /// Unescaped text. Null is empty, and a list or an object is JSON.
    #[strum(serialize = "_as_text")]
    Text,
    /// Unescaped text, which must be a single value and not empty.
    #[strum(serialize = "_as_given")]
    NonEmpty,
    #[strum(serialize = "_as_glob")]
    Glob,
    /// A value in a URL's query or in a form.
    #[strum(serialize = "_as_query")]
    Query,
    #[strum(serialize = "_as_host")]
    Host,
    /// One segment of a URL's path.
    #[strum(serialize = "_as_segment")]
    Segment,
    /// A whole JSON value.
    #[strum(serialize = "_as_json")]
    Json,
    /// A part of a JSON string whose quotes are in the template.
    #[strum(serialize = "_as_json_text")]
    InsideJsonString,
}

impl Escape {
    pub fn filter_name(self) -> &'static str {
        self.into()
    }
}

/// The fixed text around a value in a template.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    /// The fixed text before the value. It is empty only if the value is the first thing in the output.
    pub before: &'a str,
    /// All of the template's fixed text.
    pub whole: &'a str,
}

/// Where a template's output goes.
pub trait Place: Clone {
    /// Chooses the escaping of a `{{ … }}` value.
    fn escape(position: Position<'_>) -> Escape;

    /// Chooses the escaping of a `${…}` value, which is trusted but must not break its surroundings.
    fn escape_supplied(_position: Position<'_>) -> Escape {
        Escape::Text
    }
}

#[derive(Clone)]
pub struct InText;

/// The key of a piece of work. An empty value is refused, because it would give different pieces one key.
#[derive(Clone)]
pub struct InKey;

#[derive(Clone)]
pub struct InUrl;

#[derive(Clone)]
pub struct InPath;

/// A request body. How the template starts decides whether it is JSON, a form or plain text.
#[derive(Clone)]
pub struct InBody;

/// What a request's body is. It decides both how values are escaped into the body, and its `Content-Type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyType {
    Json,
    Form,
    Text,
}

impl BodyType {
    /// Tells the type from a body, or from the fixed text of its template.
    pub fn of(body: &str) -> BodyType {
        let body = body.trim_start();
        if body.starts_with('{') || is_json_array(body) {
            BodyType::Json
        } else if is_form(body) {
            BodyType::Form
        } else {
            BodyType::Text
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            BodyType::Json => "application/json",
            BodyType::Form => "application/x-www-form-urlencoded",
            BodyType::Text => "text/plain; charset=utf-8",
        }
    }
}

impl Place for InText {
    fn escape(_: Position<'_>) -> Escape {
        Escape::Text
    }
}

impl Place for InKey {
    fn escape(_: Position<'_>) -> Escape {
        Escape::NonEmpty
    }
}

impl Place for InUrl {
    fn escape(position: Position<'_>) -> Escape {
        let before = position.before;
        if before.is_empty() {
            // A value at the very start is the URL itself, or its base.
            Escape::NonEmpty
        } else if before.contains(['?', '#']) {
            Escape::Query
        } else if before.split_once("://").is_some_and(|(_, after_scheme)| !after_scheme.contains('/')) {
            Escape::Host
        } else {
            Escape::Segment
        }
    }
}

impl Place for InPath {
    fn escape(position: Position<'_>) -> Escape {
        if is_glob(position.whole) { Escape::Glob } else { Escape::NonEmpty }
    }
}

impl Place for InBody {
    fn escape(position: Position<'_>) -> Escape {
        match BodyType::of(position.whole) {
            BodyType::Json if ends_inside_json_string(position.before) => Escape::InsideJsonString,
            BodyType::Json => Escape::Json,
            BodyType::Form => Escape::Query,
            BodyType::Text => Escape::Text,
        }
    }

    fn escape_supplied(position: Position<'_>) -> Escape {
        match Self::escape(position) {
            // Outside a string, a supplied value is JSON already, as in `{"limit": ${LIMIT}}`.
            Escape::Json => Escape::Text,
            other => other,
        }
    }
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Whether a body is in brackets as a whole. An alert's title only starts with one, as in `[P1] backup`.
fn is_json_array(body: &str) -> bool {
    body.starts_with('[') && body.trim_end().ends_with(']')
}

/// Whether a body starts with `name=` and has no spaces.
fn is_form(body: &str) -> bool {
    let Some((name, _)) = body.split_once('=') else { return false };
    let is_field_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.[]%+$:".contains(c));
    is_field_name && !body.contains(' ')
}

fn ends_inside_json_string(json: &str) -> bool {
    let without_escapes = json.replace("\\\\", "").replace("\\\"", "");
    without_escapes.matches('"').count() % 2 == 1
}

pub(super) fn register(environment: &mut Environment<'static>) {
    environment.add_filter(Escape::Text.filter_name(), to_text);
    environment.add_filter(Escape::NonEmpty.filter_name(), to_non_empty);
    environment.add_filter(Escape::Glob.filter_name(), to_glob);
    environment.add_filter(Escape::Query.filter_name(), to_query);
    environment.add_filter(Escape::Host.filter_name(), to_host);
    environment.add_filter(Escape::Segment.filter_name(), to_segment);
    environment.add_filter(Escape::Json.filter_name(), to_json);
    environment.add_filter(Escape::InsideJsonString.filter_name(), to_json_string_content);
}

fn to_text(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::None => Ok(String::new()),
        ValueKind::String if !is_given(value) => Ok(value.to_string()),
        ValueKind::String | ValueKind::Number | ValueKind::Bool => to_non_empty(value),
        _ => serialize(value),
    }
}

/// Refuses an empty value, which would turn `/posts/ID` into the list of posts. That list is always there.
fn to_non_empty(value: &Value) -> Result<String, Error> {
    let text = if is_given(value) { as_text(value) } else { Err(ValueError::Empty.into()) };
    text.map_err(|error| failure(format!("the value {} in the template {error}", quote(value))))
}

fn to_glob(value: &Value) -> Result<String, Error> {
    Ok(glob::Pattern::escape(&to_non_empty(value)?))
}

fn to_query(value: &Value) -> Result<String, Error> {
    Ok(percent_encode(&to_text(value)?))
}

/// Leaves the colon before a port as it is.
fn to_host(value: &Value) -> Result<String, Error> {
    Ok(percent_encode(&to_non_empty(value)?).replace("%3A", ":"))
}

/// A value that is marked `| safe` is not encoded, and so may be several segments.
fn to_segment(value: &Value) -> Result<String, Error> {
    let text = to_non_empty(value)?;

    // No encoding protects `.` and `..`: URL parsers resolve `%2E%2E` too.
    let is_dots = |segment: &str| segment == "." || segment == "..";
    let has_dot_segment = if value.is_safe() { text.split('/').any(is_dots) } else { is_dots(&text) };
    if has_dot_segment {
        return Err(failure(format!("{} cannot be part of a URL's path", quote(value))));
    }

    Ok(if value.is_safe() { text } else { percent_encode(&text) })
}

/// A value that is marked safe, as `| tojson` marks its output, is JSON already.
fn to_json(value: &Value) -> Result<String, Error> {
    if value.is_safe() { to_text(value) } else { serialize(value) }
}

fn to_json_string_content(value: &Value) -> Result<String, Error> {
    Ok(literal_content(&to_text(value)?))
}

fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED_IN_URLS).to_string()
}

fn serialize(value: &Value) -> Result<String, Error> {
    if value.is_undefined() {
        return Err(failure("a value in the template is missing"));
    }
    serde_json::to_string(value).map_err(|error| failure(error.to_string()))
}
