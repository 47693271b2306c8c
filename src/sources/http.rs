use std::collections::{BTreeMap, HashSet};

use reqwest::{
    Method, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Limits, ProbeResult, ReadContext};
use crate::{
    expr::{
        Expr, InBody, InText, InUrl, Scope, Template,
        value::{as_text, is_given, quote},
    },
    formats::{Encoding, Rows},
    model::{
        UpgradeStep,
        setting::{ByteSize, List, ValidationErrors},
    },
    transport::{
        CaFile, Page, address, blocking, http,
        reach::{self, PrivateHosts, Reach},
    },
};

const MAX_REDIRECTS: usize = 10;
const MAX_PAGES: usize = 10_000;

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
    next: Option<Expr>,
    /// For a server that declares none, or the wrong one.
    encoding: Option<Encoding>,
    ca_file: Option<CaFile>,
}

/// Who chose a URL's host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum ChosenBy {
    Config,
    /// By an `inline` item, or by a redirect from a private server that the operator chose. It may be private.
    TrustedData,
    Data,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HttpRequest {
    url: Url,
    chosen: ChosenBy,
    /// In the order of the reader's `headers`.
    header_values: Box<[String]>,
    body: Option<Box<str>>,
}

impl ChosenBy {
    /// Who has chosen the target of a redirect to another origin.
    fn after_redirect(self, is_from_private_address: bool) -> ChosenBy {
        if self != ChosenBy::Data && is_from_private_address { ChosenBy::TrustedData } else { ChosenBy::Data }
    }
}

impl HttpRequest {
    pub fn authority(&self) -> &str {
        reach::authority(&self.url)
    }

    pub fn shown(&self) -> String {
        address::show(&self.url)
    }
}

impl HttpReader {
    pub(super) fn of_item_url() -> Self {
        HttpReader::default()
    }

    pub(super) fn is_paged(&self) -> bool {
        self.next.is_some()
    }

    /// Whether the configuration settles the scheme, host and port, whatever the data says.
    fn has_fixed_origin(&self) -> bool {
        let ends_host = |start: &str| start.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?', '#']));
        self.url.as_ref().is_some_and(|url| url.constant().is_some() || ends_host(url.fixed_start()))
    }

