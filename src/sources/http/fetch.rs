//! Sends one HTTP request and follows its redirects.
//!
//! Redirects are followed here and not by reqwest, which would take custom headers and the body to any host.

use std::sync::Arc;

use cookie_store::CookieStore;
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, COOKIE, HeaderMap, HeaderValue, LOCATION, SET_COOKIE},
};
use url::Url;

use super::{
    reader::HttpReader,
    refresh::refresh_of,
    request::{ChosenBy, HttpRequest, Purpose},
};
use crate::{
    expr::BodyType,
    model::setting::ByteSize,
    sources::error::{HttpError, ReadError},
    transport::{
        Page, address, http,
        reach::{self, PrivateHosts},
    },
};

const MAX_REDIRECTS: usize = 10;
/// What a browser accepts. Some servers answer 404 to a request that does not ask for HTML.
const ACCEPT_OF_VISITOR: HeaderValue =
    HeaderValue::from_static("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8");
/// A file up to this size is read even if nothing needs it, because it may be an error page of the wrong type.
const SMALL_FILE_BYTES: u64 = 64 << 10;

/// One request in a chain of redirects.
struct Hop<'a> {
    url: Url,
    chosen_by: ChosenBy,
    method: Method,
    headers: HeaderMap,
    body: Option<&'a str>,
    /// The cookies that earlier answers in the chain have set.
    cookies: CookieStore,
}

/// A server, with the client that may reach it and the headers that it may be sent.
pub struct Endpoint {
    pub client: Client,
    pub url: Url,
    pub headers: HeaderMap,
}

impl HttpReader {
    pub async fn endpoint(&self, request: &HttpRequest, private_hosts: &PrivateHosts) -> Result<Endpoint, ReadError> {
        let client = self.client(&request.url, request.chosen_by, private_hosts).await?;
        Ok(Endpoint { client, url: request.url.clone(), headers: self.headers_for(request)? })
    }

    /// Returns a client that connects only to the addresses that a request to `url` may reach.
    async fn client(&self, url: &Url, chosen_by: ChosenBy, private_hosts: &PrivateHosts) -> Result<Client, ReadError> {
        let reach = self.reach(url, chosen_by, private_hosts);
        reach.check_url(url).map_err(ReadError::Transport)?;
        http::check_before_proxy(url, &reach).await.map_err(ReadError::Transport)?;
        http::reader_client_for(url, self.ca_file.as_ref(), reach).map_err(ReadError::Transport)
    }

    /// Returns the final answer to a request, whatever its status.
    pub async fn fetch(
        &self,
        request: &HttpRequest,
        private_hosts: &PrivateHosts,
        max_size: ByteSize,
    ) -> Result<Page, ReadError> {
        let mut hop = Hop {
            url: request.url.clone(),
            chosen_by: request.chosen_by,
            method: self.method()?,
            headers: self.headers_for(request)?,
            body: request.body.as_deref(),
            cookies: CookieStore::default(),
        };
        let as_visitor = request.purpose.as_visitor && matches!(hop.method, Method::GET | Method::HEAD);
        let mut notice = None;

        for _ in 0..=MAX_REDIRECTS {
            let mut response = self.send(&hop, as_visitor, private_hosts).await?;
            if let Some(location) = redirect_location(&response) {
                let location = String::from_utf8_lossy(location.as_bytes());
                let target = hop.url.join(&location).map_err(HttpError::InvalidRedirect)?;
                hop.follow(target, response.headers(), &response)?;
                continue;
            }

            let body = if hop.method == Method::HEAD {
                None
            } else {
                read_needed_body(&mut response, request.purpose, max_size).await.map_err(ReadError::Transport)?
            };
            let redirected_from = (hop.url != request.url).then(|| request.url.clone());
            let headers = std::mem::take(response.headers_mut());
            let status = response.status().as_u16();
            let mut page = Page::new(status, hop.url.clone(), redirected_from, headers, body, self.encoding);

            let refresh = if as_visitor { refresh_of(&page) } else { None };
            let Some(refresh) = refresh else {
                page.notice = notice;
                return Ok(page);
            };
            hop.follow(refresh.target, &page.headers, &response)?;
            if refresh.is_delayed {
                notice = Some(Arc::new(page));
            }
        }
        Err(HttpError::TooManyRedirects { limit: MAX_REDIRECTS }.into())
    }

