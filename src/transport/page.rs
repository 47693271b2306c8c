use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use minijinja::{
    Error, ErrorKind, State,
    value::{Enumerator, Object, from_args},
};
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use url::Url;

use super::address;
use crate::{
    expr::{Record, Value, unreadable},
    formats::{Encoding, Rows, decode_page, html::Document, json},
    model::text::excerpt,
};

/// An HTTP answer. Its text, JSON and HTML are worked out when a condition first asks.
pub struct Page {
    pub status: u16,
    /// After any redirects.
    pub url: Url,
    pub moved_from: Option<Url>,
    pub headers: HeaderMap,
    bytes: Vec<u8>,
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
        moved_from: Option<Url>,
        headers: HeaderMap,
        bytes: Vec<u8>,
        encoding: Option<Encoding>,
    ) -> Self {
        let (body, text, json, document) = Default::default();
        Page { status, url, moved_from, headers, bytes, encoding, body, text, json, document }
    }

    /// The same answer with no body.
    pub fn emptied(&self) -> Page {
        Page::new(self.status, self.url.clone(), self.moved_from.clone(), self.headers.clone(), Vec::new(), None)
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The final URL, fit to show, if it is not the one that was asked for.
    pub fn redirected_to(&self) -> Option<String> {
        self.moved_from.as_ref().map(|_| address::show(&self.url))
    }

    fn decoded(&self) -> std::borrow::Cow<'_, str> {
        decode_page(&self.bytes, self.header("content-type"), self.encoding)
    }

    fn is_html(&self) -> bool {
        let declared = self.header("content-type").unwrap_or_default().to_ascii_lowercase();
        let opening = self.bytes.iter().find(|byte| byte.is_ascii_graphic());
        declared.contains("html")
            || declared.contains("xml")
            || (!declared.contains("text/plain") && opening == Some(&b'<'))
    }

    fn with_document<T>(&self, read: impl FnOnce(&Document) -> Result<T, String>) -> Result<T, String> {
        let document = self.document.get_or_init(|| Document::parse(&self.decoded()).map(Mutex::new));
        read(&document.as_ref().map_err(String::clone)?.lock())
    }

    fn body(&self) -> &Value {
        self.body.get_or_init(|| self.decoded().as_ref().into())
    }

    /// What a reader of the page would see.
    pub fn text(&self) -> &Value {
        if !self.is_html() {
            return self.body();
        }
        self.text.get_or_init(|| {
            self.with_document(|document| Ok(document.visible_text())).map_or_else(unreadable, Value::from)
        })
    }

    /// The `<title>`, if it is near the top. Far cheaper than parsing the page.
    pub fn title(&self) -> Option<String> {
        let top = &self.bytes[..self.bytes.len().min(4096)];
        let start = top.windows(7).position(|tag| tag.eq_ignore_ascii_case(b"<title>"))? + 7;
        let title = top[start..].split(|&byte| byte == b'<').next()?;
        Some(decode_page(title, self.header("content-type"), self.encoding).trim().to_owned())
    }

    pub fn json(&self) -> &Result<Value, String> {
        self.json.get_or_init(|| json::document_or_lines(&self.decoded()).map_err(|cause| self.not_json(&cause)))
    }

    pub fn rows(&self) -> Result<Rows, String> {
        match self.decoded() {
            text if text.trim().is_empty() => Err(self.not_json("it is empty")),
            text => json::rows(&text).map_err(|cause| self.not_json(&cause)),
        }
    }

    fn not_json(&self, cause: &str) -> String {
        let start = String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(2048)]);
        format!("the answer is not usable JSON ({cause}); it starts with '{}'", excerpt(&start, 60))
    }

    fn header_record(&self) -> Value {
        let joined = |name| {
            self.headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let values = self.headers.keys().map(|name| joined(name).into()).collect();
        Record::row(&Record::columns(self.headers.keys().map(|name| name.as_str())), values)
    }

    /// The target of `Link: <…>; rel="next"`.
    pub fn next_link(&self) -> Option<&str> {
        let headers = self.headers.get_all("link").iter().filter_map(|value| value.to_str().ok());
        let mut links = headers.flat_map(|header| header.split('<')).filter_map(|link| link.split_once('>'));
        let is_next = |parameter: &str| {
            let relations = parameter.trim().strip_prefix("rel=").unwrap_or_default();
            relations.split(['"', ' ', ',']).any(|relation| relation == "next")
        };
        links.find(|(_, parameters)| parameters.split(';').any(is_next)).map(|(target, _)| target)
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}", self.status)
    }
}

impl Object for Page {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "status" => self.status.into(),
            "url" => self.url.as_str().into(),
            "headers" => self.header_record(),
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
        let texts = self.with_document(|document| document.select(selector));
        texts.map(Value::from).map_err(|cause| Error::new(ErrorKind::InvalidOperation, cause))
    }
}
