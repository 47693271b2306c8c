//! Fills in the page templates. Every value is escaped; no template marks anything as safe.

use std::sync::LazyLock;

use axum::{
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Redirect, Response},
};
use minijinja::{Environment, State, Value, context, value::Serde};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{app::App, error::ApiError};
use crate::{
    config::Role,
    model::{Event, Language, Time, Zone, say, stamp},
    sinks::wording::{event_name, is_link},
    time::{self, show_span},
};

/// Lists each named file of `templates/` with its text.
macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("templates/", $name)))),*] };
}

static PAGES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut pages = Environment::new();
    for (name, source) in templates!(
        "base.html",
        "parts.html",
        "style.css",
        "overview.html",
        "job.html",
        "incident.html",
        "history.html",
        "run.html",
        "confirm_retry.html",
        "login.html",
        "error.html"
    ) {
        pages.add_template(name, source).expect("the built-in templates are valid");
    }

    pages.add_function("say", |state: &State, en: Value, zh: Value| language(state).pick(en, zh));
    pages.add_filter("when", when);
    pages.add_filter("ago", ago);
    pages.add_filter("word", word);
    pages.add_filter("encode", |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
    pages.add_filter("shown", text_or_json);
    pages.add_test("link", |value: Value| value.as_str().is_some_and(is_link));
    pages
});

/// Returns the language of the page that is being rendered.
fn language(state: &State) -> Language {
    let is_chinese = state.lookup("language").is_some_and(|language| language.as_str() == Some("zh"));
    if is_chinese { Language::Zh } else { Language::En }
}

/// Shows text as it is, and any other value as indented JSON.
fn text_or_json(value: Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => serde_json::to_string_pretty(&value).unwrap_or_default(),
    }
}

/// Shows a time in the page's zone.
fn when(state: &State, time: &str) -> String {
    let Ok(time) = time.parse() else { return String::new() };
    let zone = state.lookup("zone").and_then(|zone| zone.as_str()?.parse().ok());
    zone.unwrap_or(Zone::UTC).show(time)
}

/// Shows how far a time is from now, in either direction.
fn ago(state: &State, time: &str) -> String {
    let language = language(state);
    let seconds_ago = (time::now() - time.parse::<Time>().unwrap_or_default()).num_seconds();
    let span = show_span(chrono::TimeDelta::seconds(seconds_ago.abs()), language);

    if seconds_ago < 0 { say!(language, "in {span}", "{span}后") } else { say!(language, "{span} ago", "{span}前") }
}

/// Words a verdict, event, state or action in the page's language. A code that is not known is shown as it is.
fn word(state: &State, code: &str) -> String {
    let language = language(state);
    let (en, zh) = match code {
        "pass" => (code, "通过"),
        "fail" => (code, "失败"),
        "unknown" => (code, "未知"),
        "pending" => ("waiting", "等待发送"),
        "parked" => (code, "已搁置"),
        "sent" => (code, "已送达"),
        "aside" => ("to be mentioned in the next message", "将在下一条消息中提及"),
        "noted" => ("mentioned in a later message", "已在后续消息中提及"),
        "skipped" => ("overtaken by a later alert", "已被后续告警取代"),
        "discarded" | "discard" => ("discarded", "已丢弃"),
        "executing" => (code, "执行中"),
        "verifying" => (code, "核实中"),
        "failed" => (code, "已失败"),
        "needs_human" => ("needs a person", "需人工处理"),
        "before" => (code, "执行前"),
        "after" => (code, "执行后"),
        "watch" => (code, "持续观察"),
        "start" => (code, "开始"),
        "success" => (code, "成功"),
        "log" => (code, "记录"),
        "decide" => ("decided", "已裁定"),
        "ack" => ("acknowledged", "已确认"),
        "dismiss" => ("dismissed", "已忽略"),
        "silence" => ("silenced", "已静默"),
        "unsilence" => ("ended", "已取消静默"),
        "resend" => ("resent", "已重发"),
        _ => return Event::parse(code).map_or(code, |event| event_name(event, language)).to_owned(),
    };
    language.pick(en, zh).to_owned()
}

impl App {
    /// Returns what goes before a path in the links of the page at `uri`.
    ///
    /// A proxy may serve us under a path, and its requests look like direct ones. So if `public_url`
    /// has a path, links are relative, which is right for both.
    fn link_prefix(&self, uri: &Uri) -> String {
        if self.public_url().is_none_or(|url| url.path() == "/") {
            return String::new();
        }
        let depth = uri.path().matches('/').count().saturating_sub(1);
        format!(".{}", "/..".repeat(depth))
    }

    /// Sends the browser from `uri` to one of our own pages. Any other target gives the overview.
    pub(super) fn redirect(&self, uri: &Uri, target: &str) -> Redirect {
        let is_ours = target.starts_with('/')
            && !target.starts_with("//")
            && !target.starts_with("/login")
            && !target.starts_with("/act")
            && target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        let target = if is_ours { target } else { "/" };
        Redirect::to(&format!("{}{target}", self.link_prefix(uri)))
    }

    /// Renders a template with `content`, and with the values that every page has.
    pub(super) fn page(&self, template: &str, headers: &HeaderMap, uri: &Uri, content: Value) -> Response {
        let config = self.engine.config();
        let session = self.session(headers);
        // A sign-in link in the address must not be copied into the page.
        let here = uri.path_and_query().filter(|here| here.path() != "/login");
        let common = context! {
            language => Serde(config.settings.language),
            zone => config.zone.name(),
            now => stamp(time::now()),
            base => self.link_prefix(uri),
            here => here.map_or("/", |here| here.as_str()),
            may_act => session.as_ref().is_some_and(|session| session.role == Role::Admin),
            form_key => session.map(|session| session.form_key),
        };

        let values = context! { ..content, ..common };
        match PAGES.get_template(template).and_then(|template| template.render(values)) {
            Ok(html) => Html(html).into_response(),
            Err(error) => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    /// Shows an error as a page, with the error's own status.
    pub(super) fn error_page(&self, headers: &HeaderMap, uri: &Uri, error: ApiError) -> Response {
        let content = context! { message => error.message, status => error.status.as_u16() };
        (error.status, self.page("error.html", headers, uri, content)).into_response()
    }
}
