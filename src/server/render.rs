//! Fills in the page templates. Every value is escaped; no template marks anything as safe.

use std::sync::LazyLock;

use axum::{
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Redirect, Response},
};
use minijinja::{Environment, State, Value, context, value::Serde};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ApiError, App};
use crate::{
    config::Role,
    model::{Event, Language, Time, say, stamp},
    sinks::wording::{event_name, is_link},
    time::{self, show_span, show_time},
};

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
    pages.add_filter("shown", |value: Value| {
        value.as_str().map_or_else(|| serde_json::to_string_pretty(&value).unwrap_or_default(), str::to_owned)
    });
    pages.add_test("link", |value: Value| value.as_str().is_some_and(is_link));
    pages
});

fn language(state: &State) -> Language {
    if state.lookup("language").is_some_and(|language| language.as_str() == Some("zh")) {
        Language::Zh
    } else {
        Language::En
    }
}

fn when(state: &State, time: &str) -> String {
    let zone = state.lookup("zone").and_then(|zone| zone.as_str()?.parse().ok()).unwrap_or(chrono_tz::UTC);
    time.parse().map(|time| show_time(time, zone)).unwrap_or_default()
}

fn ago(state: &State, time: &str) -> String {
    let (elapsed, language) = (time::now() - time.parse::<Time>().unwrap_or_default(), language(state));
    let span = show_span(chrono::TimeDelta::seconds(elapsed.num_seconds().abs()), language);
    if elapsed.num_seconds() < 0 {
        say!(language, "in {span}", "{span}后")
    } else {
        say!(language, "{span} ago", "{span}前")
    }
}

/// A verdict, event, delivery state or verb, in the reader's language.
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
    /// What goes before a path in the links of the page at `uri`.
    ///
    /// A proxy may serve us under a path, and its requests look like direct ones. So if `public_url`
    /// has a path, links are relative, which is right for both.
    fn link_prefix(&self, uri: &Uri) -> String {
        let config = self.engine.config();
        let public_url = config.server.public_base().and_then(|base| url::Url::parse(base).ok());
        if public_url.is_none_or(|url| url.path() == "/") {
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
        Redirect::to(&format!("{}{}", self.link_prefix(uri), if is_ours { target } else { "/" }))
    }

    pub(super) fn page(&self, name: &str, headers: &HeaderMap, uri: &Uri, content: Value) -> Response {
        let config = self.engine.config();
        let session = self.session(headers);
        // A sign-in link in the address must not be copied into the page.
        let here = uri.path_and_query().filter(|here| here.path() != "/login");
        let frame = context! {
            language => Serde(config.settings.language),
            zone => config.zone.name(),
            now => stamp(time::now()),
            base => self.link_prefix(uri),
            here => here.map_or("/", |here| here.as_str()),
            may_act => session.as_ref().is_some_and(|session| session.role == Role::Admin),
            form_key => session.map(|session| session.form_key),
        };
        match PAGES.get_template(name).and_then(|template| template.render(context! { ..content, ..frame })) {
            Ok(html) => Html(html).into_response(),
            Err(error) => ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    pub(super) fn error_page(&self, headers: &HeaderMap, uri: &Uri, ApiError(status, message): ApiError) -> Response {
        (status, self.page("error.html", headers, uri, context! { message, status => status.as_u16() })).into_response()
    }
}
