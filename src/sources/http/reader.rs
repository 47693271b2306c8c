//! The `http` reader's settings: their validation, the request that they give, and where it may go.

use std::{collections::BTreeMap, sync::OnceLock};

use reqwest::{Method, header::HeaderMap};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::request::{ChosenBy, HttpRequest, Purpose};
use crate::{
    expr::{Expr, InBody, InText, InUrl, Scope, Template, value::quote},
    formats::Encoding,
    model::setting::{List, ValidationErrors},
    sources::{
        context::ReadContext,
        error::{HttpError, ReadError},
    },
    transport::{
        CaFile, address, http,
        reach::{self, PrivateHosts, Reach},
    },
};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpReader {
    /// In a probe, the item's `url` by default.
    url: Option<Template<InUrl>>,
    /// Default: GET, or POST with a `body`.
    method: Option<String>,
    headers: BTreeMap<String, Template<InText>>,
    body: Option<Template<InBody>>,
    /// The hosts that get `headers` when data chooses the host, and that may be private: "example.com" or "*.example.com".
    hosts: List<String>,
    /// In a source: the next page's URL, or none after the last.
    pub(super) next: Option<Expr>,
    /// In a source: "feed" for RSS, Atom, JSON Feed or a sitemap. Default: "json".
    format: Option<AnswerFormat>,
    /// For a server that declares none, or the wrong one.
    pub(super) encoding: Option<Encoding>,
    pub(super) ca_file: Option<CaFile>,
    /// A `url` that is no template, once it has been parsed.
    #[serde(skip)]
    parsed_url: OnceLock<Box<Url>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AnswerFormat {
    Json,
    Feed,
}

impl HttpReader {
    /// Returns a reader that only says where a server is, for a protocol on top of HTTP.
    pub fn of_endpoint(
        url: Option<Template<InUrl>>,
        headers: BTreeMap<String, Template<InText>>,
        hosts: List<String>,
        ca_file: Option<CaFile>,
    ) -> HttpReader {
        HttpReader { url, headers, hosts, ca_file, ..HttpReader::default() }
    }

    pub fn is_paged(&self) -> bool {
        self.next.is_some()
    }

    pub fn reads_feed(&self) -> bool {
        self.format == Some(AnswerFormat::Feed)
    }

    /// Whether the configuration settles the scheme, host and port, whatever the data says.
    fn has_fixed_origin(&self) -> bool {
        let Some(url) = &self.url else { return false };
        if url.constant().is_some() {
            return true;
        }
        let Some((_, after_scheme)) = url.fixed_start().split_once("://") else { return false };
        after_scheme.contains(['/', '?', '#'])
    }

    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        let has_item = variables.contains(&"item");
        match &self.url {
            Some(url) => self.check_url(url, variables, errors),
            None => errors.add_if(!has_item, "url", "`url` is missing"),
        }
        if let Err(error) = self.method() {
            errors.add("method", error.to_string());
        }

        for (name, value) in &self.headers {
            value.check(&format!("headers.{name}"), variables, errors);
        }
        http::check_headers(&self.headers, |value| value.fixed_start(), errors);

        if let Some(body) = &self.body {
            body.check("body", variables, errors);
        }
        if let Some(next) = &self.next {
            next.check("next", &["result"], errors);
            errors.add_if(self.reads_feed(), "next", "a feed has no `next`; a sitemap index is followed without it");
        }

        let no_host_gets_headers = has_item && !self.has_fixed_origin() && self.hosts.is_empty();
        errors.add_if(
            no_host_gets_headers && !self.headers.is_empty(),
            "headers",
            "the URL's host comes from data, so `headers` go only to the probe's `hosts`; add hosts = [\"example.com\"]",
        );

        let has_invalid_host = self.hosts.iter().any(|host| host.is_empty() || host.contains(['/', ' ']));
        errors.add_if(has_invalid_host, "hosts", "write each host without a scheme or path, like \"example.com\"");
    }

    fn check_url(&self, url: &Template<InUrl>, variables: &[&str], errors: &mut ValidationErrors) {
        url.check("url", variables, errors);
        if self.has_fixed_origin()
            && let Err(problem) = address::parse_web_url(url.fixed_start())
        {
            errors.add("url", format!("`url` {problem}"));
        }
        if has_single_brace_placeholder(url.fixed_start()) {
            errors.add("url", "a value goes into a URL with double braces, as in {{ item.id }}");
        }
    }

    pub(super) fn method(&self) -> Result<Method, HttpError> {
        let default = if self.body.is_some() { "POST" } else { "GET" };
        let name = self.method.as_deref().unwrap_or(default).to_ascii_uppercase();
        Method::from_bytes(name.as_bytes()).map_err(|_| HttpError::InvalidMethod(name))
    }

    /// Fills in the templates, and checks that the request may be sent. `item_url` stands in for a missing `url`.
    pub fn request(&self, context: &ReadContext, item_url: Option<&str>) -> Result<HttpRequest, ReadError> {
        let url = self.url_for(&context.scope, item_url)?;
        let chosen_by = if self.has_fixed_origin() {
            ChosenBy::Config
        } else if context.private_hosts.trusts_items {
            ChosenBy::TrustedData
        } else {
            ChosenBy::Data
        };

        self.reach(&url, chosen_by, &context.private_hosts).check_url(&url).map_err(ReadError::Transport)?;
        if chosen_by == ChosenBy::Data && self.would_expose_headers(&url, &context.private_hosts) {
            let host = url.host_str().unwrap_or_default().to_owned();
            return Err(HttpError::HeadersInTheClear { host, port: url.port().unwrap_or(80) }.into());
        }

        let header_values = self.render_header_values(&context.scope)?;
        let body = self.render_body(&context.scope)?;
        Ok(HttpRequest { purpose: Purpose::DATA, url, chosen_by, header_values, body })
    }

    fn url_for(&self, scope: &Scope, item_url: Option<&str>) -> Result<Url, ReadError> {
        if let Some(url) = self.parsed_url.get() {
            return Ok(Url::clone(url));
        }
        let url = self.render_url(scope, item_url)?;
        if self.url.as_ref().is_some_and(|template| template.constant().is_some()) {
            self.parsed_url.get_or_init(|| url.clone().into());
        }
        Ok(url)
    }

    fn render_url(&self, scope: &Scope, item_url: Option<&str>) -> Result<Url, ReadError> {
        let text = match &self.url {
            Some(url) => url.render(scope).map_err(|cause| ReadError::Setting { key: "url", cause })?,
            None => item_url.ok_or(HttpError::NoUrl)?.to_owned(),
        };

        if text.split_whitespace().skip(1).any(|word| word.contains("://")) {
            return Err(HttpError::SeveralUrls { quoted: quote(&text.into()) }.into());
        }
        match address::parse_web_url(&text) {
            Ok(url) => Ok(url),
            Err(problem) => Err(HttpError::InvalidUrl { quoted: quote(&text.into()), problem }.into()),
        }
    }

    fn render_header_values(&self, scope: &Scope) -> Result<Box<[String]>, ReadError> {
        let mut values = Vec::with_capacity(self.headers.len());
        for (name, template) in &self.headers {
            let value =
                template.render(scope).map_err(|cause| HttpError::HeaderTemplate { name: name.clone(), cause })?;
            // Data may have put characters into the value that a header cannot hold.
            http::header(name, &value).map_err(ReadError::Transport)?;
            values.push(value);
        }
        Ok(values.into())
    }

    fn render_body(&self, scope: &Scope) -> Result<Option<Box<str>>, ReadError> {
        let Some(template) = &self.body else { return Ok(None) };
        let body = template.render(scope).map_err(|cause| ReadError::Setting { key: "body", cause })?;
        Ok(Some(body.into()))
    }

    fn lists_host(&self, url: &Url) -> bool {
        self.hosts.iter().any(|pattern| reach::is_at_host(url, pattern))
    }

    /// Whether the URL would take the headers over the internet without TLS, and the operator has not asked for that.
    fn would_expose_headers(&self, url: &Url, private_hosts: &PrivateHosts) -> bool {
        let sends_headers = !self.headers.is_empty() && self.lists_host(url);
        let has_public_name =
            url.domain().is_some_and(|name| name.contains('.')) && private_hosts.reach(url) != Reach::AnyPrivate;
        let is_listed_with_port =
            self.hosts.iter().any(|pattern| pattern.contains(':') && reach::is_at_host(url, pattern));

        sends_headers && url.scheme() == "http" && has_public_name && !is_listed_with_port
    }

    /// Returns the addresses that a request to `url` may connect to.
    pub(super) fn reach(&self, url: &Url, chosen_by: ChosenBy, private_hosts: &PrivateHosts) -> Reach {
        match chosen_by {
            ChosenBy::Config => Reach::Anywhere,
            ChosenBy::Data if !self.lists_host(url) => private_hosts.reach(url),
            ChosenBy::Data | ChosenBy::TrustedData => Reach::AnyPrivate,
        }
    }

    /// Returns the headers to send. They may hold secrets, so a host that data chose gets them only if it is in `hosts`.
    pub(super) fn headers_for(&self, request: &HttpRequest) -> Result<HeaderMap, ReadError> {
        if request.chosen_by != ChosenBy::Config && !self.lists_host(&request.url) {
            return Ok(HeaderMap::new());
        }
        let pairs = self.headers.keys().zip(&request.header_values);
        pairs.map(|(name, value)| http::header(name, value).map_err(ReadError::Transport)).collect()
    }
}

