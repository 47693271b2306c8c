//! Lists the items of an `http` source, page by page.

use std::{collections::HashSet, sync::Arc};

use url::Url;

use super::reader::HttpReader;
use crate::{
    expr::{
        Expr, Scope, Value,
        value::{as_text, is_given, quote},
    },
    formats::Rows,
    model::text::excerpt,
    sources::{
        context::ReadContext,
        error::{HttpError, ReadError},
        limits::Limits,
    },
    transport::{Page, isolation::compute},
};

pub(super) const MAX_PAGES: usize = 10_000;
/// How much of an error page's text is quoted.
const ERROR_EXCERPT_LENGTH: usize = 160;

struct ParsedPage {
    rows: Rows,
    next_url: Option<Url>,
}

impl HttpReader {
    /// Lists the items on every page, or those that `picker` picks from each.
    pub async fn list(&self, context: &ReadContext, picker: Option<&Expr>, limits: Limits) -> Result<Rows, ReadError> {
        if self.reads_feed() {
            return self.list_feed(context, limits).await;
        }
        let first = self.request(context, None)?;
        let mut request = first.clone();
        let mut all_rows = Rows::default();
        let mut total_size = 0;
        let mut visited = HashSet::new();

        loop {
            let is_new = visited.insert(request.url.clone());
            let page_number = visited.len();
            if !is_new {
                return Err(HttpError::PageLoop { page: page_number }.into());
            }
            if page_number > MAX_PAGES {
                return Err(HttpError::TooManyPages { limit: MAX_PAGES }.into());
            }

            let fetched = self.fetch(&request, &context.private_hosts, limits.max_size).await;
            let page = fetched.map_err(|cause| on_page(page_number, cause))?;
            total_size += page.size() as u64;
            if total_size > limits.max_size.0 {
                return Err(limits.too_large("the sum of the pages"));
            }

            let scope = context.scope.clone();
            let picker = picker.cloned();
            let next = self.next.clone();
            let parsed = compute(move || parse_page(page, &scope, picker, next)).await;
            let ParsedPage { rows, next_url } = parsed.map_err(|cause| on_page(page_number, cause))?;
            all_rows.append(rows)?;

            let Some(next_url) = next_url else { return Ok(all_rows) };
            request = first.leading_to(next_url);
        }
    }
}

/// Adds the page's number to an error, unless it is the first page.
fn on_page(page: usize, cause: ReadError) -> ReadError {
    if page > 1 { ReadError::OnPage { page, cause: cause.into() } } else { cause }
}

fn parse_page(page: Page, scope: &Scope, picker: Option<Expr>, next: Option<Expr>) -> Result<ParsedPage, ReadError> {
    if !page.is_success() {
        return Err(status_error(&page).into());
    }

    let page = Arc::new(page);
    let result = Value::from_dyn_object(page.clone());
    let rows = match picker {
        Some(picker) => Rows::picked(&picker, scope, result.clone())?,
        None if page.is_xml() => return Err(HttpError::XmlWithoutFormat.into()),
        None => page.rows().map_err(ReadError::Transport)?,
    };

    let next_url = match next {
        Some(next) => evaluate_next(&next, &scope.with("result", result), &page.url)?,
        // Auditing only the first page must be the operator's choice, not an accident.
        None if page.next_link().is_some() => return Err(HttpError::UnreadPages.into()),
        None => None,
    };
    Ok(ParsedPage { rows, next_url })
}

pub(super) fn status_error(page: &Page) -> HttpError {
    let text = page.text().as_str().map(|text| excerpt(text, ERROR_EXCERPT_LENGTH));
    HttpError::Status { status: page.status, excerpt: text.filter(|text| !text.is_empty()) }
}

/// Returns the URL that `next` gives, resolved against `base`, or `None` after the last page.
fn evaluate_next(next: &Expr, scope: &Scope, base: &Url) -> Result<Option<Url>, ReadError> {
    let target = next.eval(scope).map_err(|cause| ReadError::Setting { key: "next", cause })?;
    if !is_given(&target) || !target.is_true() {
        return Ok(None);
    }

    // A number could be read as a relative URL, but is far likelier to be a page number or a cursor.
    if target.as_str().is_some()
        && let Ok(text) = as_text(&target)
        && let Ok(url) = base.join(&text)
    {
        return Ok(Some(url));
    }
    Err(HttpError::NextIsNoUrl { quoted: quote(&target) }.into())
}
