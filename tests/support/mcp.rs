//! An MCP server that publishes notes, with the tools and answers of xiaohongshu-mcp, and a client that plays the agent.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use axum::{Json, extract::State, http::StatusCode, response::IntoResponse};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use super::{
    PATIENCE, RUNTIME, Site, list, own_address,
    site::{REPORTER, memory_kib},
    wait_until,
};

/// What `publish_content` does.
#[derive(Debug, Clone, Copy)]
pub enum Publishing {
    Works,
    /// It waits this long before the post, and as long again before its answer.
    Slow(Duration),
    /// It says success, and posts nothing.
    Lies,
    FailsBeforePosting,
    FailsAfterPosting,
}

struct Platform {
    account: Option<String>,
    publishing: Publishing,
    received: Vec<Value>,
    posts: Vec<String>,
    /// The calls in progress. They outlive their connections, as a browser's clicks do.
    working: JoinSet<()>,
}

struct Tools {
    platform: Mutex<Platform>,
    held: watch::Sender<bool>,
}

fn text_result(text: impl Into<String>, is_error: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": text.into() }], "isError": is_error })
}

impl Tools {
    /// There is no response to a notification, or to a call that the server's death cut short.
    async fn respond(self: Arc<Self>, message: Value) -> Option<Value> {
        self.platform.lock().received.push(message.clone());
        let id = message.get("id")?;
        let params = &message["params"];
        let result = match (message["method"].as_str()?, params["name"].as_str()) {
            ("initialize", _) => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "notes", "version": "1" },
            }),
            ("ping", _) => json!({}),
            ("tools/list", _) => tool_list(),
            ("tools/call", Some("check_login_status")) => self.login_status(),
            ("tools/call", Some("get_my_profile")) => self.profile(),
            ("tools/call", Some("publish_content")) => {
                let title = params["arguments"]["title"].as_str().unwrap_or("").to_owned();
                let (sender, receiver) = tokio::sync::oneshot::channel();
                let tools = self.clone();
                self.platform.lock().working.spawn(async move {
                    let _ = sender.send(tools.publish(title).await);
                });
                receiver.await.ok()?
            }
            (method, _) => {
                let code = if method == "tools/call" { -32602 } else { -32601 };
                return Some(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": "not found" } }));
            }
        };
        Some(json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    }

    fn login_status(&self) -> Value {
        match &self.platform.lock().account {
            Some(name) => text_result(format!("✅ 已登录\n用户名: {name}\n\n"), false),
            None => text_result("❌ 未登录\n\n", false),
        }
    }

    fn profile(&self) -> Value {
        let platform = self.platform.lock();
        let feeds: Vec<Value> =
            platform.posts.iter().map(|title| json!({ "noteCard": { "displayTitle": title } })).collect();
        // The real server gives null, and no empty list, for an account with no notes.
        let feeds = Some(feeds).filter(|feeds| !feeds.is_empty());
        text_result(json!({ "userBasicInfo": { "nickname": platform.account }, "feeds": feeds }).to_string(), false)
    }

    async fn publish(&self, title: String) -> Value {
        self.held.subscribe().wait_for(|held| !held).await.unwrap();
        let success = text_result(format!("内容发布成功: {title}"), false);
        let post = || self.platform.lock().posts.push(title.clone());
        let publishing = self.platform.lock().publishing;
        match publishing {
            Publishing::Works => {
                post();
                success
            }
            Publishing::Slow(pause) => {
                tokio::time::sleep(pause).await;
                post();
                tokio::time::sleep(pause).await;
                success
            }
            Publishing::Lies => success,
            Publishing::FailsBeforePosting => text_result("发布失败: 标题长度超过限制", true),
            Publishing::FailsAfterPosting => {
                post();
                text_result("发布失败: 发布未确认成功", true)
            }
        }
    }
}

fn tool_list() -> Value {
    let text = json!({ "type": "string" });
    let note = json!({ "title": text, "content": text, "images": { "type": "array", "items": text } });
    let tool = |name: &str, properties: Value| json!({ "name": name, "description": name, "inputSchema": { "type": "object", "properties": properties } });
    json!({ "tools": [
        tool("check_login_status", json!({})),
        tool("publish_content", note),
        tool("get_my_profile", json!({})),
    ] })
}

async fn answer_post(State(tools): State<Arc<Tools>>, Json(message): Json<Value>) -> axum::response::Response {
    match tools.respond(message).await {
        Some(response) => Json(response).into_response(),
        None => StatusCode::ACCEPTED.into_response(),
    }
}

