//! Recognises the JSON with which an API reports an error, so that it is not audited as if it were the items.

use minijinja::value::ValueKind;

use crate::expr::{Value, value::as_number};

// Keys are compared in lower case, and without `_` or `-`.

/// Keys that are filled only if there is an error.
const ERROR_KEYS: &[&str] = &["error", "errors", "err", "errorresponse", "exception", "fault"];
/// Keys that are false if there is an error.
const SUCCESS_KEYS: &[&str] = &["ok", "success"];
/// Keys that hold a code, or a word such as "error".
const CODE_KEYS: &[&str] =
    &["code", "status", "statuscode", "result", "ret", "retcode", "errcode", "errno", "errorcode", "errortype"];
const MESSAGE_KEYS: &[&str] = &[
    "message",
    "msg",
    "detail",
    "title",
    "reason",
    "description",
    "errmsg",
    "errormsg",
    "errormessage",
    "errordescription",
];
/// Keys that name an item.
const ID_KEYS: &[&str] = &["id", "name", "key", "url"];
/// What else comes with an error. An object with any other key has data of its own.
const OTHER_KEYS: &[&str] = &[
    "apiversion",
    "baseresp",
    "data",
    "details",
    "documentationurl",
    "erroruri",
    "extensions",
    "hint",
    "instance",
    "jsonrpc",
    "kind",
    "logid",
    "messages",
    "meta",
    "metadata",
    "path",
    "requestid",
    "response",
    "stack",
    "stacktrace",
    "timestamp",
    "trace",
    "traceid",
    "type",
];

const FAILURE_WORDS: &[&str] = &["error", "fail", "failure"];
/// APIs disagree on the code for success, so a message with one of these words overrules the code.
const SUCCESS_WORDS: &[&str] = &["success", "succeed", "成功"];

/// The fields of an object.
struct Fields(Vec<Field>);

struct Field {
    key: String,
    /// The key as it is compared.
    plain_key: String,
    value: Value,
}

/// Whether a document is nothing but the report of an error.
pub(super) fn is_error(document: &Value) -> bool {
    let Some(fields) = Fields::of(document) else { return false };
    let known_keys = [ERROR_KEYS, SUCCESS_KEYS, CODE_KEYS, MESSAGE_KEYS, ID_KEYS, OTHER_KEYS].concat();
    let has_own_data = fields.0.iter().any(|field| !known_keys.contains(&field.plain_key.as_str()));
    let wraps_error = |keys| fields.values(keys).any(is_error);

    if has_own_data {
        // Such an object is one item, unless it would be taken for a map of items, of which one is the error.
        return fields.0.iter().all(|field| field.value.kind() == ValueKind::Map) && wraps_error(ERROR_KEYS);
    }
    if fields.has(ID_KEYS) {
        // An item may well tell of its own failure, so it takes the marks of a protocol to count as the API's.
        let is_rpc_error = fields.has(&["jsonrpc"]) && fields.has(ERROR_KEYS);
        let is_http_error = fields.has(MESSAGE_KEYS) && fields.values(CODE_KEYS).any(is_http_error_code);
        return is_rpc_error || is_http_error;
    }

    let is_explained = fields.has(MESSAGE_KEYS) || fields.has(ERROR_KEYS);
    let is_bare_message = fields.0.len() == 1 && fields.values(MESSAGE_KEYS).any(|value| value.as_str().is_some());
    let is_wrapped = wraps_error(OTHER_KEYS) || wraps_error(CODE_KEYS);
    (is_explained && fields.failure_key().is_some()) || is_bare_message || is_wrapped
}

/// Returns the key by which a document says that the request failed, whatever else it holds.
pub(super) fn failure_key(document: &Value) -> Option<String> {
    Fields::of(document)?.failure_key().map(str::to_owned)
}

impl Fields {
    /// Returns `None` for anything but an object.
    fn of(document: &Value) -> Option<Fields> {
        if document.kind() != ValueKind::Map {
            return None;
        }
        let mut fields = Vec::new();
        for (key, value) in document.as_object()?.try_iter_pairs()? {
            let key = key.to_string();
            fields.push(Field { plain_key: key.to_lowercase().replace(['_', '-'], ""), key, value });
        }
        Some(Fields(fields))
    }

    /// Returns the values of these keys that are not null, false, zero or empty.
    fn values(&self, keys: &'static [&str]) -> impl Iterator<Item = &Value> {
        let named = self.0.iter().filter(|field| keys.contains(&field.plain_key.as_str()));
        named.map(|field| &field.value).filter(|value| value.is_true())
    }

    fn has(&self, keys: &'static [&str]) -> bool {
        self.values(keys).next().is_some()
    }

    fn failure_key(&self) -> Option<&str> {
        let field = self.0.iter().find(|field| self.shows_failure(field))?;
        Some(&field.key)
    }

    fn shows_failure(&self, field: &Field) -> bool {
        let key = field.plain_key.as_str();
        let value = &field.value;
        if ERROR_KEYS.contains(&key) {
            return value.is_true() && as_number(value) != Ok(0.0);
        }
        if SUCCESS_KEYS.contains(&key) {
            return value.kind() == ValueKind::Bool && !value.is_true();
        }
        if !CODE_KEYS.contains(&key) {
            return false;
        }

        match as_number(value) {
            Ok(code) => {
                let is_usual_for_success = code == 0.0 || (200.0..300.0).contains(&code);
                is_http_error_code(value) || (!is_usual_for_success && self.has_complaint())
            }
            Err(_) => {
                let word = value.as_str().unwrap_or("").to_lowercase();
                FAILURE_WORDS.contains(&word.as_str()) || (key.starts_with("err") && self.has_complaint())
            }
        }
    }

    /// Whether there is a message that does not speak of success.
    fn has_complaint(&self) -> bool {
        let mut messages = self.values(MESSAGE_KEYS).filter_map(Value::as_str).map(str::to_lowercase);
        messages.any(|message| message != "ok" && !SUCCESS_WORDS.iter().any(|word| message.contains(word)))
    }
}

fn is_http_error_code(value: &Value) -> bool {
    as_number(value).is_ok_and(|code| (400.0..600.0).contains(&code))
}
