//! Sends one HTTP request and follows its redirects.
//!
//! Redirects are followed here and not by reqwest, which would take custom headers and the body to any host.

use reqwest::{
    Method, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
};
use url::Url;

use super::{
    reader::HttpReader,
    request::{ChosenBy, HttpRequest},
};
use crate::{
    model::setting::ByteSize,
    sources::error::{HttpError, ReadError},
    transport::{
        Page, address, http,
        reach::{self, PrivateHosts},
    },
};

const MAX_REDIRECTS: usize = 10;

/// One request in a chain of redirects.
struct Hop<'a> {
    url: Url,
    chosen_by: ChosenBy,
    method: Method,
    headers: HeaderMap,
    body: Option<&'a str>,
}

impl HttpReader {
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
        };

        for _ in 0..=MAX_REDIRECTS {
            let mut response = self.send(&hop, private_hosts).await?;
            if let Some(location) = redirect_location(&response) {
                hop.follow(location, &response)?;
                continue;
            }

            let bytes = if hop.method == Method::HEAD {
                Vec::new()
            } else {
                http::read_body(&mut response, max_size).await.map_err(ReadError::Transport)?
            };
            let redirected_from = (hop.url != request.url).then(|| request.url.clone());
            let headers = std::mem::take(response.headers_mut());
            return Ok(Page::new(response.status().as_u16(), hop.url, redirected_from, headers, bytes, self.encoding));
        }
        Err(HttpError::TooManyRedirects { limit: MAX_REDIRECTS }.into())
    }

    async fn send(&self, hop: &Hop<'_>, private_hosts: &PrivateHosts) -> Result<Response, ReadError> {
        let reach = self.reach(&hop.url, hop.chosen_by, private_hosts);
        reach.check_url(&hop.url).map_err(ReadError::Transport)?;
        http::check_before_proxy(&hop.url, &reach).await.map_err(ReadError::Transport)?;
        let client = http::reader_client_for(&hop.url, self.ca_file.as_ref(), reach).map_err(ReadError::Transport)?;

        let mut builder = client.request(hop.method.clone(), hop.url.clone());
        if let Some(body) = hop.body {
            builder = builder.header(CONTENT_TYPE, guess_content_type(body)).body(body.to_owned());
        }
        // The configured headers come last, so that they replace the guessed content type.
        builder = builder.headers(hop.headers.clone());

        match builder.send().await {
            Ok(response) => Ok(response),
            Err(error) if http::is_shortage(&error) => Err(ReadError::NoSocket),
            Err(error) => Err(ReadError::Transport(http::describe(error))),
        }
    }
}

impl Hop<'_> {
    /// Turns this request into the one that a redirect asks for.
    fn follow(&mut self, location: &HeaderValue, response: &Response) -> Result<(), HttpError> {
        let location = String::from_utf8_lossy(location.as_bytes());
        let target = self.url.join(&location).map_err(HttpError::InvalidRedirect)?;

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

fn guess_content_type(body: &str) -> HeaderValue {
    let body = body.trim_start();
    let content_type = if body.starts_with(['{', '[']) {
        "application/json"
    } else if body.contains('=') && !body.contains(' ') {
        "application/x-www-form-urlencoded"
    } else {
        "text/plain; charset=utf-8"
    };
    HeaderValue::from_static(content_type)
}