    pub(super) fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        match &self.url {
            Some(url) => url.check("url", variables, conflicts),
            None => conflicts.add_if(!variables.contains(&"item"), "url", "`url` is missing"),
        }
        if let Some(url) = self.url.as_ref().filter(|_| self.has_fixed_origin())
            && let Err(wrong) = address::parse_web_url(url.fixed_start())
        {
            conflicts.add("url", format!("`url` {wrong}"));
        }
        let placeholder = |part: &str| {
            part.split_once('}').is_some_and(|(name, _)| {
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
            })
        };
        let has_single_braces =
            self.url.as_ref().is_some_and(|url| url.fixed_start().split('{').skip(1).any(placeholder));
        conflicts.add_if(has_single_braces, "url", "a value goes into a URL with double braces, as in {{ item.id }}");
        if let Err(wrong) = self.method() {
            conflicts.add("method", wrong);
        }
        for (name, value) in &self.headers {
            value.check(&format!("headers.{name}"), variables, conflicts);
        }
        http::check_headers(&self.headers, |value| value.fixed_start(), conflicts);
        if let Some(body) = &self.body {
            body.check("body", variables, conflicts);
        }
        if let Some(next) = &self.next {
            next.check("next", &["result"], conflicts);
        }
        let unsent = !self.has_fixed_origin() && self.hosts.is_empty() && variables.contains(&"item");
        conflicts.add_if(
            unsent && !self.headers.is_empty(),
            "headers",
            "the URL's host comes from data, so `headers` go only to the probe's `hosts`; add hosts = [\"example.com\"]",
        );
        let is_host = |host: &String| !host.is_empty() && !host.contains(['/', ' ']);
        conflicts.add_if(
            !self.hosts.iter().all(is_host),
            "hosts",
            "write each host without a scheme or path, like \"example.com\"",
        );
    }

    fn method(&self) -> Result<Method, String> {
        let default = if self.body.is_some() { "POST" } else { "GET" };
        let name = self.method.as_deref().unwrap_or(default).to_ascii_uppercase();
        Method::from_bytes(name.as_bytes()).map_err(|_| format!("`{name}` is not an HTTP method"))
    }

    pub(super) fn request(&self, setting: &ReadContext, own_url: Option<&str>) -> Result<HttpRequest, String> {
        let scope = &setting.scope;
        let text = match &self.url {
            Some(url) => url.render(scope).map_err(|cause| format!("`url`: {cause}"))?,
            None => own_url.ok_or("there is no `url`; add that column, or name it in `fields`")?.to_owned(),
        };
        if text.split_whitespace().skip(1).any(|word| word.contains("://")) {
            return Err(format!("{} is more than one URL", quote(&text.into())));
        }
        let url = address::parse_web_url(&text).map_err(|wrong| format!("the URL {} {wrong}", quote(&text.into())))?;
        let chosen = if self.has_fixed_origin() {
            ChosenBy::Config
        } else if setting.private_hosts.trusts_items {
            ChosenBy::TrustedData
        } else {
            ChosenBy::Data
        };
        self.reach(&url, chosen, &setting.private_hosts).check_url(&url)?;
        if chosen == ChosenBy::Data && self.would_expose_headers(&url, &setting.private_hosts) {
            let server = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
            let step = UpgradeStep::PLAIN_HTTP;
            return Err(format!(
                "`headers` are not sent in the clear to a URL from data; use https://, or write \"{server}\" in `hosts` {step}"
            ));
        }
        let header_value = |(name, value): (&String, &Template<InText>)| {
            let value = value.render(scope).map_err(|cause| format!("the header `{name}`: {cause}"))?;
            http::header(name, &value).map(|_| value)
        };
        let body = self.body.as_ref().map(|body| body.render(scope)).transpose();
        Ok(HttpRequest {
            url,
            chosen,
            header_values: self.headers.iter().map(header_value).collect::<Result<_, _>>()?,
            body: body.map_err(|cause| format!("`body`: {cause}"))?.map(Into::into),
        })
    }

    fn lists_host(&self, url: &Url) -> bool {
        self.hosts.iter().any(|pattern| reach::is_at_host(url, pattern))
    }

    /// Whether the URL would take the headers over the internet without TLS, and the operator has not asked for that.
    fn would_expose_headers(&self, url: &Url, private_hosts: &PrivateHosts) -> bool {
        let has_public_name =
            url.domain().is_some_and(|name| name.contains('.')) && private_hosts.reach(url) != Reach::AnyPrivate;
        let lists_port = self.hosts.iter().any(|pattern| pattern.contains(':') && reach::is_at_host(url, pattern));
        url.scheme() == "http" && has_public_name && !self.headers.is_empty() && self.lists_host(url) && !lists_port
    }

    fn reach(&self, url: &Url, chosen: ChosenBy, private_hosts: &PrivateHosts) -> Reach {
        match chosen {
            ChosenBy::Config => Reach::Anywhere,
            ChosenBy::Data if !self.lists_host(url) => private_hosts.reach(url),
            ChosenBy::Data | ChosenBy::TrustedData => Reach::AnyPrivate,
        }
    }

    fn header_map(&self, request: &HttpRequest) -> Result<HeaderMap, String> {
        if request.chosen != ChosenBy::Config && !self.lists_host(&request.url) {
            return Ok(HeaderMap::new());
        }
        self.headers.keys().zip(&request.header_values).map(|(name, value)| http::header(name, value)).collect()
    }

    /// Follows redirects by hand: reqwest would take custom headers and the body to any host.
    pub(super) async fn fetch(
        &self,
        request: &HttpRequest,
        private_hosts: &PrivateHosts,
        most: ByteSize,
    ) -> Result<Page, String> {
        let (mut url, mut chosen, mut method) = (request.url.clone(), request.chosen, self.method()?);
        let (mut headers, mut body) = (self.header_map(request)?, request.body.as_deref());
        for _ in 0..=MAX_REDIRECTS {
            let reach = self.reach(&url, chosen, private_hosts);
            reach.check_url(&url)?;
            http::check_before_proxy(&url, &reach).await?;
            let client = http::client_for(&url, self.ca_file.as_ref(), reach)?;
            let mut sending = client.request(method.clone(), url.clone());
            if let Some(body) = body {
                sending = sending.header(CONTENT_TYPE, content_type(body)).body(body.to_owned());
            }
            let mut response = sending.headers(headers.clone()).send().await.map_err(http::describe)?;
            let status = response.status();
            let location =
                response.headers().get(LOCATION).filter(|_| matches!(status.as_u16(), 301..=303 | 307 | 308));
            let Some(location) = location else {
                let bytes =
                    if method == Method::HEAD { Vec::new() } else { http::read_body(&mut response, most).await? };
                let moved_from = (url != request.url).then(|| request.url.clone());
                let headers = std::mem::take(response.headers_mut());
                return Ok(Page::new(status.as_u16(), url, moved_from, headers, bytes, self.encoding));
            };
            let next = url
                .join(&String::from_utf8_lossy(location.as_bytes()))
                .map_err(|error| format!("a redirect's target is no URL: {error}"))?;
            if !matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
                && method != Method::HEAD
            {
                (method, body) = (Method::GET, None);
            }
            if next.origin() != url.origin() {
                if body.is_some() {
                    return Err(format!(
                        "the request's body is not sent on to {}",
                        next.origin().ascii_serialization()
                    ));
                }
                // Through a proxy, the peer is the proxy.
                let peer = response.remote_addr().filter(|_| !http::may_be_proxied(&url)).map(|peer| peer.ip());
                let is_private = address::literal_address(&url).or(peer).is_some_and(reach::is_private);
                chosen = chosen.after_redirect(is_private);
                headers = HeaderMap::new();
            }
            url = next;
        }
        Err(format!("more than {MAX_REDIRECTS} redirects"))
    }

    pub(super) async fn list(
        &self,
        setting: &ReadContext,
        pick: Option<&Expr>,
        limits: Limits,
    ) -> Result<Rows, String> {
        let first = self.request(setting, None)?;
        let (mut request, mut all, mut room) = (first.clone(), Rows::default(), limits.max_size.0);
        let mut visited = HashSet::new();
        while visited.insert(request.url.clone()) && visited.len() <= MAX_PAGES {
            let on_page =
                |cause: String| if visited.len() > 1 { format!("page {}: {cause}", visited.len()) } else { cause };
            let page = self.fetch(&request, &setting.private_hosts, limits.max_size).await.map_err(on_page)?;
            room = room.checked_sub(page.size() as u64).ok_or_else(|| limits.too_large("the sum of the pages"))?;
            let (scope, pick, next) = (setting.scope.clone(), pick.cloned(), self.next.clone());
            let (rows, next) = blocking(move || read_page(page, &scope, pick, next)).await.map_err(on_page)?;
            all.append(rows)?;
            let Some(url) = next else { return Ok(all) };
            request.chosen = if url.origin() == first.url.origin() { first.chosen } else { ChosenBy::Data };
            request.url = url;
        }
        Err(match visited.len() {
            pages if pages > MAX_PAGES => format!("there are more than the limit of {MAX_PAGES} pages"),
            pages => format!("after page {pages}, `next` leads back to a page that was already read"),
        })
    }
}

