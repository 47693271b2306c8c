//! Fills in the page templates. Every value is escaped; no template marks anything as safe.

use std::sync::LazyLock;

use axum::{
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Redirect, Response},
};
use chrono::TimeDelta;
use minijinja::{Environment, State, Value, context, value::Serde};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{app::App, cookies, error::ApiError, evidence::EvidenceWriter};
use crate::{
    config::Role,
    model::{Language, Time, Zone, say, stamp},
    sinks::wording::is_link,
    time::{self, Span, show_span},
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
        "forms.html",
        "charts.html",
        "ack.html",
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
    pages.add_filter("local", |state: &State, time: &str, pattern: &str| {
        time.parse().map(|time| zone(state).local(time).format(pattern).to_string()).unwrap_or_default()
    });
    pages.add_filter("lasting", |state: &State, millis: i64| {
        show_span(TimeDelta::milliseconds(millis), language(state))
    });
    pages.add_filter("schedule", schedule);
    pages.add_filter("word", |state: &State, code: &str| language(state).code(code).to_owned());
    pages.add_filter("label", |state: &State, key: &str| language(state).label(key).to_owned());
    pages.add_filter("message", |state: &State, text: &str| language(state).translate(text).into_owned());
    pages.add_filter("encode", |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
    pages.add_filter("shown", |state: &State, value: Value, key: &str| {
        let writer = EvidenceWriter { language: language(state), zone: zone(state) };
        writer.show(key, &serde_json::to_value(value).unwrap_or_default())
    });
    pages.add_test("link", |value: Value| value.as_str().is_some_and(is_link));
    pages
});

/// Returns the language of the page that is being rendered.
fn language(state: &State) -> Language {
    let is_chinese = state.lookup("language").is_some_and(|language| language.as_str() == Some("zh"));
    if is_chinese { Language::Zh } else { Language::En }
}

/// Returns the zone of the page that is being rendered.
fn zone(state: &State) -> Zone {
    state.lookup("zone").and_then(|zone| zone.as_str()?.parse().ok()).unwrap_or(Zone::UTC)
}

/// Shows a time in the page's zone.
fn when(state: &State, time: &str) -> String {
    time.parse().map(|time| zone(state).show(time)).unwrap_or_default()
}

/// Shows a schedule. A cron line is the same in any language.
fn schedule(state: &State, text: &str) -> String {
    let language = language(state);
    let Some(Ok(Span(interval))) = text.strip_prefix("every ").map(Span::parse) else { return text.to_owned() };
    let every = show_span(interval, language);
    say!(language, "every {every}", "每 {every}")
}

/// Shows how far a time is from now, in either direction.
fn ago(state: &State, time: &str) -> String {
    let language = language(state);
    let seconds_ago = (time::now() - time.parse::<Time>().unwrap_or_default()).num_seconds();
    let span = show_span(TimeDelta::seconds(seconds_ago.abs()), language);

    if seconds_ago < 0 { say!(language, "in {span}", "{span}后") } else { say!(language, "{span} ago", "{span}前") }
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
            && target != "/act"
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
        let done = cookies::just_done(headers);
        let people =
            config.team.people.values().map(|person| context! { key => person.key.as_str(), name => person.name() });
        let common = context! {
            people => people.collect::<Vec<_>>(),
            me => cookies::remembered_name(headers),
            done,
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
            Ok(html) => (done.map(|_| [("set-cookie", cookies::forget_done())]), Html(html)).into_response(),
            Err(error) => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        }
    }

    /// Shows an error as a page, with the error's own status.
    pub(super) fn error_page(&self, headers: &HeaderMap, uri: &Uri, error: ApiError) -> Response {
        let content = context! { message => error.message, status => error.status.as_u16() };
        (error.status, self.page("error.html", headers, uri, content)).into_response()
    }
}