    async fn send(&self, hop: &Hop<'_>, as_visitor: bool, private_hosts: &PrivateHosts) -> Result<Response, ReadError> {
        let client = self.client(&hop.url, hop.chosen_by, private_hosts).await?;
        let mut builder = client.request(hop.method.clone(), hop.url.clone());
        if let Some(body) = hop.body {
            builder = builder.header(CONTENT_TYPE, BodyType::of(body).content_type()).body(body.to_owned());
        }
        if as_visitor {
            builder = builder.header(ACCEPT, ACCEPT_OF_VISITOR);
        }
        // The configured headers come last, so that they replace those above.
        send(builder.headers(hop.headers_with_cookies())).await
    }
}

pub async fn send(request: RequestBuilder) -> Result<Response, ReadError> {
    match request.send().await {
        Ok(response) => Ok(response),
        Err(error) if http::is_shortage(&error) => Err(ReadError::NoSocket),
        Err(error) => Err(ReadError::Transport(http::describe(error))),
    }
}

impl Hop<'_> {
    /// Returns the configured headers, with the chain's cookies after any that are configured.
    fn headers_with_cookies(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        let pairs = self.cookies.get_request_values(&self.url);
        let received: Vec<String> = pairs.map(|(name, value)| format!("{name}={value}")).collect();
        if received.is_empty() {
            return headers;
        }

        let configured = headers.get(COOKIE).map(HeaderValue::as_bytes);
        let all: Vec<&[u8]> = configured.into_iter().chain(received.iter().map(String::as_bytes)).collect();
        let mut joined = HeaderValue::from_bytes(&all.join(&b"; "[..])).expect("parts of header values make one");
        joined.set_sensitive(true);
        headers.insert(COOKIE, joined);
        headers
    }

    /// Turns this request into the one that a redirect asks for. `headers` are those of the redirect.
    fn follow(&mut self, target: Url, headers: &HeaderMap, response: &Response) -> Result<(), HttpError> {
        for cookie in headers.get_all(SET_COOKIE) {
            // A browser ignores a cookie that it cannot read or must not accept.
            let _ = self.cookies.parse(&String::from_utf8_lossy(cookie.as_bytes()), &self.url);
        }

        let keeps_method = matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        if !keeps_method && self.method != Method::HEAD {
            self.method = Method::GET;
            self.body = None;
        }

        if target.origin() != self.url.origin() {
            if self.body.is_some() {
                return Err(HttpError::BodyToOtherOrigin { origin: target.origin().ascii_serialization() });
            }
            self.chosen_by = self.chosen_by.after_redirect(is_from_private_address(&self.url, response));
            self.headers = HeaderMap::new();
        }

        self.url = target;
        Ok(())
    }
}

/// Reads the body, or returns `None` for one that nothing needs and that would be costly or impossible to read.
async fn read_needed_body(
    response: &mut Response,
    purpose: Purpose,
    max_size: ByteSize,
) -> Result<Option<Vec<u8>>, String> {
    if let Err(undecodable) = http::check_decoded(response.headers()) {
        let status_says_enough = !purpose.reads_body && !response.status().is_success();
        return if status_says_enough { Ok(None) } else { Err(undecodable) };
    }

    if !purpose.reads_body && is_large_file(response, max_size) {
        // The first bytes show that the server has the file, and not just its headers.
        let first_bytes = response.chunk().await.map_err(http::describe)?;
        return Ok(first_bytes.is_none().then(Vec::new));
    }
    http::read_body(response, max_size).await.map(Some)
}

/// Tells whether the answer is a download, and not a page that could turn out to be a notice.
fn is_large_file(response: &Response, max_size: ByteSize) -> bool {
    let size = response.content_length();
    if http::is_media(response.headers()) {
        return size.is_none_or(|size| size > SMALL_FILE_BYTES.min(max_size.0));
    }
    !http::content_type(response.headers()).contains("html") && size.is_some_and(|size| size > max_size.0)
}

/// Returns the `Location` header, if the response is a redirect.
fn redirect_location(response: &Response) -> Option<&HeaderValue> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    if is_redirect { response.headers().get(LOCATION) } else { None }
}

/// Whether the server that answered a request to `url` is known to have a private address.
fn is_from_private_address(url: &Url, response: &Response) -> bool {
    if let Some(address) = address::literal_address(url) {
        return reach::is_private(address);
    }
    // Through a proxy, the peer's address is that of the proxy.
    !http::may_be_proxied(url) && response.remote_addr().is_some_and(|peer| reach::is_private(peer.ip()))
}