fn content_type(body: &str) -> HeaderValue {
    HeaderValue::from_static(match body.trim_start() {
        json if json.starts_with(['{', '[']) => "application/json",
        form if form.contains('=') && !form.contains(' ') => "application/x-www-form-urlencoded",
        _ => "text/plain; charset=utf-8",
    })
}

/// A page's items, and where the next page is.
fn read_page(page: Page, scope: &Scope, pick: Option<Expr>, next: Option<Expr>) -> Result<(Rows, Option<Url>), String> {
    let (status, url, links_on) = (page.status, page.url.clone(), page.next_link().is_some());
    let own_rows = if pick.is_none() && page.is_success() { Some(page.rows()?) } else { None };
    let seen = ProbeResult::of_page(page);
    if !(200..300).contains(&status) {
        return Err(format!("HTTP {status}{}", seen.excerpt(160).map(|text| format!(": {text}")).unwrap_or_default()));
    }
    let rows = match pick {
        Some(pick) => Rows::picked(&pick, scope, seen.result.clone())?,
        None => own_rows.unwrap_or_default(),
    };
    let Some(next) = next else {
        let advice = "there are more pages; set next = \"result.next_link\" to read them, or next = \"none\" to audit only the first";
        return if links_on { Err(advice.into()) } else { Ok((rows, None)) };
    };
    let target = next.eval(&scope.with("result", seen.result)).map_err(|cause| format!("`next`: {cause}"))?;
    if !is_given(&target) || !target.is_true() {
        return Ok((rows, None));
    }
    let joined = as_text(&target).ok().filter(|_| target.as_str().is_some()).and_then(|text| url.join(&text).ok());
    Ok((rows, Some(joined.ok_or_else(|| format!("`next` gave {}, which is not a URL", quote(&target)))?)))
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
