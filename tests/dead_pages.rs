//! Pages that answer but are not the post, and posts that are live though they are hard to get.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
};

use rustix::process::Signal;

use crate::support::{servers::Spawned, site::Ran, *};

const PROSE: &str = "<p>We moved the shop to a new server last week, and wrote down what we learned on the way.</p>";

fn page(title: &str, body: &str) -> String {
    format!(
        "<!doctype html><html><head><meta charset=utf-8><title>{title}</title></head><body>\
         <nav><a href=/>Home</a> <a href=/login>Log in</a></nav><main>{body}</main>\
         <footer><p>Everything on this site was written by its owner, who keeps all rights to it.</p></footer>"
    )
}

fn article(title: &str, body: &str) -> String {
    page(&format!("{title} | Example Blog"), &format!("<h1>{title}</h1>{body}"))
}

fn html(body: impl Into<String>) -> Reply {
    Reply::new(200, body.into()).with("content-type", "text/html; charset=utf-8")
}

fn post() -> Reply {
    html(article("Moving the shop", PROSE))
}

fn refresh(content: &str, body: &str) -> Reply {
    html(format!("<html><head><META HTTP-EQUIV='Refresh' content=\"{content}\"></head><body>{body}"))
}

fn site_with(items: Value, keys: &str) -> Site {
    let source = "source = { kind = 'file', path = 'posts.json' }";
    let site = Site::new(&format!("[jobs.posts]\nkind = 'content'\nrate = 0\n{source}\n{keys}"));
    site.write("posts.json", items.to_string());
    site
}

/// Asserts the reason that a `content` job with these keys gives for each path.
#[track_caller]
fn assert_reasons(base: &str, keys: &str, cases: &[(&str, &str)]) {
    let items = cases.iter().map(|(path, _)| json!({ "id": path, "url": format!("{base}{path}") })).collect();
    let findings = site_with(items, keys).findings(&[]);
    assert_eq!(findings.len(), cases.len());

    let is_right = |finding: &&Value| {
        cases.iter().any(|(path, reason)| finding["subject"] == *path && finding["reason"] == *reason)
    };
    let wrong: Vec<Value> = findings.iter().filter(|finding| !is_right(finding)).cloned().collect();
    assert!(wrong.is_empty(), "{:#?}", lines(&wrong, &["reason", "summary"]));
}

/// Asserts that each page, served with HTTP 200, gets this reason.
#[track_caller]
fn assert_pages(reason: &str, pages: &[String]) {
    let served = pages.to_vec();
    let server = Server::new(move |request| html(&served[request.path[3..].parse::<usize>().unwrap()]));
    let paths: Vec<String> = (0..pages.len()).map(|number| format!("/p/{number}")).collect();
    let cases: Vec<_> = paths.iter().map(|path| (path.as_str(), reason)).collect();
    assert_reasons(&server.url(""), "", &cases);
}

#[test]
fn a_redirect_to_an_error_a_login_or_a_front_page_is_unknown_and_a_move_is_live() {
    const REDIRECTS: [(&str, &str, &str); 25] = [
        ("/p/14042", "/404.html", "redirected"),
        ("/author/jo/p1", "/auth/start", "redirected"),
        ("/how-to-login", "/login?next=/how-to-login", "redirected"),
        ("/p/1", "/page-not-found", "redirected"),
        ("/p/2", "/PageNotFound.aspx", "redirected"),
        ("/p/3", "/status", "redirected"),
        ("/p/4", "/maintenance.html", "redirected"),
        ("/p/5", "/en/", "redirected"),
        ("/p/50", "/es-419/", "redirected"),
        ("/p/6", "/zh-CN/index.html", "redirected"),
        ("/blog/7", "/blog/", "redirected"),
        ("/p/8", "/#/404", "redirected"),
        ("/p/9", "/Oh.aspx?aspxerrorpath=/p/9", "redirected"),
        ("/p/10", "/users/sign_in", "redirected"),
        ("/p/11", "/%E7%99%BB%E5%BD%95", "redirected"),
        ("/p/12", "/alice/status/12", "live"),
        ("/p/13", "/posts/fixing-404-errors", "live"),
        ("/p/14", "/?p=14", "live"),
        ("/p/15", "/#/posts/15", "live"),
        ("/p/16", "/en/p/16", "live"),
        ("/p/17", "/go", "live"),
        ("/p/404", "/posts/404/", "live"),
        ("/?p=410", "/archives/410", "live"),
        ("/p/rotating-keys", "/auth/rotating-keys/", "live"),
        ("/home", "/en/", "live"),
    ];
    let server = Server::new(|request| match REDIRECTS.iter().find(|(from, ..)| *from == request.path) {
        Some((_, to, _)) => Reply::redirect(to),
        None => post(),
    });
    assert_reasons(&server.url(""), "", &REDIRECTS.map(|(from, _, reason)| (from, reason)));
}

