//! Reads the posts of an RSS, Atom or JSON feed, or of a sitemap, as rows with the same four columns.

use std::{borrow::Cow, io::Read, sync::LazyLock};

use feed_rs::model::Entry;
use flate2::read::MultiGzDecoder;
use url::Url;

use super::{
    error::{FeedError, FormatError},
    rows::Rows,
    sitemap::{self, Xml},
};
use crate::{
    expr::{Columns, Record, Value},
    model::{setting::ByteSize, stamp},
};

/// The sitemap protocol's own limit on one file, after decompression.
pub const DEFAULT_MAX_SIZE: ByteSize = ByteSize(50 << 20);
const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";

pub enum Feed {
    Posts(Rows),
    /// A sitemap index, with the URLs of its sitemaps. Each is listed once.
    Index(Vec<String>),
}

impl Feed {
    /// Parses a feed or a sitemap, gzipped or not. Relative links start at `base`.
    pub fn parse(bytes: &[u8], base: Option<&Url>, max_size: ByteSize) -> Result<Feed, FormatError> {
        let bytes = decompress(bytes, max_size)?;
        // Templates often print empty lines first, and a declaration is only found at the very start.
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
        if bytes.is_empty() {
            return Err(FormatError::EmptyFile);
        }
        if bytes.starts_with(b"{") {
            return parse_entries(bytes, base).map(Feed::Posts);
        }

        match sitemap::read(bytes, base)? {
            Xml::Sitemap(rows) => Ok(Feed::Posts(rows)),
            Xml::Index(urls) => Ok(Feed::Index(urls)),
            Xml::Feed => parse_entries(bytes, base).map(Feed::Posts),
        }
    }

    /// Returns the posts of a sitemap that an index lists. The protocol allows no index there, and refusing one also
    /// ends every loop.
    pub fn into_listed_posts(self) -> Result<Rows, FormatError> {
        match self {
            Feed::Posts(rows) => Ok(rows),
            Feed::Index(_) => Err(FeedError::NestedIndex.into()),
        }
    }
}

/// Drops each post whose id an earlier one has. Generators do repeat pages, as in two sitemaps of one index.
pub fn without_repeats(mut rows: Rows) -> Rows {
    #[allow(clippy::mutable_key_type, reason = "the ids are text, which never changes")]
    let mut seen = std::collections::HashSet::with_capacity(rows.items.len());
    rows.items.retain(|row| row.get_attr("id").is_ok_and(|id| id.is_none() || seen.insert(id)));
    rows
}

/// Makes the row of one post. A post that has no id of its own is known by its URL.
pub(super) fn post(id: Option<&str>, url: Option<&str>, title: Option<&str>, published_at: Option<&str>) -> Value {
    static COLUMNS: LazyLock<Columns> = LazyLock::new(|| Record::columns(["id", "url", "title", "published_at"]));

    let cell = |text: Option<&str>| Value::from(text.map(str::trim).filter(|text| !text.is_empty()));
    let url = cell(url);
    let id = Some(cell(id)).filter(|id| !id.is_none()).unwrap_or_else(|| url.clone());
    Record::row(&COLUMNS, vec![id, url, cell(title), cell(published_at)])
}

/// Resolves a link that is relative. Any other stays exactly as it is written.
pub(super) fn absolute<'a>(link: &'a str, base: Option<&Url>) -> Cow<'a, str> {
    let link = link.trim();
    let is_relative = !link.is_empty() && !link.contains("://");
    match base.filter(|_| is_relative).and_then(|base| base.join(link).ok()) {
        Some(url) => Cow::Owned(url.into()),
        None => Cow::Borrowed(link),
    }
}

fn decompress(bytes: &[u8], max_size: ByteSize) -> Result<Cow<'_, [u8]>, FeedError> {
    if !bytes.starts_with(GZIP_SIGNATURE) {
        return Ok(bytes.into());
    }
    let mut plain = Vec::new();
    // One byte more than the limit shows that it was passed.
    MultiGzDecoder::new(bytes).take(max_size.0.saturating_add(1)).read_to_end(&mut plain).map_err(FeedError::Gzip)?;
    if plain.len() as u64 > max_size.0 {
        return Err(FeedError::TooLarge { max_size });
    }
    Ok(plain.into())
}

fn parse_entries(bytes: &[u8], base: Option<&Url>) -> Result<Rows, FormatError> {
    // The parser's own ids hash the title or are random, so an edited post would look like a new one.
    let parser = feed_rs::parser::Builder::new().id_generator(|_, _, _| String::new()).build();
    let feed = parser.parse(bytes).map_err(FeedError::Unparsable)?;

    let mut rows = Rows::empty_table();
    for (entry, number) in feed.entries.iter().zip(1..) {
        let url = page_of(entry).map(|link| absolute(link, base));
        if url.is_none() && entry.id.is_empty() {
            rows.add_flaw(FeedError::Nameless { number }.to_string());
            continue;
        }
        let title = entry.title.as_ref().map(|title| title.content.as_str());
        let published_at = entry.published.or(entry.updated).map(stamp);
        rows.push(post(Some(&entry.id), url.as_deref(), title, published_at.as_deref()))?;
    }
    Ok(rows)
}

