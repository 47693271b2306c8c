//! Holds an HTTP response, and presents it to expressions as `result`.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
};

use minijinja::{
    Error, ErrorKind, State,
    value::{Enumerator, Object, from_args},
};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName};
use url::Url;

use super::{address, error::HttpError, http};
use crate::{
    expr::{Record, Value, unreadable},
    formats::{Encoding, FormatError, Rows, decode_body, decode_page, html::Document, json},
    model::text::excerpt,
};

/// An error quotes this many characters of a body that is not JSON.
const QUOTED_BODY_CHARS: usize = 60;
/// The quotation is taken from this many bytes, so that a large body is not decoded for it.
const QUOTED_BODY_BYTES: usize = 2048;

/// An HTTP response. Its text, JSON and HTML are each worked out when a condition first asks for them.
pub struct Page {
    pub status: u16,
    /// The URL that answered, after any redirects.
    pub url: Url,
    /// The URL that was requested, if it redirected to another.
    pub redirected_from: Option<Url>,
    pub headers: HeaderMap,
    /// The page that was shown for a few seconds before it sent the visitor on to this one.
    pub notice: Option<Arc<Page>>,
    /// The body, if it was downloaded.
    bytes: Option<Vec<u8>>,
    /// The encoding that the configuration names, if it names one.
    encoding: Option<Encoding>,
    body: OnceLock<Value>,
    text: OnceLock<Value>,
    json: OnceLock<Result<Value, String>>,
    document: OnceLock<Result<Mutex<Document>, String>>,
}

impl Page {
    pub fn new(
        status: u16,
        url: Url,
        redirected_from: Option<Url>,
        headers: HeaderMap,
        bytes: impl Into<Option<Vec<u8>>>,
        encoding: Option<Encoding>,
    ) -> Self {
        Page {
            status,
            url,
            redirected_from,
            headers,
            notice: None,
            bytes: bytes.into(),
            encoding,
            body: OnceLock::new(),
            text: OnceLock::new(),
            json: OnceLock::new(),
            document: OnceLock::new(),
        }
    }

    pub fn without_body(&self) -> Page {
        Page::new(self.status, self.url.clone(), self.redirected_from.clone(), self.headers.clone(), Vec::new(), None)
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Returns the status as messages show it, such as "HTTP 404".
    pub fn describe_status(&self) -> String {
        format!("HTTP {}", self.status)
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or_default()
    }

    /// Tells whether the body was downloaded, be it an empty one.
    pub fn has_body(&self) -> bool {
        self.bytes.is_some()
    }

    pub fn size(&self) -> usize {
        self.bytes().len()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the final URL without its credentials, if it is not the one that was requested.
    pub fn redirected_to(&self) -> Option<String> {
        self.redirected_from.is_some().then(|| address::show(&self.url))
    }

    fn first_bytes(&self, count: usize) -> &[u8] {
        &self.bytes()[..self.size().min(count)]
    }

    pub fn decoded(&self) -> Cow<'_, str> {
        decode_page(self.bytes(), self.header("content-type"), self.encoding)
    }

    /// Decodes a body that is data or a log, whose encoding is never guessed.
    fn decoded_as_data(&self) -> Result<Cow<'_, str>, FormatError> {
        decode_body(self.bytes(), self.header("content-type"), self.encoding)
    }

    pub fn is_media(&self) -> bool {
        http::is_media(&self.headers)
    }

    /// Tells whether the body is markup, by its declared type or else by its first visible character.
    pub fn is_html(&self) -> bool {
        let content_type = http::content_type(&self.headers);
        if content_type.contains("html") || content_type.contains("xml") {
            return true;
        }
        if content_type.contains("text/plain") {
            return false;
        }
        let first_visible = self.bytes().iter().find(|byte| byte.is_ascii_graphic());
        first_visible == Some(&b'<')
    }

    /// Tells whether the body starts as a feed or a sitemap does.
    pub fn is_xml(&self) -> bool {
        self.bytes().trim_ascii_start().starts_with(b"<?xml")
    }