#[test]
fn an_error_page_a_default_page_or_an_empty_one_does_not_pass() {
    let sidebar = format!("<aside>{}</aside>", PROSE.repeat(30));
    assert_pages(
        "unrecognized",
        &[
            page("Page not found | Example Blog", &sidebar),
            page("Example Blog &#8211; 404 Not Found", &PROSE.repeat(5)),
            page("Error 404: Page Not Found", ""),
            page("404 | Example Blog", ""),
            page("Example Blog", "<h1 class=title>\n  Oops! That page can&rsquo;t be found.\n</h1>"),
            page("Example Blog", "<p>Sorry, the page you are looking for doesn't exist. Try the search.</p>"),
            page("Example Blog", "<div>This post has been deleted by its author.</div>"),
            page("页面不存在_示例网", ""),
            page("示例网", "<p>抱歉，您访问的页面不存在或已被删除！</p>"),
            page("示例网", "<h2>该文章已被作者删除</h2>"),
            page("Welcome to nginx!", PROSE),
            page("Apache2 Ubuntu Default Page: It works", &PROSE.repeat(30)),
            page("Apache Tomcat", &format!("<h1>It works !</h1>{}", PROSE.repeat(30))),
            page("IIS Windows Server", ""),
            page("Example Blog: Page not found", ""),
            page("示例网", "<p>此内容因违规无法查看</p>"),
            "404 page not found\n".into(),
            page("Index of /posts/1/", ""),
            page("网站维护中", ""),
            "<html><body><h1>It works!</h1></body></html>".into(),
            "<!doctype html>\n<html><head></head><body> </body></html>".into(),
            String::new(),
        ],
    );
}

#[test]
fn a_challenge_a_waiting_room_or_a_login_form_is_blocked() {
    assert_pages(
        "blocked",
        &[
            page("Example Shop", "<h1>You are now in line.</h1><p>Thank you for your patience.</p>"),
            page("Example Shop", "<h3>You’re now in the queue</h3>"),
            page("Making sure you&#39;re not a bot!", &PROSE.repeat(20)),
            page("Pardon Our Interruption", PROSE),
            page("示例网", "<p>请完成安全验证后继续访问</p>"),
            page("Sign in · Example", "<form><input type=password></form>"),
            "<iframe src='/_Incapsula_Resource?CWUDNSAI=9'></iframe>".into(),
            "<script src='https://ct.captcha-delivery.com/c.js'></script>".into(),
            "<div id='px-captcha'></div>".into(),
            "<div class='h-captcha'></div>".into(),
        ],
    );

    let server = Server::new(|request| match request.path.as_str() {
        "/aws" => Reply::new(202, "").with("x-amzn-waf-action", "challenge"),
        "/aws-405" => Reply::new(405, "").with("x-amzn-waf-action", "captcha"),
        "/503" => Reply::new(503, page("Just a moment...", "")),
        _ => html("<script>window._cf_chl_opt = {}</script>"),
    });
    let cases = ["/aws", "/aws-405", "/503", "/200"].map(|path| (path, "blocked"));
    assert_reasons(&server.url(""), "gone_when = \"not result.select('main')\"", &cases);
}

