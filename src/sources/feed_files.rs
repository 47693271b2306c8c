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
    for url in urls {
        limits.check_time()?;
        let Some(path) = local_copy(&url, folder) else {
            let missing = FeedError::NoLocalSitemap { url: excerpt(&url, QUOTED_URL_CHARS) };
            return Err(ReadError::in_file(file.name(), FormatError::from(missing)));
        };
        let sitemap = file.sibling(path)?;
        rows.append(parse(&sitemap)?.into_listed_posts().map_err(|cause| ReadError::in_file(sitemap.name(), cause))?)?;
    }
    Ok(without_repeats(rows))
}

/// Finds the file that a site serves at `url`, given the folder of its index. The site may be served under a prefix, so
/// the start of the URL is dropped, a name at a time, until a file is found.
fn local_copy(url: &str, folder: &Path) -> Option<PathBuf> {
    let without_query = url.split(['?', '#']).next()?;
    let decoded = percent_decode_str(without_query).decode_utf8().ok()?;
    // Only plain names are kept, so that the index cannot lead out of its folder.
    let names: Vec<_> = Path::new(&*decoded).components().filter(|name| matches!(name, Component::Normal(_))).collect();
    (0..names.len()).map(|skipped| folder.join(PathBuf::from_iter(&names[skipped..]))).find(|path| path.is_file())
}
