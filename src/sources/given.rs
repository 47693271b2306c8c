//! Turns the answer that a test gives for a probe into the result that the real probe would have made of it.

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use sha2::Digest;
use url::Url;

use super::{
    command::CommandResult,
    error::ReadError,
    mcp::{Said, ToolReply},
    probe::{Probe, Request},
    probe_result::{Answer, ProbeResult},
    reader::Reader,
    timed::ELAPSED_FIELD,
};
use crate::{
    expr::{Value, parse_json},
    formats::Rows,
    model::text::suggest,
    transport::{Page, http, process::Output},
};

/// The key of a probe that gets no answer at all.
const ERROR_KEY: &str = "error";
/// An HTTP result's other fields are worked out from these.
const PAGE_KEYS: &[&str] = &["status", "url", "headers", "body", "json"];

/// The fields of one `result`, or an `error`.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct GivenAnswer(Map<String, Json>);

impl GivenAnswer {
    /// Returns what `probe` would return. The outer error says why this is no answer of such a probe.
    pub fn to_answer(&self, probe: &Probe, request: &Request) -> Result<Result<ProbeResult, ReadError>, String> {
        self.check_keys(&probe.reader)?;
        if let Some(cause) = self.get(ERROR_KEY)? {
            return Ok(Err(ReadError::Stated(cause)));
        }

        let result = match &probe.reader {
            Reader::Http(_) => ProbeResult::of_page(self.page(request)?),
            Reader::Command(_) => ProbeResult::of_command(CommandResult::of(self.output()?)),
            Reader::Mcp(_) => ProbeResult::of_tool(self.tool_reply()?),
            Reader::File(_) => self.file()?,
            Reader::Tcp(_) => ProbeResult::of_connection(self.connection()?),
            Reader::Sql(_)
            | Reader::Files(_)
            | Reader::Inline(_)
            | Reader::Systemd(_)
            | Reader::OpenClaw(_)
            | Reader::Transcripts(_) => {
                let rows = given_rows(self.0.get("rows").unwrap_or(&json!([])))?;
                ProbeResult::of_rows(Rows::of(rows)).map_err(|error| error.to_string())?
            }
        };
        Ok(Ok(result.taking(self.get(ELAPSED_FIELD)?.unwrap_or(0))))
    }

    fn check_keys(&self, reader: &Reader) -> Result<(), String> {
        let own = if matches!(reader, Reader::Http(_)) { PAGE_KEYS } else { reader.result_fields() };
        let known = || own.iter().copied().chain([ELAPSED_FIELD, ERROR_KEY]);
        match self.0.keys().find(|key| known().all(|known| known != *key)) {
            Some(key) => Err(format!("unknown key `{key}`{}", suggest(key, known()))),
            None => Ok(()),
        }
    }

    fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>, String> {
        self.0.get(key).map(|value| T::deserialize(value).map_err(|error| format!("`{key}`: {error}"))).transpose()
    }

    /// Returns the text at `key`, or else the answer's `json` as text.
    fn text_or_json(&self, key: &str) -> Result<String, String> {
        let text: Option<String> = self.get(key)?;
        Ok(text.or_else(|| self.0.get("json").map(Json::to_string)).unwrap_or_default())
    }

    fn page(&self, request: &Request) -> Result<Page, String> {
        let requested = request.url().ok_or_else(|| ReadError::MismatchedRequest.to_string())?;
        let final_url: Url = match self.get("url")? {
            Some(url) => requested.join(url).map_err(|error| format!("`url`: {error}"))?,
            None => requested.clone(),
        };
        let redirected_from = (final_url != *requested).then(|| requested.clone());

        let mut headers = HeaderMap::new();
        if self.0.contains_key("json") {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        for (name, value) in self.get::<Map<String, Json>>("headers")?.unwrap_or_default() {
            let (name, value) = http::header(&name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned))?;
            headers.insert(name, value);
        }

        let status = self.get("status")?.unwrap_or(200);
        let body = self.text_or_json("body")?.into_bytes();
        Ok(Page::new(status, final_url, redirected_from, headers, body, None))
    }

    fn output(&self) -> Result<Output, String> {
        Ok(Output {
            exit_code: self.get("exit_code")?.unwrap_or(0),
            stdout: self.text_or_json("stdout")?.into_bytes(),
            stderr: self.get::<String>("stderr")?.unwrap_or_default().into_bytes(),
        })
    }

    fn tool_reply(&self) -> Result<ToolReply, String> {
        let result = json!({
            "isError": self.get("is_error")?.unwrap_or(false),
            "content": [{ "type": "text", "text": self.text_or_json("text")? }],
            "structuredContent": self.0.get("json"),
        });
        let names: Vec<&str> = self.get("tools")?.unwrap_or_default();
        let tools = names.into_iter().map(|name| json!({ "name": name })).collect();
        Ok(ToolReply::of(Said::Result { result, tools: Ok(tools) }))
    }

    /// A certificate is valid unless the answer gives its `cert_error`.
    fn connection(&self) -> Result<Value, String> {
        let is_valid = !self.0.contains_key("cert_error");
        self.with_defaults(json!({ "connected": true, "cert_valid": is_valid, "cert_error": null }))
    }

    /// A file's size and hashes follow from its `text`, unless they are given too.
    fn file(&self) -> Result<ProbeResult, String> {
        let exists = self.get("exists")?.unwrap_or(true);
        let defaults = match self.get::<&str>("text")? {
            _ if !exists => json!({ "size": null, "modified": null }),
            Some(text) => json!({
                "exists": true,
                "size": text.len(),
                "sha256": hex::encode(sha2::Sha256::digest(text)),
                "md5": hex::encode(md5::Md5::digest(text)),
            }),
            None => json!({ "exists": true }),
        };
        Ok(ProbeResult::new(self.with_defaults(defaults)?, Answer::GivenFile { exists }))
    }

    fn with_defaults(&self, mut fields: Json) -> Result<Value, String> {
        for (key, value) in &self.0 {
            fields[key] = value.clone();
        }
        parse_json(&fields.to_string())
    }
}

/// Reads the rows that a test gives: a list or, because TOML has no null, the text of a JSON list.
pub fn given_rows(rows: &Json) -> Result<Vec<Value>, String> {
    let document = match rows {
        Json::String(text) => parse_json(text).map_err(|cause| format!("not JSON: {cause}"))?,
        other => parse_json(&other.to_string())?,
    };
    Rows::in_document(document).map(|rows| rows.items).map_err(|error| error.to_string())
}
