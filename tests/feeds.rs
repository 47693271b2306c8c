//! Feeds and sitemaps as sources.

use std::{fs, io::Write, process::Command};

use flate2::{Compression, write::GzEncoder};

use crate::support::{site::Ran, *};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn sitemap(root: &str, entry: &str, urls: &[&str]) -> String {
    let entries: String = urls.iter().map(|url| format!("<{entry}><loc>{url}</loc></{entry}>")).collect();
    format!("<?xml version='1.0'?><{root}>{entries}</{root}>")
}

/// Returns the subjects that a source lists, or the summary of its error.
fn listed(site: &Site, source: &str) -> Vec<String> {
    site.configure(&format!("[jobs.posts]\nkind = 'expect'\nsource = {source}\nexpect = 'item.url is not none'"));
    let findings = site.findings(&[]);
    let is_error = findings.iter().any(|finding| finding["verdict"] != "pass");
    sorted(lines(&findings, &[if is_error { "summary" } else { "subject" }]))
}

#[test]
fn a_post_that_is_deleted_and_leaves_its_feed_is_told_once() {
    let blog = tempfile::tempdir().unwrap();
    let folder = blog.path().to_owned();
    let server = Server::new(move |request| match fs::read(folder.join(&request.path[1..])) {
        Ok(bytes) => Reply::new(200, bytes),
        Err(_) => Reply::new(404, ""),
    });
    let publish = |name: &str, text: &str| {
        fs::write(blog.path().join("draft"), text).unwrap();
        fs::rename(blog.path().join("draft"), blog.path().join(name)).unwrap();
    };
    let feed_of = |names: &[&str]| {
        let items: String =
            names.iter().map(|name| format!("<item><guid>{name}</guid><link>/{name}</link></item>")).collect();
        format!("<?xml version='1.0'?><rss version='2.0'><channel>{items}</channel></rss>")
    };
    for name in ["old", "deleted", "new"] {
        publish(name, "<h1>A post</h1><p>Some words about something.</p>");
    }
    publish("feed", &feed_of(&["old", "deleted"]));

    let hook = Hook::new();
    let source = format!("{{ kind = 'http', url = '{}', format = 'feed' }}", server.url("/feed"));
    let site =
        Site::new(&format!("{}[jobs.blog]\nkind = 'content'\nschedule = '1s'\nsource = {source}", hook.sink("hook")));
    let daemon = site.start();
    daemon.settles("blog");

    // The old post has only been pushed out of the feed by a newer one.
    publish("feed", &feed_of(&["new"]));
    fs::remove_file(blog.path().join("deleted")).unwrap();
    hook.wait_for(1);
    daemon.runs("blog", 5);
    assert_eq!(lines(&hook.alerts(), &["event", "subject", "reason"]), ["opened deleted gone"]);
}

#[test]
fn an_index_is_followed_one_level_and_whatever_is_wrong_below_it_is_named() {
    let bomb = gzip(&[b"<urlset>".as_slice(), &vec![b' '; 51 << 20]].concat());
    let server = Server::new(move |request| {
        let base = format!("http://{}", request.header("host"));
        let index = |paths: &[&str]| {
            let urls: Vec<String> = paths.iter().map(|path| format!("{base}{path}")).collect();
            Reply::new(200, sitemap("sitemapindex", "sitemap", &urls.iter().map(String::as_str).collect::<Vec<_>>()))
        };
        match request.path.as_str() {
            "/index" => index(&["/plain", "/packed.xml.gz", "/plain"]),
            "/plain" => Reply::new(200, sitemap("urlset", "url", &["https://a.example/1", "https://a.example/2"])),
            "/packed.xml.gz" => Reply::new(
                200,
                gzip(sitemap("urlset", "url", &["https://a.example/2", "https://a.example/3"]).as_bytes()),
            ),
            "/loop" => index(&["/plain", "/loop"]),
            "/holed" => index(&["/plain", "/missing"]),
            "/bomb" => Reply::new(200, bomb.clone()),
            "/entities" => {
                Reply::new(200, "<!DOCTYPE r [<!ENTITY a 'aa'><!ENTITY b '&a;&a;'>]><rss version='2.0'>&b;</rss>")
            }
            _ => Reply::new(404, ""),
        }
    });
    let site = Site::new("");
    let listed_at =
        |path: &str| listed(&site, &format!("{{ kind = 'http', url = '{}', format = 'feed' }}", server.url(path)));

    assert_eq!(listed_at("/index"), ["https://a.example/1", "https://a.example/2", "https://a.example/3"]);
    for (path, cause) in [
        ("/loop", "/loop: a sitemap index lists another index or itself"),
        ("/holed", "/missing: HTTP 404"),
        ("/bomb", "larger than `max_size` (50 MiB)"),
        ("/entities", "declares entities"),
    ] {
        let found = listed_at(path);
        assert!(found.len() == 1 && found[0].contains(cause), "{path}: {found:?}");
    }
    let without_format = listed(&site, &format!("{{ kind = 'http', url = '{}' }}", server.url("/plain")));
    assert!(without_format[0].contains("set format = \"feed\""), "{without_format:?}");
}

