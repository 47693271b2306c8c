//! Recognises block pages: challenges, logins, error pages and placeholders that come in place of the requested page.
//!
//! The words and paths are in `config/pages.toml`. A page is parsed only if a quick search of its source finds one.

mod patterns;
mod redirects;

use std::sync::LazyLock;

use regex::Regex;

use self::patterns::{DATA, NOTICES};
pub use self::redirects::{is_sign_in_url, redirected_away};
use crate::{formats::html::Outline, model::text::excerpt, transport::Page};

// Lengths of text are in bytes, by which a Chinese character weighs about as much as it says.

/// A page with this much prose is an article, even if its title is that of an error page.
const ARTICLE_BYTES: usize = 1000;
/// A page with less prose than this has room for a notice and little else.
const NOTICE_BYTES: usize = 300;
/// A page that is only a captcha has fewer bytes than this.
const CAPTCHA_PAGE_BYTES: usize = 16 << 10;
/// A page that is only a captcha shows fewer characters than this.
/// A page with more is a post that has a captcha on its comment form.
const CAPTCHA_PAGE_CHARS: usize = 160;
const EVIDENCE_CHARS: usize = 80;

/// What came in place of the requested page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    /// A captcha, a firewall or a waiting room.
    Challenge,
    SignIn,
    NotFound,
    /// An error page, a maintenance page or a web server's default page.
    Placeholder,
    Empty,
}

pub struct BlockPage {
    pub kind: BlockKind,
    /// The words or the vendor that gave the page away.
    pub evidence: String,
}

impl BlockPage {
    fn new(kind: BlockKind, evidence: &str) -> BlockPage {
        BlockPage { kind, evidence: excerpt(evidence, EVIDENCE_CHARS) }
    }
}

/// Returns the vendor whose header declares the page to be a challenge.
pub fn challenge_by_header(page: &Page) -> Option<&'static str> {
    let found = DATA.challenges.headers.iter().find(|header| {
        let Some(sent) = page.header(&header.name) else { return false };
        header.values.iter().any(|value| value.eq_ignore_ascii_case(sent))
    });
    found.map(|header| header.vendor.as_str())
}

/// Returns the vendor whose challenge the page's source is.
pub fn challenge_by_marker(page: &Page) -> Option<&'static str> {
    if !page.is_html() {
        return None;
    }
    let (vendor, marker) = patterns::find_marker(page.bytes())?;

    // A post about the vendor shows the marker to its readers, or has more to say.
    let is_shown = marker.is_match(page.text().as_str()?.as_bytes());
    let is_challenge = !is_shown && outline_of(page)?.prose_bytes < ARTICLE_BYTES;
    is_challenge.then_some(vendor)
}

/// Tells what the page is if its body gives it away as a block page, and returns `None` for an ordinary page.
pub fn recognise(page: &Page) -> Option<BlockPage> {
    if !page.has_body() {
        return None;
    }
    if is_empty(page) {
        return Some(BlockPage::new(BlockKind::Empty, &format!("{} B", page.size())));
    }
    if !page.is_html() {
        return plain_notice(page);
    }
    if let Some(vendor) = challenge_by_marker(page) {
        return Some(BlockPage::new(BlockKind::Challenge, vendor));
    }
    html_notice(page).or_else(|| lone_captcha(page))
}

/// Tells whether a page or a media file has nothing in it. An API may well answer with nothing.
fn is_empty(page: &Page) -> bool {
    static BARE_SKELETON: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        let pattern = r"(?i-u)^(\xEF\xBB\xBF|\s|</?(!doctype|html|head|meta|title|body)\b[^>]*>)*$";
        regex::bytes::Regex::new(pattern).expect("a valid pattern")
    });
    const NO_CONTENT: u16 = 204;

    let promises_content = page.status != NO_CONTENT && (page.is_html() || page.is_media());
    promises_content && BARE_SKELETON.is_match(page.bytes())
}

