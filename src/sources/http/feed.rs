//! Lists the posts of a feed or a sitemap over HTTP. A sitemap index is followed one level down.

use futures_util::{StreamExt, TryStreamExt, stream};
use url::Url;

use super::{
    paging::{MAX_PAGES, status_error},
    reader::HttpReader,
    request::HttpRequest,
};
use crate::{
    expr::value::quote,
    formats::{
        Rows,
        feed::{Feed, without_repeats},
    },
    sources::{
        context::ReadContext,
        error::{HttpError, ReadError},
        limits::Limits,
    },
    transport::{address, isolation::compute},
};

/// How many of an index's sitemaps are fetched at once. All of them must arrive within the one `timeout`.
const SITEMAPS_AT_ONCE: usize = 4;

impl HttpReader {
    pub(super) async fn list_feed(&self, context: &ReadContext, limits: Limits) -> Result<Rows, ReadError> {
        let first = self.request(context, None)?;
        let urls = match self.fetch_feed(&first, context, limits).await? {
            Feed::Posts(rows) => return Ok(without_repeats(rows)),
            Feed::Index(urls) => urls,
        };
        if urls.len() > MAX_PAGES {
            return Err(HttpError::TooManyPages { limit: MAX_PAGES }.into());
        }

        let reads = stream::iter(urls).map(|url| self.list_sitemap(url, &first, context, limits));
        let mut sitemaps = reads.buffered(SITEMAPS_AT_ONCE);
        let mut rows = Rows::empty_table();
        while let Some(more) = sitemaps.try_next().await? {
            rows.append(more)?;
        }
        Ok(compute(move || without_repeats(rows)).await)
    }

    async fn list_sitemap(
        &self,
        url: String,
        index: &HttpRequest,
        context: &ReadContext,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let url: Url = address::parse_web_url(&url)
            .map_err(|problem| HttpError::InvalidUrl { quoted: quote(&url.as_str().into()), problem })?;
        let request = index.leading_to(url);
        let posts = self.fetch_feed(&request, context, limits).await.and_then(|feed| Ok(feed.into_listed_posts()?));
        posts.map_err(|cause| ReadError::in_file(request.display_url(), cause))
    }

    async fn fetch_feed(
        &self,
        request: &HttpRequest,
        context: &ReadContext,
        limits: Limits,
    ) -> Result<Feed, ReadError> {
        let page = self.fetch(request, &context.private_hosts, limits.max_size).await?;
        if !page.is_success() {
            return Err(status_error(&page).into());
        }
        // A relative link must not inherit the credentials that the feed's own URL may have.
        let mut base = page.url.clone();
        let _ = base.set_password(None).and_then(|()| base.set_username(""));
        base.set_query(None);
        Ok(compute(move || Feed::parse(page.bytes(), Some(&base), limits.max_size)).await?)
    }
}