#[test]
fn a_post_that_only_talks_about_errors_is_live() {
    let long = PROSE.repeat(15);
    assert_pages(
        "live",
        &[
            article("How to fix Page not found errors", "<p>Page not found is what a broken link shows.</p>"),
            article("404 Not Found: what it means", PROSE),
            article("404 Not Found - what it means", PROSE),
            article("Page not found", &long),
            page("Just a Moment", &format!("<h1>Just a Moment</h1>{long}")),
            page("A photo", "<img src=a.jpg><div id=comments><p>Please log in to continue</p></div>"),
            page("A note", "<p>Hello.</p><script nomodule>location.href='/404.html'</script>"),
            article("Maintenance", &PROSE.repeat(4)),
            article("A note", "<p>Today's message:</p><blockquote>Page not found.</blockquote>"),
            article("A note", "<p>Imperva adds <code>_Incapsula_Resource?CWUDNSAI</code> to a page.</p>"),
            article("Queues", &format!("<h2>You are now in line</h2>{long}")),
            article("如何解决页面不存在的问题", "<p>页面不存在时，先检查链接。</p>"),
            article("Comments", &format!("{long}<div class=g-recaptcha></div>")),
            page("A photo", "<img src=a.jpg><span>404</span><p style='display: none'>Page not found</p>"),
            "<div id=app></div><script>show('Page not found')</script>".into(),
        ],
    );

    let server = Server::new(|request| match request.path.as_str() {
        "/login" => html(page("Log in", "")),
        _ => html(article("Coming soon", "")),
    });
    let items = json!([
        { "id": 1, "url": server.url("/login") },
        { "id": 2, "url": server.url("/p/2"), "title": "Coming Soon" },
        { "id": 3, "url": server.url("/p/3"), "title": "Our new shop" },
    ]);
    assert_eq!(site_with(items, "").reasons(&[]), ["1 live", "2 live", "3 unrecognized"]);
}

#[test]
fn an_error_page_refutes_an_expectation_and_never_meets_one() {
    let server = Server::new(|request| match request.path.as_str() {
        "/down" => html(page("Down for maintenance", "")),
        _ => html(page("Example Shop", "<h1>You are now in line.</h1>")),
    });
    for (path, condition, verdict) in [
        ("/down", "'In stock' in result.text", "fail"),
        ("/down", "'Sold out' not in result.text", "unknown"),
        ("/down", "'Home' in result.text", "pass"),
        ("/queue", "'In stock' in result.text", "unknown"),
    ] {
        let probe = format!("probe = {{ kind = 'http', url = '{}' }}", server.url(path));
        let site = Site::new(&format!("[jobs.shop]\nkind = 'expect'\n{probe}\nexpect = \"{condition}\""));
        assert_eq!(lines(&site.findings(&[]), &["verdict"]), [verdict], "{path}: {condition}");
    }
}

#[test]
fn a_page_that_only_redirects_is_judged_as_a_redirect() {
    let server = Server::new(|request| match request.path.as_str() {
        "/to-nothing" => refresh("0; url=/nothing", ""),
        "/slowly" => refresh("5;URL='nothing'", "Redirecting…"),
        "/by-header" => html("Moved").with("refresh", "0;url=/nothing"),
        "/by-script" => html("<script>\n window.location.replace('/nothing');\n</script>"),
        "/to-front" => refresh("0;/", ""),
        "/moved" => refresh("0; url=/post?a=1&amp;b=2", ""),
        "/loop" => refresh("0; url=/loop2", ""),
        "/loop2" => refresh("0; url=/loop", ""),
        "/reloads" => refresh("30", PROSE),
        "/session" => refresh("1800; url=/nothing", PROSE),
        "/noscript" => html(format!("<noscript><meta http-equiv=refresh content='0;/nothing'></noscript>{PROSE}")),
        "/branch" => html(format!("<script>if (old) location.href = '/nothing'</script>{PROSE}")),
        "/withdrawn" => refresh("3; url=/post?a=1&b=2", "Withdrawn by the editor"),
        "/missing" => refresh("3; url=/post?a=1&b=2", "Page not found"),
        "/" | "/post?a=1&b=2" => post(),
        _ => Reply::new(404, ""),
    });
    let cases = [
        ("/to-nothing", "gone"),
        ("/slowly", "gone"),
        ("/by-header", "gone"),
        ("/by-script", "gone"),
        ("/to-front", "redirected"),
        ("/moved", "live"),
        ("/loop", "unreachable"),
        ("/reloads", "live"),
        ("/session", "live"),
        ("/noscript", "live"),
        ("/branch", "live"),
        ("/withdrawn", "gone"),
        ("/missing", "unrecognized"),
    ];
    assert_reasons(&server.url(""), "gone_when = \"'Withdrawn' in result.text\"", &cases);
}