#[test]
fn an_index_in_a_file_leads_only_to_files_below_it() {
    let site = Site::new("");
    site.write("outside.xml", sitemap("urlset", "url", &["https://a.example/private"]));
    site.write("public/en/map.xml.gz", gzip(sitemap("urlset", "url", &["https://a.example/1"]).as_bytes()));
    let listed_by = |url: &str| {
        site.write("public/index.xml", sitemap("sitemapindex", "sitemap", &[url]));
        listed(&site, "{ kind = 'file', path = 'public/index.xml' }")
    };
    assert_eq!(listed_by("https://a.example/blog/en/map.xml.gz"), ["https://a.example/1"]);
    assert!(listed_by("https://a.example/%2e%2e/outside.xml")[0].contains("no such file"));

    // A missing sitemap is not replaced by another of the same name.
    let urls = ["https://a.example/zh/en/map.xml.gz", "https://a.example/en/map.xml.gz"];
    site.write("public/index.xml", sitemap("sitemapindex", "sitemap", &urls));
    let found = listed(&site, "{ kind = 'file', path = 'public/index.xml' }");
    assert!(found[0].contains("/zh/en/map.xml.gz, and no such file"), "{found:?}");
}

#[test]
#[ignore = "needs hugo"]
fn hugos_feed_and_sitemaps_list_its_posts() {
    let site = Site::new("");
    let languages = "defaultContentLanguageInSubdir = true\nlanguages = { en.weight = 1, zh.weight = 2 }";
    site.write(
        "blog/config.toml",
        format!("baseURL = 'https://a.example/'\ndisableKinds = ['taxonomy', 'term']\n{languages}"),
    );
    site.write("blog/layouts/_default/single.html", "{{ .Title }}");
    site.write("blog/content/first.md", "---\ntitle: Q & A\ndate: 2024-01-05T08:00:00+08:00\n---\nWords.");
    site.write("blog/content/second.zh.md", "---\ntitle: 你好\ndate: 2024-01-06\n---\n正文。");
    Ran::of(Command::new("hugo").current_dir(site.path("blog"))).exits(0);

    assert_eq!(
        listed(&site, "{ kind = 'file', path = 'blog/public/sitemap.xml' }"),
        ["en/", "en/first/", "zh/", "zh/second/"].map(|path| format!("https://a.example/{path}"))
    );
    site.configure(
        "[jobs.posts]\nkind = 'expect'\nsource = { kind = 'file', path = 'blog/public/*/index.xml' }
        expect = \"[item.title, item.published_at] in [['Q & A', '2024-01-05T00:00:00Z'], ['你好', '2024-01-06T00:00:00Z']]\"",
    );
    assert_eq!(site.reasons(&[]), ["https://a.example/en/first/ confirmed", "https://a.example/zh/second/ confirmed"]);
}
