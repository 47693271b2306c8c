//! Tells a redirect to a front page, a login or an error page from one to the post's new address.

use percent_encoding::percent_decode_str;
use url::Url;

use super::patterns::DATA;
use crate::transport::Page;

/// Tells whether a redirect ended at a front page, a login page or an error page.
pub fn redirected_away(page: &Page) -> bool {
    let Some(requested) = &page.redirected_from else { return false };
    let requested = UrlWords::of(requested);
    let reached = UrlWords::of(&page.url);

    let ended_at_front_page = reached.is_front_page() && !requested.is_front_page();
    ended_at_front_page || (reached.names_block_page_unlike(&requested) && !reached.keeps_slug_of(&requested))
}

pub fn is_sign_in_url(url: &Url) -> bool {
    let words = UrlWords::of(url);
    words.segments.iter().chain([&words.host]).any(|word| DATA.redirects.sign_in.contains(word))
}

/// The words of a URL, in the form that `config/pages.toml` describes.
struct UrlWords {
    /// The first label of the host.
    host: String,
    /// The segments of the path, followed by those of a route in the fragment, as in `/#/posts/1`.
    segments: Vec<String>,
    /// The last segment, if it is a post's title of several words.
    slug: Option<String>,
    parameter_names: Vec<String>,
    parameter_values: Vec<String>,
}

impl UrlWords {
    fn of(url: &Url) -> UrlWords {
        let route = url.fragment().and_then(|fragment| fragment.trim_start_matches('!').strip_prefix('/'));
        let route = route.and_then(|route| route.split('?').next()).unwrap_or("");
        let segments: Vec<&str> = url.path().split('/').chain(route.split('/')).filter(|s| !s.is_empty()).collect();

        UrlWords {
            host: word_of(url.host_str().unwrap_or("")),
            slug: segments.last().filter(|segment| segment.contains('-')).map(|segment| word_of(segment)),
            segments: segments.into_iter().map(word_of).collect(),
            parameter_names: url.query_pairs().map(|(name, _)| word_of(&name)).collect(),
            parameter_values: url.query_pairs().map(|(_, value)| word_of(&value)).collect(),
        }
    }

    fn has(&self, word: &String) -> bool {
        let lists = [&self.segments, &self.parameter_names, &self.parameter_values];
        self.host == *word || lists.iter().any(|words| words.contains(word))
    }

    fn is_front_page(&self) -> bool {
        let words = &DATA.redirects;
        self.segments.iter().all(|segment| words.front_pages.contains(segment))
            && !self.parameter_names.iter().any(|name| words.post_parameters.contains(name))
    }

    /// Tells whether a word marks a block page. One that `requested` has too may just be what the post is about.
    fn names_block_page_unlike(&self, requested: &UrlWords) -> bool {
        let words = &DATA.redirects;
        let is_new = |word: &&String| !requested.has(word);

        let mut anywhere = self.segments.iter().chain([&self.host]).filter(is_new);
        anywhere.any(|word| words.sign_in.contains(word) || words.anywhere.contains(word))
            || self.segments.last().filter(is_new).is_some_and(|word| words.last_segment.contains(word))
            || Some(&self.host).filter(is_new).is_some_and(|word| words.hosts.contains(word))
            || self.parameter_names.iter().filter(is_new).any(|name| words.error_parameters.contains(name))
    }

    /// Tells whether the post has only moved, as into a category that is called "auth".
    fn keeps_slug_of(&self, requested: &UrlWords) -> bool {
        self.slug.is_some() && self.slug == requested.slug && self.host == requested.host
    }
}

/// Returns a part of a URL in lower case, without its extension and without what separates its words.
fn word_of(part: &str) -> String {
    let decoded = percent_decode_str(part).decode_utf8_lossy();
    let name = decoded.split(['.', ';']).next().unwrap_or("");
    name.replace(['-', '_', ' ', '+'], "").to_lowercase()
}