#[test]
fn a_compressed_notice_is_read_and_one_that_cannot_be_is_unknown() {
    let server = Server::new(|request| {
        let notice = page("Example Blog", &"Withdrawn by the editor. ".repeat(20)).into_bytes();
        let mut packed = Vec::new();
        match request.path.as_str() {
            "/br" => brotli::CompressorWriter::new(&mut packed, 4096, 5, 22).write_all(&notice).unwrap(),
            "/deflate" => flate2::write::ZlibEncoder::new(&mut packed, Default::default()).write_all(&notice).unwrap(),
            "/zstd" => {
                packed = ruzstd::encoding::compress_to_vec(&notice[..], ruzstd::encoding::CompressionLevel::Fastest)
            }
            "/identity" => packed = notice,
            _ => packed = b"\x1f\x9d\x90 neither gzip nor text".to_vec(),
        }
        Reply::new(200, packed).with("content-encoding", &request.path[1..])
    });
    let cases = [
        ("/br", "gone"),
        ("/deflate", "gone"),
        ("/zstd", "gone"),
        ("/identity", "gone"),
        ("/gzip", "unreachable"),
        ("/compress", "unreachable"),
    ];
    assert_reasons(&server.url(""), "gone_when = \"'Withdrawn' in result.text\"", &cases);
    assert_reasons(&server.url(""), "", &[("/compress", "unreachable")]);
}

#[test]
fn html_is_asked_for_unless_a_condition_reads_json() {
    let server = Server::new(|request| match (request.path.as_str(), request.header("accept").contains("text/html")) {
        ("/post" | "/api", true) => post(),
        ("/api", false) => Reply::json(200, json!({ "deleted": false })),
        _ => Reply::new(404, ""),
    });
    assert_reasons(&server.url(""), "", &[("/post", "live")]);
    assert_reasons(&server.url(""), "gone_when = 'result.json.deleted'", &[("/api", "live")]);
}

#[test]
fn cookies_last_for_one_probe_and_stay_with_their_host() {
    let stranger = Server::new(|_| post());
    let away = stranger.url("/post");
    let server = Server::new(move |request| match (request.path.as_str(), request.header("cookie")) {
        ("/away", _) => Reply::redirect(&away).with("set-cookie", "seen=1"),
        (path, "own=1") => Reply::redirect(path).with("set-cookie", "seen=1; Path=/"),
        (_, "own=1; seen=1") => post(),
        _ => Reply::new(400, ""),
    });
    let host = server.url("").replace("http://", "");
    let keys = format!("concurrency = 1\nprobe = {{ kind = 'http', headers.Cookie = 'own=1', hosts = ['{host}'] }}");
    assert_reasons(&server.url(""), &keys, &[("/1", "live"), ("/2", "live"), ("/away", "live")]);
    assert_eq!(server.requests().len(), 5);
    assert_eq!(stranger.requests()[0].header("cookie"), "");
}