/// Returns the link to the post itself, and not to its comments. RSS may give that only as the `guid`, and a podcast may
/// have only its sound file.
fn page_of(entry: &Entry) -> Option<&str> {
    let mut pages = entry.links.iter().filter(|link| link.target.is_none());
    let page = pages.find(|link| link.rel.as_deref().is_none_or(|rel| rel == "alternate"));
    let permalink = Some(entry.id.as_str()).filter(|id| id.starts_with("http://") || id.starts_with("https://"));
    let enclosure = || entry.media.iter().flat_map(|media| &media.content).find_map(|content| content.url.as_ref());
    page.map(|link| link.href.as_str()).or(permalink).or_else(|| enclosure().map(Url::as_str))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posts(text: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
        let base = Url::parse("https://blog.example/feed").unwrap();
        let feed = Feed::parse(text.as_ref(), Some(&base), DEFAULT_MAX_SIZE).and_then(Feed::into_listed_posts);
        let rows = without_repeats(feed.map_err(|error| error.to_string())?);
        let cells =
            |row: &Value| ["id", "url", "title", "published_at"].map(|key| row.get_attr(key).unwrap().to_string());
        Ok(rows.items.iter().map(|row| cells(row).join(" | ")).collect())
    }

    #[test]
    fn each_format_gives_the_same_columns() {
        let rss = "\n<?xml version='1.0'?><rss version='2.0'><channel><item><title>A &amp; B</title>
            <comments>https://blog.example/a#c</comments><link>/a</link>
            <pubDate>Tue, 05 Jan 2027 08:00:00 +0800</pubDate></item>
            <item><guid>https://blog.example/?p=2</guid></item></channel></rss>";
        assert_eq!(
            posts(rss).unwrap(),
            [
                "https://blog.example/a | https://blog.example/a | A & B | 2027-01-05T00:00:00Z",
                "https://blog.example/?p=2 | https://blog.example/?p=2 | None | None"
            ]
        );

        let atom = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><id>tag:1</id><title>A</title>
            <link rel='replies' href='/c'/><link href='/a'/><updated>2027-01-05T00:00:00Z</updated></entry></feed>";
        let json = r#"{"version": "https://jsonfeed.org/version/1.1", "title": "t",
            "items": [{"id": "tag:1", "url": "/a", "title": "A", "date_published": "2027-01-05T00:00:00Z"}]}"#;
        for text in [atom, json] {
            assert_eq!(posts(text).unwrap(), ["tag:1 | https://blog.example/a | A | 2027-01-05T00:00:00Z"]);
        }
    }

    #[test]
    fn a_sitemap_lists_each_page_once_and_not_its_images() {
        let sitemap = "<urlset><url><image:image><image:loc>/i.png</image:loc><image:title>I</image:title></image:image>
            <loc>\n https://blog.example/?a=1&amp;b=2&c </loc><lastmod>2027-01-06</lastmod>
            <news:news><news:publication_date>2027-01-05</news:publication_date><news:title><![CDATA[标题]]></news:title>
            </news:news></url><url><loc>/b</loc></url><url><loc>/b</loc></url></urlset>";
        assert_eq!(
            posts(sitemap).unwrap(),
            [
                "https://blog.example/?a=1&b=2&c | https://blog.example/?a=1&b=2&c | 标题 | 2027-01-05",
                "https://blog.example/b | https://blog.example/b | None | None"
            ]
        );
    }

    #[test]
    fn the_declared_encoding_is_used() {
        let text = "<?xml version='1.0' encoding='gb2312'?><rss version='2.0'><channel><item><guid>1</guid>
            <title>标题</title></item></channel></rss>";
        assert_eq!(posts(encoding_rs::GBK.encode(text).0).unwrap(), ["1 | None | 标题 | None"]);
    }

    #[test]
    fn what_is_no_whole_feed_is_refused_with_its_cause() {
        let deep = format!("<rss version='2.0'>{}", "<a>".repeat(100_000));
        let cases = [
            ("<rss version='2.0'><channel><item><guid>1</guid></item>", "cut short"),
            ("<urlset><url><loc>/a</loc></url>", "cut short"),
            ("<!DOCTYPE html><html><body>Sign in<br></body></html>", "<html>"),
            ("<!DOCTYPE a [<!ENTITY a 'x'><!ENTITY b '&a;&a;'>]><urlset>&b;</urlset>", "entities"),
            ("<sitemapindex><sitemap><loc>/feed</loc></sitemap></sitemapindex>", "another index"),
            (r#"{"error": "unauthorized"}"#, "not a usable feed"),
            ("Service unavailable", "not a feed"),
            (&deep, "deep"),
        ];
        for (text, cause) in cases {
            let error = posts(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
