//! Answers that look like success and are not the page that was asked for.

use url::Url;

use crate::sources::Page;

/// Whole titles only: a live post may well be about captchas.
const WALL_TITLES: [&str; 16] = [
    "just a moment",
    "attention required! | cloudflare",
    "captcha",
    "are you a robot",
    "robot check",
    "security check",
    "human verification",
    "verify you are human",
    "access denied",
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

pub fn has_wall_title(page: &Page) -> bool {
    page.title()
        .is_some_and(|title| WALL_TITLES.contains(&title.to_lowercase().trim_end_matches(['.', '…', '?', '!', ' '])))
}

/// Whether a redirect ended at the site's root, a login page or an error page.
pub fn went_astray(page: &Page) -> bool {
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
