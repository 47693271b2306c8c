//! Recognises the JSON with which an API reports an error, so that it is not audited as if it were the items.

use minijinja::value::ValueKind;

use crate::expr::{
    Value,
    value::{as_flag, as_number, is_given},
};

// Keys are compared in lower case, and without `_` or `-`.

/// Keys that are filled only if there is an error.
const ERROR_KEYS: &[&str] = &["error", "errors", "err", "errormessages", "errorresponse", "exception", "fault"];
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

const FAILURE_WORDS: &[&str] = &["error", "fail", "failed", "failure", "forbidden", "unauthorized"];
/// APIs disagree on the code for success, so a message with one of these words overrules the code.
const SUCCESS_WORDS: &[&str] = &["success", "succeed", "成功"];
const NEGATED_SUCCESS_WORDS: &[&str] =
    &["unsuccess", "not succe", "n't succe", "不成功", "未成功", "未能成功", "没有成功"];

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
        let has_error_code = fields.values(CODE_KEYS).any(is_http_error_code);
        let is_named_as_error = fields.values(ID_KEYS).filter_map(Value::as_str).any(is_failure_word);
        return is_rpc_error || (fields.has(MESSAGE_KEYS) && (has_error_code || is_named_as_error));
    }

    let is_explained = fields.has(MESSAGE_KEYS) || fields.has(ERROR_KEYS);
    let is_bare_message = fields.0.len() == 1 && fields.values(MESSAGE_KEYS).any(|value| value.as_str().is_some());
    let is_wrapped = wraps_error(OTHER_KEYS) || wraps_error(CODE_KEYS);
    (is_explained && fields.failure_key().is_some()) || is_bare_message || is_wrapped
}

/// Returns the key by which a document says that the request failed, whatever else it holds. It looks at the top, and
/// at each object on the dotted `path` into the document.
pub(super) fn failure_key(document: &Value, path: &str) -> Option<String> {
    let mut object = document.clone();
    let mut steps = path.split('.').filter(|step| !step.is_empty());
    loop {
        if let Some(key) = Fields::of(&object)?.failure_key() {
            return Some(key.to_owned());
        }
        object = object.get_attr(steps.next()?).ok()?;
    }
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
            return is_given(value) && as_flag(value) == Ok(false);
        }
        // A plain statement of success overrules a code, whose meaning differs from one API to the next.
        if !CODE_KEYS.contains(&key) || self.values(SUCCESS_KEYS).any(|stated| as_flag(stated) == Ok(true)) {
            return false;
        }

        match as_number(value) {
            Ok(code) => {
                let is_usual_for_success = code == 0.0 || (200.0..300.0).contains(&code);
                is_http_error_code(value) || (!is_usual_for_success && self.has_complaint())
            }
            Err(_) => {
                let Some(word) = value.as_str().filter(|word| !word.is_empty()) else { return false };
                let is_error_code = (key.starts_with("err") || key.ends_with("code")) && !speaks_of_success(word);
                is_failure_word(word) || (is_error_code && self.has_complaint())
            }
        }
    }

    /// Whether there is a message that does not speak of success.
    fn has_complaint(&self) -> bool {
        self.values(MESSAGE_KEYS).filter_map(Value::as_str).any(|message| !speaks_of_success(message))
    }
}

fn speaks_of_success(text: &str) -> bool {
    let text = text.to_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    text == "ok" || (has_any(SUCCESS_WORDS) && !has_any(NEGATED_SUCCESS_WORDS))
}

fn is_failure_word(word: &str) -> bool {
    FAILURE_WORDS.iter().any(|failure| word.eq_ignore_ascii_case(failure))
}

fn is_http_error_code(value: &Value) -> bool {
    as_number(value).is_ok_and(|code| (400.0..600.0).contains(&code))
}