/// Whether the text has something like `{item.id}`, which was probably meant as a template.
fn has_single_brace_placeholder(text: &str) -> bool {
    let is_variable = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
    let mut after_braces = text.split('{').skip(1);
    after_braces.any(|rest| rest.split_once('}').is_some_and(|(inside, _)| is_variable(inside)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::settings;

    #[test]
    fn data_cannot_send_the_headers_in_the_clear() {
        let reader: HttpReader =
            settings("headers = { Cookie = 'a' }\nhosts = ['api.example.com', 'wiki.example:80', 'nas', '10.0.0.5']");
        let is_exposed = |url: &str| reader.would_expose_headers(&url.parse().unwrap(), &PrivateHosts::default());
        assert!(is_exposed("http://api.example.com/1") && is_exposed("http://api.example.com:443/1"));
        for url in [
            "https://api.example.com/1",
            "http://wiki.example/1",
            "http://nas/1",
            "http://10.0.0.5/1",
            "http://other.example/",
        ] {
            assert!(!is_exposed(url), "{url}");
        }
    }

    #[test]
    fn a_redirect_leads_to_a_private_address_only_from_a_private_server_that_the_operator_chose() {
        let target: Url = "http://10.0.0.1/admin".parse().unwrap();
        let is_followed = |chosen: ChosenBy, is_private| {
            let reach =
                HttpReader::default().reach(&target, chosen.after_redirect(is_private), &PrivateHosts::default());
            reach.check_url(&target).is_ok()
        };
        let choosers = [ChosenBy::Config, ChosenBy::TrustedData, ChosenBy::Data];
        assert_eq!(choosers.map(|chosen| is_followed(chosen, false)), [false; 3]);
        assert_eq!(choosers.map(|chosen| is_followed(chosen, true)), [true, true, false]);
    }
}
