//! Reads a feed or a sitemap from a file, and the sitemaps that an index lists from the files near it.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::{error::ReadError, file_facts::FileFacts, limits::Limits};
use crate::{
    formats::{
        FeedError, FormatError, Rows,
        feed::{Feed, without_repeats},
    },
    model::text::excerpt,
};

const QUOTED_URL_CHARS: usize = 200;

pub(super) fn read(file: &FileFacts, limits: Limits) -> Result<Rows, ReadError> {
    let parse = |file: &FileFacts| {
        let parsed = Feed::parse(&file.bytes()?, None, limits.max_size);
        parsed.map_err(|cause| ReadError::in_file(file.name(), cause))
    };
    let urls = match parse(file)? {
        Feed::Posts(rows) => return Ok(without_repeats(rows)),
        Feed::Index(urls) => urls,
    };

    let folder = file.path().parent().unwrap_or(file.path());
    let mut rows = Rows::empty_table();
    for (url, path) in urls.iter().zip(local_copies(&urls, folder)) {
        limits.check_time()?;
        if !path.is_file() {
            let missing = FeedError::NoLocalSitemap { url: excerpt(url, QUOTED_URL_CHARS) };
            return Err(ReadError::in_file(file.name(), FormatError::from(missing)));
        }
        let sitemap = file.sibling(path)?;
        rows.append(parse(&sitemap)?.into_listed_posts().map_err(|cause| ReadError::in_file(sitemap.name(), cause))?)?;
    }
    Ok(without_repeats(rows))
}

/// Returns the files that a site serves at these URLs, given the folder of its index.
///
/// The site may be served under a prefix. The same prefix is dropped from every URL, or a missing `zh/posts.xml` would
/// be taken for `posts.xml`. Of the prefixes that the URLs share, it is the shortest that leads to the most files.
fn local_copies(urls: &[String], folder: &Path) -> Vec<PathBuf> {
    let url_paths: Vec<PathBuf> = urls.iter().map(|url| plain_names(url)).collect();
    let Some(first) = url_paths.first() else { return Vec::new() };

    let under = |prefix: &Path| -> Option<Vec<PathBuf>> {
        url_paths.iter().map(|path| Some(folder.join(path.strip_prefix(prefix).ok()?))).collect()
    };
    // `ancestors` gives the longest prefix first, and among equals `max_by_key` takes the last.
    let candidates = first.ancestors().filter_map(under);
    candidates.max_by_key(|paths| paths.iter().filter(|path| path.is_file()).count()).unwrap_or_default()
}

/// Returns the names in a URL as a relative path. It has no `..`, so that an index cannot lead out of its folder.
fn plain_names(url: &str) -> PathBuf {
    let without_query = url.split(['?', '#']).next().unwrap_or(url);
    let decoded = percent_decode_str(without_query).decode_utf8_lossy();
    Path::new(&*decoded).components().filter(|name| matches!(name, Component::Normal(_))).collect()
}