/// Recognises a notice in plain text, such as "404 page not found".
fn plain_notice(page: &Page) -> Option<BlockPage> {
    if page.size() >= NOTICE_BYTES {
        return None;
    }
    let text = page.text().as_str()?.trim();
    let kind = NOTICES.kind_of_headline(text)?;
    Some(BlockPage::new(kind, text))
}

fn html_notice(page: &Page) -> Option<BlockPage> {
    if !NOTICES.may_be_in(&page.decoded()) {
        return None;
    }
    let outline = outline_of(page)?;
    notice_in_headlines(&outline).or_else(|| notice_in_paragraphs(&outline))
}

fn outline_of(page: &Page) -> Option<Outline> {
    page.with_document(|document| Ok(document.outline())).ok()
}

/// Looks for a notice in the title and the main headings.
fn notice_in_headlines(outline: &Outline) -> Option<BlockPage> {
    let kind_of = |headline: &str| {
        if outline.prose_bytes < NOTICE_BYTES {
            NOTICES.kind_of_headline(headline)
        } else if outline.prose_bytes < ARTICLE_BYTES {
            NOTICES.kind_of_phrase(headline)
        } else {
            None
        }
    };

    // Posts have the site's name in their title, so a phrase that stands alone there counts on a page of any length.
    let title = &outline.title;
    if let Some(kind) = NOTICES.kind_of_phrase(title) {
        // A challenge is short, and its words, such as "Just a moment", make a fair title for an article.
        let is_article = outline.prose_bytes >= ARTICLE_BYTES && outline.headings.contains(title);
        if kind == BlockKind::Challenge && is_article {
            return None;
        }
        return Some(BlockPage::new(kind, title));
    }

    // A post's heading repeats its title. Two different notices, as in a server's long default page, are no post's.
    if title_parts(title).any(|part| NOTICES.kind_of_headline(part).is_some()) {
        for heading in outline.headings.iter().filter(|heading| !title.contains(*heading)) {
            if let Some(kind) = NOTICES.kind_of_headline(heading) {
                return Some(BlockPage::new(kind, heading));
            }
        }
    }

    for part in title_parts(title) {
        let Some(kind) = kind_of(part) else { continue };
        // In "404 Not Found - what it means", the part is only the start of the post's own heading.
        let continues_part = |heading: &String| {
            heading.len() > part.len() && heading.contains(part) && heading != title && kind_of(heading).is_none()
        };
        if !outline.headings.iter().any(continues_part) {
            return Some(BlockPage::new(kind, part));
        }
    }
    outline.headings.iter().find_map(|heading| Some(BlockPage::new(kind_of(heading)?, heading)))
}

/// Splits a title where sites put a separator between the page's name and their own.
fn title_parts(title: &str) -> impl Iterator<Item = &str> {
    static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r" (-+|/|::|~) |: |[：|｜–—·•»«‹›]";
        Regex::new(pattern).expect("a valid pattern")
    });

    // Chinese titles put no spaces around a hyphen or an underscore, which in English would be inside a word.
    SEPARATOR
        .split(title)
        .flat_map(|part| part.split(move |c| matches!(c, '-' | '_') && !part.is_ascii()))
        .map(str::trim)
}

/// Looks for a paragraph that starts with a notice, on a page that has little else to say.
fn notice_in_paragraphs(outline: &Outline) -> Option<BlockPage> {
    if outline.prose_bytes >= NOTICE_BYTES {
        return None;
    }
    let mut paragraphs = outline.paragraphs.iter();
    paragraphs.find_map(|paragraph| Some(BlockPage::new(NOTICES.kind_of_opening(paragraph)?, paragraph)))
}

/// Recognises a page that has a captcha and next to nothing else.
fn lone_captcha(page: &Page) -> Option<BlockPage> {
    if page.size() >= CAPTCHA_PAGE_BYTES || !patterns::CAPTCHA_WIDGETS.is_match(page.bytes()) {
        return None;
    }

    let text = page.text().as_str()?;
    if text.chars().count() >= CAPTCHA_PAGE_CHARS {
        return None;
    }
    Some(BlockPage::new(BlockKind::Challenge, if text.is_empty() { "captcha" } else { text }))
}
