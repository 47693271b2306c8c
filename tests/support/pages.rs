//! Uses the status pages over plain HTTP, as a browser would.

use regex::Regex;

use super::{
    Site,
    http::{Fetched, fetch},
    site::ADMIN,
};

pub const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

/// Posts a form, with a cookie unless that is empty.
pub fn post_form(url: &str, cookie: &str, fields: &[(&str, &str)]) -> Fetched {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    fetch("POST", url, &[FORM, ("cookie", cookie)], &body)
}

/// Returns the cookies that an answer sets, as a `Cookie` header.
pub fn cookies_of(answer: &Fetched) -> String {
    let lines = answer.headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap());
    lines.map(|line| line.split(';').next().unwrap()).collect::<Vec<_>>().join("; ")
}

/// Returns the key that a page's forms must send back.
pub fn form_key_in(html: &str) -> &str {
    let after_name = html.split("name=\"form_key\" value=\"").nth(1).unwrap();
    after_name.split('"').next().unwrap()
}

/// Returns what a page says, with one space between words.
pub fn text_of(html: &str) -> String {
    let markup = Regex::new("(?s)<head>.*</head>|<[^>]*>").unwrap();
    let text = markup.replace_all(html, " ").replace("&#x2f;", "/").replace("&#x27;", "'").replace("&quot;", "\"");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}

/// A browser that has signed in as the admin.
pub struct Admin<'a> {
    site: &'a Site,
    pub cookie: String,
    form_key: String,
}

impl<'a> Admin<'a> {
    pub fn sign_in(site: &'a Site) -> Admin<'a> {
        let cookie = cookies_of(&post_form(&site.url("/login"), "", &[("token", ADMIN)]));
        let overview = fetch("GET", &site.url("/"), &[("cookie", &cookie)], "").body;
        Admin { site, cookie, form_key: form_key_in(&overview).to_owned() }
    }

    pub fn get(&self, path: &str) -> Fetched {
        fetch("GET", &self.site.url(path), &[("cookie", &self.cookie)], "")
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        let page = self.get(path);
        assert_eq!(page.status, 200, "{path}: {}", text_of(&page.body));
        text_of(&page.body)
    }

    pub fn press(&self, verb: &str, fields: &[(&str, &str)]) -> Fetched {
        let fields = [&[("verb", verb), ("form_key", &self.form_key)], fields].concat();
        post_form(&self.site.url("/act"), &self.cookie, &fields)
    }
}
