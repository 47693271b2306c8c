//! An HTTP request with its templates filled in.

use url::Url;

use crate::transport::{address, reach};

/// Who chose a URL's host. That decides which addresses it may reach, and whether it gets the headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ChosenBy {
    Config,
    /// An `inline` item, or a redirect from a private server that the operator chose. The host may be private.
    TrustedData,
    Data,
}

impl ChosenBy {
    /// Returns who counts as having chosen the target of a redirect to another origin.
    pub fn after_redirect(self, is_from_private_address: bool) -> ChosenBy {
        if self != ChosenBy::Data && is_from_private_address { ChosenBy::TrustedData } else { ChosenBy::Data }
    }
}

/// What the answer to a request is needed for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Purpose {
    /// Whether to get what a visitor would: to ask for HTML first, and to follow a page that only redirects.
    pub as_visitor: bool,
    /// Whether anything reads the body. If nothing does, a large file is not downloaded.
    pub reads_body: bool,
}

impl Purpose {
    /// The whole answer is needed, just as the server gives it.
    pub const DATA: Purpose = Purpose { as_visitor: false, reads_body: true };
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HttpRequest {
    pub(in crate::sources) purpose: Purpose,
    pub(in crate::sources) url: Url,
    pub(super) chosen_by: ChosenBy,
    /// The values of the reader's `headers`, in their order.
    pub(super) header_values: Box<[String]>,
    pub(super) body: Option<Box<str>>,
}

impl HttpRequest {
    /// Returns the request for a URL that the answer to this one has named, such as its next page.
    pub(super) fn leading_to(&self, url: Url) -> HttpRequest {
        let chosen_by = if url.origin() == self.url.origin() { self.chosen_by } else { ChosenBy::Data };
        HttpRequest { url, chosen_by, ..self.clone() }
    }

    pub fn authority(&self) -> &str {
        reach::authority(&self.url)
    }

    /// Returns the URL without any credentials in it.
    pub fn display_url(&self) -> String {
        address::show(&self.url)
    }
}