#[test]
fn a_large_file_is_downloaded_only_for_a_condition_that_reads_it() {
    let server = Server::new(|request| match request.path.as_str() {
        "/stream.mp3" => Reply::endless().with("content-type", "audio/mpeg"),
        "/empty.mp3" => Reply::new(200, "").with("content-type", "audio/mpeg"),
        "/untyped.mp3" => Reply::new(200, vec![0; 20 << 20]),
        _ => Reply::new(200, vec![0; 20 << 20]).with("content-type", "audio/mpeg"),
    });
    let base = server.url("");
    let cases = [("/a.mp3", "live"), ("/stream.mp3", "live"), ("/untyped.mp3", "live"), ("/empty.mp3", "unrecognized")];
    assert_reasons(&base, "", &cases);
    assert_reasons(&base, "live_when = \"'audio' in result.headers['content-type']\"", &[("/a.mp3", "live")]);
    assert_reasons(&base, "gone_when = \"'deleted' in result.body\"", &[("/a.mp3", "unreachable")]);

    let probe = format!("probe = {{ kind = 'http', url = '{base}/a.mp3' }}");
    let site = Site::new(&format!("[jobs.episode]\nkind = 'expect'\n{probe}\nexpect = 'result.status == 200'"));
    assert_eq!(lines(&site.findings(&[]), &["verdict"]), ["pass"]);
}

#[test]
fn headers_that_a_browser_accepts_are_accepted() {
    let listener = TcpListener::bind((own_address(), 0)).unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let headers = match request[0].split(' ').nth(1).unwrap() {
                "/space" => "X-Note : a\r\n".to_owned(),
                "/folded" => "X-Note: a\r\n b\r\n".to_owned(),
                "/invalid" => "X Note\r\n".to_owned(),
                _ => (0..120).map(|number| format!("X-Note-{number}: a\r\n")).collect(),
            };
            write!(stream, "HTTP/1.1 200 OK\r\n{headers}Connection: close\r\n\r\n{PROSE}").unwrap();
        }
    });
    assert_reasons(&base, "", &["/space", "/folded", "/invalid", "/many"].map(|path| (path, "live")));
}

/// Starts nginx on a folder. `server` is the rest of its one `server` block, which must listen on `address`.
fn nginx(dir: tempfile::TempDir, address: &str, server: &str) -> Spawned {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path temp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} \
         http {{ {} access_log off; default_type text/html; gzip on; server {{ {server} }} }}",
        folders.concat()
    );
    fs::write(dir.path().join("nginx.conf"), config).unwrap();
    let mut command = Command::new("/usr/sbin/nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
    let spawned = Spawned::new(&mut command, dir, Signal::KILL);
    wait_until("nginx", || TcpStream::connect(address).is_ok());
    spawned
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_default_openssl_certificate_is_explained_and_the_advice_works() {
    let check = |extensions: &str| {
        let dir = tempfile::tempdir().unwrap();
        let host = own_address().to_string();
        let arguments = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem";
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split(' ')).args(extensions.replace("HOST", &host).split_whitespace());
        Ran::of(openssl.current_dir(dir.path())).exits(0);

        let address = format!("{host}:18444");
        let probe = format!("probe = {{ kind = 'http', ca_file = '{}' }}", dir.path().join("cert.pem").display());
        let tls = "ssl_certificate cert.pem; ssl_certificate_key key.pem;";
        let _nginx = nginx(dir, &address, &format!("listen {address} ssl; {tls} return 200 '{PROSE}';"));
        let site = site_with(json!([{ "id": 1, "url": format!("https://{address}/p/1") }]), &probe);
        lines(&site.findings(&[]), &["reason", "summary"]).concat()
    };

    let advice = "-addext basicConstraints=critical,CA:FALSE -addext subjectAltName=";
    let refused = check("");
    assert!(refused.starts_with("unreachable") && refused.contains(advice), "{refused}");
    assert_eq!(check(&format!("{advice}IP:HOST")), "live 1 is live");
}

