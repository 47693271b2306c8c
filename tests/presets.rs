//! Each preset against stand-ins for its platform's answers. The pages are written for these tests,
//! from the platforms' documented markers; none was captured from a live site.

use crate::support::*;

/// (status, body or redirect target, expected reason)
type Case<'a> = (u16, &'a str, &'a str);

/// `path` is the post's URL on the stand-in, with `{n}` for the case's number. A preset whose host
/// is fixed gets `probe` laid over it, as a user's override would.
fn assert_cases(preset: &str, path: &str, probe: Option<&str>, cases: &[Case<'_>]) {
    let answers: Vec<(u16, String)> = cases.iter().map(|&(status, body, _)| (status, body.to_owned())).collect();
    let server = Server::new(move |request| {
        let number = request.path.split("7000").nth(1).and_then(|rest| rest[..2].parse::<usize>().ok());
        match number.map(|number| (number, &answers[number])) {
            Some((_, (302, target))) => Reply::redirect(target),
            Some((number, (status, body))) if body.contains("gbk") => Reply::new(
                *status,
                encoding_rs::GBK.encode(&body.replace("{n}", &format!("7000{number:02}"))).0.into_owned(),
            ),
            Some((number, (status, body))) => Reply::new(*status, body.replace("{n}", &format!("7000{number:02}"))),
            None => Reply::new(200, "<p>你访问的页面不见了"),
        }
    });
    let item = |number: usize| json!({ "id": format!("7000{number:02}"), "url": server.url(&path.replace("{n}", &format!("7000{number:02}"))) });
    let overlay = probe
        .map(|probe| format!("[presets.{preset}]\nprobe = {{ url = '{}' }}\n", server.url(probe)))
        .unwrap_or_default();
    let site = Site::new(&format!(
        "{overlay}[jobs.posts]\nkind = 'content'\npreset = '{preset}'\nrate = 0\nsource = {{ kind = 'file', path = 'posts.json' }}"
    ));
    site.write("posts.json", (0..cases.len()).map(item).collect::<Value>().to_string());
    let findings = site.findings(&[]);
    assert_eq!(findings.len(), cases.len());
    for (finding, (status, body, reason)) in findings.iter().zip(cases) {
        assert_eq!(
            finding["reason"],
            *reason,
            "{preset}: {status} {}: {}",
            &body[..body.floor_char_boundary(120)],
            finding["summary"]
        );
    }
}

#[test]
fn wechat() {
    let notice = |text: &str| {
        format!(
            "<script>var tip = '违规';</script><div class='weui-msg'><h2 class='weui-msg__title'>\n {text} </h2></div>"
        )
    };
    let quoting = format!(
        "<script>{}</script><div id='js_article'>{}<p>环境异常",
        "/* 违规 */".repeat(340_000),
        notice("该内容已被发布者删除")
    );
    assert_cases(
        "wechat",
        "/s/{n}",
        None,
        &[
            (200, &quoting, "live"),
            (200, &notice("该内容已被发布者删除"), "gone"),
            (200, &format!("<meta charset=gbk>{}", notice("此内容因违规无法查看")), "gone"),
            (200, &notice("此账号已自主注销"), "gone"),
            (200, &notice("根据作者隐私设置，无法查看该内容"), "hidden"),
            (200, "<div class='mesg-block'>该内容暂时无法查看</div>", "hidden"),
            (200, &notice("环境异常"), "blocked"),
            (302, "/mp/wappoc_appmsgcaptcha?x=1", "blocked"),
            (200, &notice("该公众号已迁移"), "unrecognized"),
        ],
    );
}

#[test]
fn xiaohongshu() {
    let state =
        |note: &str| format!(r#"<script>window.__INITIAL_STATE__={{"note":{{"noteDetailMap":{{{note}}}}}}}</script>"#);
    assert_cases(
        "xiaohongshu",
        "/explore/{n}?xsec_token=t",
        None,
        &[
            (200, &state(r#""{n}":{"note":{"noteId":"{n}"}}"#), "live"),
            (200, &state(r#""{n}":{"note":{}}"#), "unrecognized"),
            (302, "/404?errorCode=-510001", "unrecognized"),
            (302, "/404/sec_abc?error_code=300031", "blocked"),
            (302, "/login?redirectPath=x", "blocked"),
            (461, "", "blocked"),
            (404, "", "unrecognized"),
        ],
    );
}

#[test]
fn zhihu() {
    let page = |answers: &str| {
        format!(
            r#"<p>你似乎来到了没有知识存在的荒原</p><script id="js-initialData">{{"initialState":{{"entities":{{"answers":{{{answers}}}}}}}}}</script>"#
        )
    };
    assert_cases(
        "zhihu",
        "/question/1/answer/{n}",
        None,
        &[
            (200, &page(r#""{n}":{"id":"{n}"}"#), "live"),
            (200, &page(""), "gone"),
            (404, "", "gone"),
            (403, "<meta id='zh-zse-ck'>", "blocked"),
            (200, "<title>安全验证 - 知乎</title>", "blocked"),
            (302, "/signin?next=x", "blocked"),
        ],
    );
}

#[test]
fn weibo() {
    assert_cases(
        "weibo",
        "/",
        Some("/ajax/statuses/show?id={{ fields.id }}"),
        &[
            (200, r#"{"ok": 1, "text": "该微博不存在"}"#, "live"),
            (200, r#"{"ok": 0, "error_code": 20101}"#, "gone"),
            (200, r#"{"ok": 0, "errno": "20112"}"#, "hidden"),
            (200, r#"{"ok": 0, "error_code": 1}"#, "unrecognized"),
            (200, r#"{"ok": -100}"#, "blocked"),
            (432, "", "blocked"),
            (302, "/visitor/visitor?entry=miniblog", "blocked"),
        ],
    );
}

#[test]
fn wordpress() {
    assert_cases(
        "wordpress",
        "/wp-json/wp/v2/posts/{n}",
        None,
        &[
            (200, r#"{"id": 1, "status": "publish"}"#, "live"),
            (403, r#"{"code": "rest_post_incorrect_password"}"#, "live"),
            (404, r#"{"code": "rest_post_invalid_id"}"#, "gone"),
            (401, r#"{"code": "rest_forbidden"}"#, "hidden"),
            (404, r#"{"code": "rest_no_route"}"#, "unrecognized"),
            (401, r#"{"code": "rest_not_logged_in"}"#, "unrecognized"),
            (403, "<h1>Firewall</h1>", "blocked"),
            (404, "<h1>Not found</h1>", "bad_condition"),
        ],
    );
}

#[test]
fn github() {
    let cases = [
        (200, r#"{"id": 1}"#, "live"),
        (404, "{}", "gone"),
        (410, "{}", "gone"),
        (451, "{}", "gone"),
        (403, "{}", "blocked"),
        (200, "<p>Sign in", "bad_condition"),
    ];
    assert_cases("github", "/repos/o/r/issues/{n}", None, &cases);
}

#[test]
fn mastodon() {
    let cases = [
        (200, r#"{"id": "{n}"}"#, "live"),
        (404, r#"{"error": "Record not found"}"#, "gone"),
        (404, r#"{"error": "Not Found"}"#, "gone"),
        (404, r#"{"status": 404, "error": "Not Found"}"#, "unrecognized"),
        (404, "nginx", "bad_condition"),
        (401, "{}", "blocked"),
    ];
    assert_cases("mastodon", "/@user/{n}", None, &cases);
}

#[test]
fn bluesky() {
    assert_cases(
        "bluesky",
        "/",
        Some("/xrpc/app.bsky.feed.getPostThread?uri={{ fields.id }}"),
        &[
            (200, r#"{"thread": {"$type": "app.bsky.feed.defs#threadViewPost", "post": {}}}"#, "live"),
            (400, r#"{"error": "NotFound"}"#, "gone"),
            (200, r#"{"thread": {"$type": "app.bsky.feed.defs#notFoundPost"}}"#, "gone"),
            (200, r#"{"thread": {"$type": "app.bsky.feed.defs#blockedPost"}}"#, "hidden"),
            (400, r#"{"error": "InvalidRequest"}"#, "unrecognized"),
        ],
    );
}

#[test]
fn hackernews() {
    let cases = [
        (200, r#"{"id": 1}"#, "live"),
        (200, r#"{"id": 1, "deleted": true}"#, "gone"),
        (200, r#"{"id": 1, "dead": true}"#, "hidden"),
        (200, "null", "unrecognized"),
        (200, "<p>Wall", "bad_condition"),
    ];
    assert_cases("hackernews", "/", Some("/v0/item/{{ fields.id }}.json"), &cases);
}

#[test]
fn youtube() {
    let cases = [
        (200, r#"{"title": "t"}"#, "live"),
        (401, "Unauthorized", "live"),
        (404, "", "gone"),
        (403, "", "blocked"),
        (400, "", "unreachable"),
        (200, "<p>Consent", "bad_condition"),
    ];
    assert_cases("youtube", "/watch?v={n}", Some("/oembed?format=json&url={{ fields.url }}"), &cases);
}

/// Audits URLs on the platforms' own hosts, through a stand-in for a proxy. Returns each reason, and each URL asked for.
fn through_proxy(tables: &str, keys: &str, urls: &[&str]) -> (Vec<String>, Vec<http::Request>) {
    let proxy = Server::new(|request| match request.path.contains("taken-down") {
        _ if request.path.contains("short.example") => Reply::redirect("http://mp.weixin.qq.com/s/taken-down"),
        true => Reply::new(200, "<h2 class='weui-msg__title'>此内容因违规无法查看</h2>"),
        false => Reply::new(200, "<div id='js_article'>An article</div>"),
    });
    let job = format!(
        "{tables}\n[jobs.posts]\nkind = 'content'\nrate = 0\nsource = {{ kind = 'file', path = 'posts.json' }}\n{keys}"
    );
    // A listed host is not looked up, so nothing leaves this machine.
    let listed = "allow_private = ['*.com', '*.example']";
    let site = Site::new(&format!("{listed}\n{job}"))
        .with_env("ALL_PROXY", proxy.url(""))
        .with_env("COOKIE", "session-of-ours");
    site.write("posts.json", json!(urls).to_string());
    (lines(&site.findings(&[]), &["reason"]), proxy.requests())
}

#[test]
fn a_job_with_no_rules_of_its_own_uses_the_preset_for_each_url() {
    let urls = [
        "http://mp.weixin.qq.com/s/taken-down",
        "http://MP.weixin.qq.com/s?__biz=a&mid=taken-down",
        "http://mp.weixin.qq.com/s/up",
        "http://mp.weixin.qq.com/mp/taken-down",
        "http://mp.weixin.qq.com.example/s/taken-down",
        "http://short.example/1",
    ];
    assert_eq!(through_proxy("", "", &urls).0, ["gone", "gone", "live", "unrecognized", "unrecognized", "gone"]);
    // Without the preset, the notice keeps a post from passing, and does not prove it gone.
    for (own_rules, reason) in [
        ("preset = 'none'", "unrecognized"),
        ("live_when = 'true'", "live"),
        ("probe = { kind = 'http' }", "unrecognized"),
    ] {
        assert_eq!(through_proxy("", own_rules, &urls[..1]).0, [reason], "{own_rules}");
    }
}

#[test]
fn a_url_of_another_form_than_the_preset_reads_is_fetched_as_it_is() {
    let chosen = [
        "http://www.zhihu.com/question/1/answer/2",
        "http://zhuanlan.zhihu.com/p/2",
        "http://www.xiaohongshu.com/explore/64ab?xsec_token=t",
        "http://api.github.com/repos/o/r/issues/7",
        "http://blog.example/wp-json/wp/v2/posts/7",
        "http://social.example/@li/109382902484245238",
    ];
    assert!(!through_proxy("", "", &chosen).0.contains(&"live".to_owned()));
    let plain = [
        "http://www.zhihu.com/people/li",
        "http://github.com/o/r/issues/7",
        "http://api.github.com/repos/o/r/issues",
        "http://weibo.com/1/Nabc",
        "http://news.ycombinator.com/item?id=1",
        "http://medium.example/@li/a-title-3f2a",
    ];
    let (reasons, requests) = through_proxy("", "", &plain);
    assert_eq!(reasons, ["live"; 6]);
    assert_eq!(
        sorted(requests.into_iter().map(|request| request.path).collect()),
        sorted(plain.map(String::from).into())
    );
}

#[test]
fn a_changed_preset_and_a_new_one_are_chosen_by_url_too() {
    let tables = "[presets.wechat]\nprobe = { kind = 'http', headers = { Cookie = '${COOKIE}' }, hosts = ['mp.weixin.qq.com'] }\n\
                  [presets.blog]\nurls = '^http://blog[.]example/'\ngone_when = \"'违规' in result.text\"";
    let (reasons, requests) =
        through_proxy(tables, "", &["http://mp.weixin.qq.com/s/taken-down", "http://blog.example/taken-down"]);
    assert_eq!(reasons, ["gone", "gone"]);
    assert_eq!(
        sorted(requests.iter().map(|request| request.header("cookie").to_owned()).collect()),
        ["", "session-of-ours"]
    );
}