/// The connections belong to this task, so that aborting it breaks them all.
async fn serve(listener: TcpListener, tools: Arc<Tools>) {
    let router = axum::Router::new().route("/mcp", axum::routing::post(answer_post)).with_state(tools);
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let service = TowerToHyperService::new(router.clone());
        connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

/// Speaks Streamable HTTP without sessions. It starts signed in as `brand`, and with a publishing tool that works.
pub struct McpServer {
    address: SocketAddr,
    tools: Arc<Tools>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl McpServer {
    pub fn start() -> McpServer {
        let platform = Platform {
            account: Some("brand".into()),
            publishing: Publishing::Works,
            received: Vec::new(),
            posts: Vec::new(),
            working: JoinSet::new(),
        };
        let tools = Arc::new(Tools { platform: Mutex::new(platform), held: watch::Sender::new(false) });
        let server = McpServer { address: (own_address(), 18_061).into(), tools, task: Mutex::default() };
        server.restart();
        server
    }

    /// Breaks every connection, drops the calls in progress, and refuses connections. The posts stay.
    pub fn kill(&self) {
        if let Some(task) = self.task.lock().take() {
            task.abort();
            let _ = RUNTIME.block_on(task);
        }
        self.tools.platform.lock().working.abort_all();
    }

    pub fn restart(&self) {
        let listener = RUNTIME.block_on(TcpListener::bind(self.address)).unwrap();
        *self.task.lock() = Some(RUNTIME.spawn(serve(listener, self.tools.clone())));
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// A command that is this same server on standard input and output, through two named pipes. It can be run once.
    pub fn stdio_command(&self, site: &Site) -> Vec<String> {
        let name = format!("mcp-{}", fastrand::u64(..));
        let requests = site.path(&format!("{name}.in"));
        let responses = site.path(&format!("{name}.out"));
        assert!(Command::new("mkfifo").arg(&requests).arg(&responses).status().unwrap().success());
        let script = format!("cat '{}' & exec cat > '{}'", responses.display(), requests.display());
        let tools = self.tools.clone();
        std::thread::spawn(move || {
            let input = BufReader::new(File::open(requests).unwrap());
            let output = Arc::new(Mutex::new(File::create(responses).unwrap()));
            for line in input.lines() {
                let response = tools.clone().respond(serde_json::from_str(&line.unwrap()).unwrap());
                let output = output.clone();
                RUNTIME.spawn(async move {
                    if let Some(response) = response.await {
                        let _ = output.lock().write_all(format!("{response}\n").as_bytes());
                    }
                });
            }
        });
        vec!["sh".into(), "-c".into(), script]
    }

    /// The task `publish`, keyed by title. It checks the account before a call, and looks once for the post after it.
    pub fn contract(&self, more_keys: &str) -> String {
        let url = self.url();
        format!(
            r#"[tasks.publish]
tool = 'publish_content'
key = '{{{{ run.params.title }}}}'
once = true
{more_keys}
[[tasks.publish.before]]
name = 'right account'
probe = {{ kind = 'mcp', url = '{url}', tool = 'check_login_status' }}
expect = "'用户名: brand' in result.text"
[[tasks.publish.after]]
name = 'post is listed'
probe = {{ kind = 'mcp', url = '{url}', tool = 'get_my_profile' }}
expect = "run.params.title in result.json.feeds | default([]) | map(attribute='noteCard.displayTitle')"
"#
        )
    }

    /// `None` signs out.
    pub fn sign_in(&self, account: Option<&str>) {
        self.tools.platform.lock().account = account.map(str::to_owned);
    }

    pub fn set_publishing(&self, publishing: Publishing) {
        self.tools.platform.lock().publishing = publishing;
    }

    /// Until `release`, calls of `publish_content` are counted and then wait.
    pub fn hold(&self) {
        self.tools.held.send_replace(true);
    }

    pub fn release(&self) {
        self.tools.held.send_replace(false);
    }

    /// Every message so far, from any client.
    pub fn received(&self) -> Vec<Value> {
        self.tools.platform.lock().received.clone()
    }

    /// The title of each call of `publish_content`.
    pub fn publish_calls(&self) -> Vec<String> {
        let platform = self.tools.platform.lock();
        let calls = platform.received.iter().filter(|message| message["params"]["name"] == "publish_content");
        calls.map(|call| call["params"]["arguments"]["title"].as_str().unwrap_or("").to_owned()).collect()
    }

    /// Publishes a note without the tool, as a person would.
    pub fn add_post(&self, title: &str) {
        self.tools.platform.lock().posts.push(title.to_owned());
    }

    /// The title of each post.
    pub fn posts(&self) -> Vec<String> {
        self.tools.platform.lock().posts.clone()
    }
}

impl Drop for McpServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// `roundsman mcp guard ARGS…`, with the daemon's address and the report token but no configuration.
/// Its log is the site's `guard.log`.
pub fn guard_command(site: &Site, args: &[&str]) -> Command {
    let mut command = site.command(&[&["mcp", "guard"], args].concat());
    command.env_remove("ROUNDSMAN_CONFIG").env("ROUNDSMAN_URL", site.url("")).env("ROUNDSMAN_TOKEN", REPORTER);
    std::fs::create_dir_all(site.path("agent")).unwrap();
    command.current_dir(site.path("agent"));
    command.stderr(File::options().create(true).append(true).open(site.path("guard.log")).unwrap());
    command
}

/// The arguments of `publish_content`.
pub fn note(title: &str) -> Value {
    json!({ "title": title, "content": "Hello", "images": ["/tmp/cover.png"] })
}

/// The text blocks of a tool's response, one a line.
#[track_caller]
pub fn text_of(response: &Value) -> String {
    assert!(response["result"].is_object(), "no result: {response}");
    let blocks = list(&response["result"]["content"]).iter();
    blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}

/// An agent's end of a server on standard input and output. The server is killed with SIGKILL when this is dropped.
pub struct McpClient {
    pub child: Child,
    input: Option<ChildStdin>,
    output: mpsc::Receiver<Value>,
    /// What has been read and not yet asked for: notifications, and the responses to other requests.
    pub unclaimed: Vec<Value>,
    last_id: u64,
}

impl McpClient {
    /// Starts a guard in front of an HTTP server, and makes the handshake.
    #[track_caller]
    pub fn through_guard(site: &Site, server: &McpServer) -> McpClient {
        McpClient::connect(&mut guard_command(site, &["--url", &server.url()]))
    }

    /// Starts the command, and makes the handshake.
    #[track_caller]
    pub fn connect(command: &mut Command) -> McpClient {
        let mut client = McpClient::spawn(command);
        let response = client.initialize();
        assert!(response.as_ref().is_some_and(|response| response["result"].is_object()), "{response:?}");
        client
    }

    pub fn spawn(command: &mut Command) -> McpClient {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                // A line that is not JSON is kept as text, so that a test can see it.
                let _ = sender.send(serde_json::from_str(&line).unwrap_or(Value::String(line)));
            }
        });
        McpClient { input: child.stdin.take(), child, output, unclaimed: Vec::new(), last_id: 0 }
    }

    pub fn initialize(&mut self) -> Option<Value> {
        let client = json!({ "name": "agent", "version": "1" });
        let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        let id = self.request("initialize", params);
        let response = self.try_response(id)?;
        self.notify("notifications/initialized", json!({}));
        Some(response)
    }

    /// A server that has died is noticed when its response is awaited.
    pub fn send_line(&mut self, line: &str) {
        let _ = self.input.as_mut().unwrap().write_all(format!("{line}\n").as_bytes());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(&json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    /// Sends a request, and returns its id.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.send_line(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string());
        id
    }

    pub fn start_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// The whole response, with its `result` or `error`.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.start_call(tool, arguments);
        self.response(id)
    }

    #[track_caller]
    pub fn publish(&mut self, title: &str) -> Value {
        self.call("publish_content", note(title))
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.try_response(id).expect("the server closed its output")
    }

    #[track_caller]
    pub fn try_response(&mut self, id: u64) -> Option<Value> {
        self.next_matching(|message| message["id"] == id && message["method"].is_null())
    }

    /// Waits for such a message. There is none if the server closes its output first.
    #[track_caller]
    pub fn next_matching(&mut self, matches: impl Fn(&Value) -> bool) -> Option<Value> {
        loop {
            if let Some(position) = self.unclaimed.iter().position(&matches) {
                return Some(self.unclaimed.remove(position));
            }
            match self.output.recv_timeout(PATIENCE) {
                Ok(message) => self.unclaimed.push(message),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for a message, after {:?}", self.unclaimed),
            }
        }
    }

    /// Closes the server's input, as an agent does when it ends.
    pub fn hang_up(&mut self) {
        self.input = None;
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        wait_until("the server to exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    pub fn peak_memory_kib(&self) -> u64 {
        memory_kib(self.child.id(), "VmHWM")
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