#[test]
#[ignore = "needs hugo and nginx"]
fn a_hugo_site_behind_nginx_gives_exactly_the_right_findings() {
    // Each post's name, what nginx is then told to do about it, and the finding that must follow.
    const POSTS: [(&str, &str, &str); 17] = [
        ("kept", "", "live"),
        ("how-to-fix-page-not-found-errors", "", "live"),
        ("renamed", "", "live"),
        ("picky", "if ($http_accept !~ text/html) { return 404; }", "live"),
        ("cookie", "if ($cookie_seen = '') { add_header Set-Cookie seen=1; return 302 $uri; }", "live"),
        ("deleted", "", "gone"),
        ("renamed-and-deleted", "", "gone"),
        ("14042", "return 302 /404.html;", "redirected"),
        ("to-language-root", "return 301 /en/;", "redirected"),
        ("to-list", "return 301 /en/posts/;", "redirected"),
        ("author", "return 302 /auth/start;", "redirected"),
        ("soft", "try_files /en/404.html =500;", "unrecognized"),
        ("soft-chinese", "try_files /zh/404.html =500;", "unrecognized"),
        ("truncated", "", "unrecognized"),
        ("default-page", "root /usr/share/nginx/html; try_files /index.html =500;", "unrecognized"),
        ("challenged", "add_header x-amzn-waf-action challenge always; return 202;", "blocked"),
        ("queued", "return 200 '<h1>You are now in line.</h1>';", "blocked"),
    ];
    let address = format!("{}:18082", own_address());
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path();
    let write = |name: &str, text: &str| {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    };
    let write_post = |name: &str, keys: &str| {
        let title = name.replace('-', " ");
        write(&format!("content/posts/{name}.md"), &format!("---\ntitle: '{title}'\n{keys}\n---\nA few words.\n"));
    };
    let build = || Ran::of(Command::new("hugo").arg("--cleanDestinationDir").current_dir(root)).exits(0);

    let languages = "defaultContentLanguageInSubdir = true\nlanguages = { en.weight = 1, zh.weight = 2 }";
    write("config.toml", &format!("baseURL = 'http://{address}/'\n{languages}"));
    write("layouts/_default/single.html", &article("{{ .Title }}", "{{ .Content }}"));
    write("layouts/_default/list.html", &page("Example Blog", "{{ range .Pages }}<p>{{ .Title }}{{ end }}"));
    write("layouts/404.html", &article("{{ if eq .Lang `zh` }}页面不存在{{ else }}{{ .Title }}{{ end }}", ""));
    write("static/auth/start", &page("Example Blog", "<form><input name=user></form>"));
    write("static/404.html", &page("Example Blog", "<img src=lost.png>"));
    for (name, ..) in POSTS {
        write_post(name, "");
    }
    build();

    let public = root.join("public");
    let serve = |rules: &str| {
        let server = format!("listen {address}; root {}; {rules}", public.display());
        nginx(tempfile::tempdir().unwrap(), &address, &server)
    };
    let first_server = serve("");
    let paths = POSTS.map(|(name, ..)| format!("/en/posts/{name}/"));
    let base = format!("http://{address}");
    assert_reasons(&base, "", &paths.each_ref().map(|path| (path.as_str(), "live")));

    for name in ["deleted", "renamed", "renamed-and-deleted"] {
        fs::remove_file(root.join(format!("content/posts/{name}.md"))).unwrap();
    }
    // For an alias, Hugo writes a page that holds only a meta refresh.
    write_post("new-name", "aliases: [/en/posts/renamed/]");
    write_post("last-name", "aliases: [/en/posts/renamed-and-deleted/]");
    build();
    fs::remove_dir_all(root.join("public/en/posts/last-name")).unwrap();
    write("public/en/posts/truncated/index.html", "");
    drop(first_server);
    let _second_server =
        serve(&POSTS.map(|(name, rule, _)| format!("location = /en/posts/{name}/ {{ {rule} }}")).concat());

    let cases: Vec<_> = paths.iter().zip(POSTS).map(|(path, (.., reason))| (path.as_str(), reason)).collect();
    assert_reasons(&base, "", &cases);
}
