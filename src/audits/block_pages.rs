//! Answers that look like success and are not the page that was asked for.

use std::sync::LazyLock;

use url::Url;

use crate::transport::Page;

const SMALL_PAGE: usize = 16 << 10;
/// In characters. A page with more than this is a post that happens to have a comment form.
const FEW_WORDS: usize = 160;

/// Whole titles only: a live post may well be about captchas.
const WALL_TITLES: [&str; 19] = [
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

const DEAD_ENDS: [&str; 17] = [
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

pub fn is_cloudflare_challenge(page: &Page) -> bool {
    page.header("cf-mitigated").is_some_and(|value| value.eq_ignore_ascii_case("challenge"))
}

/// What gives away a wall that came with HTTP 200: its title, or that it says next to nothing else.
pub fn wall_sign(page: &Page) -> Option<String> {
    static CHALLENGE: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
        let signs = "(?i-u:g-recaptcha|h-captcha|cf-turnstile|geetest|verify (that )?you are (a )?human|complete the captcha)|完成验证|输入验证码";
        regex::bytes::Regex::new(signs).expect("a valid pattern")
    });
    let title = page
        .title()
        .filter(|title| WALL_TITLES.contains(&title.to_lowercase().trim_end_matches(['.', '…', '?', '!', ' '])));
    title.or_else(|| {
        let text =
            (page.size() < SMALL_PAGE && CHALLENGE.is_match(page.bytes())).then(|| page.text().as_str()).flatten()?;
        (text.chars().count() < FEW_WORDS).then(|| if text.is_empty() { "captcha".into() } else { text.to_owned() })
    })
}

/// Whether a redirect ended at the site's root, a login page or an error page.
pub fn redirected_away(page: &Page) -> bool {
    page.moved_from.as_ref().is_some_and(|asked| {
        let new_dead_end =
            DEAD_ENDS.iter().any(|word| has_part(&page.url, word) && !asked.as_str().to_lowercase().contains(word));
        new_dead_end || (is_root(&page.url) && !is_root(asked))
    })
}

fn is_root(url: &Url) -> bool {
    let names_a_post = url.query_pairs().any(|(name, _)| matches!(&*name, "p" | "id" | "page_id"));
    let path = url.path().trim_matches('/');
    !names_a_post && (path.is_empty() || ["index", "home"].contains(&stem(path)))
}

fn has_part(url: &Url, word: &str) -> bool {
    let subdomain = url.host_str().and_then(|host| host.split('.').next());
    url.path_segments().into_iter().flatten().map(stem).chain(subdomain).any(|part| part.eq_ignore_ascii_case(word))
}

fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}