    /// Calls `read` with the parsed HTML, which is parsed only once.
    pub fn with_document<T>(&self, read: impl FnOnce(&Document) -> Result<T, String>) -> Result<T, String> {
        if !self.has_body() {
            return Err(HttpError::BodyNotRead.into());
        }
        let parsed = self
            .document
            .get_or_init(|| Document::parse(&self.decoded()).map(Mutex::new).map_err(|error| error.to_string()));
        match parsed {
            Ok(document) => read(&document.lock()),
            Err(cause) => Err(cause.clone()),
        }
    }

    fn body(&self) -> &Value {
        self.body.get_or_init(|| {
            let text = if self.is_html() { Ok(self.decoded()) } else { self.decoded_as_data() };
            match text {
                Ok(text) => text.as_ref().into(),
                Err(cause) => unreadable(cause.to_string()),
            }
        })
    }

    /// Returns the text that a reader of the page would see.
    pub fn text(&self) -> &Value {
        if !self.is_html() {
            return self.body();
        }
        self.text.get_or_init(|| match self.with_document(|document| Ok(document.visible_text())) {
            Ok(text) => Value::from(text),
            Err(cause) => unreadable(cause),
        })
    }

    /// Returns the body as one JSON document, or as a list if it is JSON Lines.
    pub fn json(&self) -> &Result<Value, String> {
        self.json.get_or_init(|| {
            let parsed = self.decoded_as_data().and_then(|text| json::document_or_lines(&text));
            parsed.map_err(|cause| self.not_json(cause.to_string()).into())
        })
    }

    /// Returns the rows of a JSON body. An empty body is an error, and not an empty list.
    pub fn rows(&self) -> Result<Rows, String> {
        let text = self.decoded_as_data().map_err(|cause| self.not_json(cause.to_string()))?;
        if text.trim().is_empty() {
            return Err(self.not_json("it is empty".to_owned()).into());
        }
        json::rows(&text).map_err(|cause| self.not_json(cause.to_string()).into())
    }

    fn not_json(&self, cause: String) -> HttpError {
        let start = String::from_utf8_lossy(self.first_bytes(QUOTED_BODY_BYTES));
        HttpError::NotJson { cause, start: excerpt(&start, QUOTED_BODY_CHARS) }
    }

    /// Returns the headers as a record with one column for each name.
    fn header_record(&self) -> Value {
        let columns = Record::columns(self.headers.keys().map(HeaderName::as_str));
        let values = self.headers.keys().map(|name| self.joined_header_values(name).into()).collect();
        Record::row(&columns, values)
    }

    fn joined_header_values(&self, name: &HeaderName) -> String {
        let values = self.headers.get_all(name);
        let texts: Vec<_> = values.iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        texts.join(", ")
    }

    /// Returns the target of `Link: <…>; rel="next"`.
    pub fn next_link(&self) -> Option<&str> {
        for header in self.headers.get_all("link") {
            let Ok(links) = header.to_str() else { continue };
            for link in links.split('<') {
                if let Some((target, parameters)) = link.split_once('>')
                    && parameters.split(';').any(is_rel_next)
                {
                    return Some(target);
                }
            }
        }
        None
    }
}

/// Tells whether a link's parameter is a `rel` that lists `next` among its relations.
fn is_rel_next(parameter: &str) -> bool {
    let Some(relations) = parameter.trim().strip_prefix("rel=") else { return false };
    relations.split(['"', ' ', ',']).any(|relation| relation == "next")
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe_status())
    }
}

impl Object for Page {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "status" => self.status.into(),
            "url" => self.url.as_str().into(),
            "headers" => self.header_record(),
            "body" | "text" | "json" if !self.has_body() => unreadable(HttpError::BodyNotRead.to_string()),
            "body" => self.body().clone(),
            "text" => self.text().clone(),
            "json" => self.json().clone().unwrap_or_else(unreadable),
            "next_link" => self.next_link().into(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["status", "url", "headers", "body", "text", "json", "next_link"])
    }

    fn call_method(self: &Arc<Self>, _: &mut State<'_, '_>, method: &str, args: &[Value]) -> Result<Value, Error> {
        if method != "select" {
            return Err(ErrorKind::UnknownMethod.into());
        }
        let (selector,): (&str,) = from_args(args)?;
        match self.with_document(|document| document.select(selector).map_err(|error| error.to_string())) {
            Ok(texts) => Ok(Value::from(texts)),
            Err(cause) => Err(Error::new(ErrorKind::InvalidOperation, cause)),
        }
    }
}
