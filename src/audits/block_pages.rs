//! Recognises block pages: captchas, logins and error pages that come in place of the requested page.

use std::sync::LazyLock;

use regex::bytes::Regex;
use url::Url;

use crate::transport::Page;

/// A page that is only a captcha has fewer bytes than this.
const CAPTCHA_PAGE_BYTES: usize = 16 << 10;
/// A page that is only a captcha shows fewer characters than this.
/// A page with more is a post that has a captcha on its comment form.
const CAPTCHA_PAGE_CHARS: usize = 160;

/// A title must equal one of these, and not just contain it, because a live post may well be about captchas.
const BLOCK_PAGE_TITLES: [&str; 19] = [
    "just a moment",
    "attention required! | cloudflare",
    "captcha",
    "are you a robot",
    "robot check",
    "security check",
    "human verification",
    "verify you are human",
    "access denied",
    "404 not found",
    "403 forbidden",
    "page not found",
    "安全验证",
    "验证码",
    "人机验证",
    "访问验证",
    "环境异常",
    "请完成验证",
    "请输入验证码",
];

/// The path segments and subdomains at which sites have their login and error pages.
const LOGIN_AND_ERROR_WORDS: [&str; 17] = [
    "login",
    "log-in",
    "logon",
    "signin",
    "sign-in",
    "sign_in",
    "wp-login",
    "passport",
    "sso",
    "auth",
    "authorize",
    "authwall",
    "captcha",
    "404",
    "notfound",
    "not-found",
    "error",
];

/// Matches the widgets of the common captcha services, and the words with which a page asks for a captcha.
static CAPTCHA_MARKERS: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "(?i-u:g-recaptcha|h-captcha|cf-turnstile|geetest|verify (that )?you are (a )?human|complete the captcha)|完成验证|输入验证码";
    Regex::new(pattern).expect("a valid pattern")
});

pub fn is_cloudflare_challenge(page: &Page) -> bool {
    page.header("cf-mitigated").is_some_and(|value| value.eq_ignore_ascii_case("challenge"))
}

/// Returns the text that gives away a block page that came with a success status, or `None` for an ordinary page.
pub fn evidence_of_block(page: &Page) -> Option<String> {
    block_page_title(page).or_else(|| captcha_page_text(page))
}

fn block_page_title(page: &Page) -> Option<String> {
    let title = page.title()?;
    let lowercase = title.to_lowercase();
    let without_punctuation = lowercase.trim_end_matches(['.', '…', '?', '!', ' ']);
    BLOCK_PAGE_TITLES.contains(&without_punctuation).then_some(title)
}

/// Returns the visible text of a page that has a captcha and next to nothing else.
fn captcha_page_text(page: &Page) -> Option<String> {
    // These checks come first because they do not parse the page.
    if page.size() >= CAPTCHA_PAGE_BYTES || !CAPTCHA_MARKERS.is_match(page.bytes()) {
        return None;
    }

    let text = page.text().as_str()?;
    if text.chars().count() >= CAPTCHA_PAGE_CHARS {
        return None;
    }
    Some(if text.is_empty() { "captcha".into() } else { text.to_owned() })
}

/// Tells whether a redirect ended at the site's root, a login page or an error page.
pub fn redirected_away(page: &Page) -> bool {
    let Some(requested) = &page.redirected_from else { return false };

    // A word that the requested URL has too may just be what the post is about.
    let is_new_word = |word: &str| has_part(&page.url, word) && !requested.as_str().to_lowercase().contains(word);
    let ended_at_login_or_error = LOGIN_AND_ERROR_WORDS.into_iter().any(is_new_word);
    let ended_at_root = is_site_root(&page.url) && !is_site_root(requested);
    ended_at_login_or_error || ended_at_root
}

fn is_site_root(url: &Url) -> bool {
    // Some sites serve their posts at the root, as in `/?p=123`.
    let query_names_post = url.query_pairs().any(|(name, _)| matches!(&*name, "p" | "id" | "page_id"));
    let path = url.path().trim_matches('/');
    let is_front_page = path.is_empty() || matches!(before_first_dot(path), "index" | "home");
    is_front_page && !query_names_post
}

/// Tells whether `word` is the first label of the URL's host, or a whole path segment apart from its extension.
fn has_part(url: &Url, word: &str) -> bool {
    let is_word = |part: &str| before_first_dot(part).eq_ignore_ascii_case(word);
    let is_in_path = url.path_segments().is_some_and(|mut segments| segments.any(is_word));
    is_in_path || url.host_str().is_some_and(is_word)
}

fn before_first_dot(name: &str) -> &str {
    name.split_once('.').map_or(name, |(before, _)| before)
}
