//! HTTP servers that answer as a test says, and a client.

use std::{
    net::SocketAddr,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicU16, Ordering},
    },
    time::Instant,
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Method, Response, Uri},
};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::{RUNTIME, lines, list, own_address, wait_for};

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    pub at: Instant,
    /// What the server answered.
    pub status: u16,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }
}

pub struct Reply(Response<Body>);

impl Reply {
    pub fn new(status: u16, body: impl Into<Body>) -> Reply {
        // No connection outlives a server that is stopped.
        Reply(Response::builder().status(status).header("connection", "close").body(body.into()).unwrap())
    }

    pub fn json(status: u16, body: Value) -> Reply {
        Reply::new(status, body.to_string()).with("content-type", "application/json")
    }

    pub fn redirect(to: &str) -> Reply {
        Reply::new(302, "").with("location", to)
    }

    pub fn hang() -> Reply {
        Reply::new(200, Body::from_stream(futures_util::stream::pending::<std::io::Result<Bytes>>()))
    }

    pub fn endless() -> Reply {
        let chunk = Bytes::from(vec![b' '; 1 << 18]);
        Reply::new(
            200,
            Body::from_stream(futures_util::stream::repeat_with(move || std::io::Result::Ok(chunk.clone()))),
        )
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Reply {
        self.0.headers_mut().insert(name, value.parse().unwrap());
        self
    }
}

pub struct Server {
    pub address: SocketAddr,
    router: axum::Router,
    requests: Arc<Mutex<Vec<Request>>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Server {
    pub fn new(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        let (answer, requests) = (Arc::new(answer), Arc::new(Mutex::new(Vec::new())));
        let log = requests.clone();
        let router = axum::Router::new().fallback(
            move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
                let request = Request {
                    method: method.to_string(),
                    path: uri.to_string(),
                    headers,
                    body,
                    at: Instant::now(),
                    status: 0,
                };
                let Reply(response) = answer(&request);
                log.lock().unwrap().push(Request { status: response.status().as_u16(), ..request });
                response
            },
        );
        let server = Server { address: (own_address(), 18_080).into(), router, requests, task: Mutex::default() };
        server.start();
        server
    }

    pub fn start(&self) {
        let (listener, router) =
            (RUNTIME.block_on(tokio::net::TcpListener::bind(self.address)).unwrap(), self.router.clone());
        *self.task.lock().unwrap() = Some(RUNTIME.spawn(async { axum::serve(listener, router).await.unwrap() }));
    }

    /// From now on it refuses connections.
    pub fn stop(&self) {
        if let Some(task) = self.task.lock().unwrap().take() {
            task.abort();
            let _ = RUNTIME.block_on(task);
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        wait_for("requests", || Some(self.requests()).filter(|requests| requests.len() >= count))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A webhook's receiver.
pub struct Hook {
    pub server: Server,
    status: Arc<AtomicU16>,
}

impl Hook {
    pub fn new() -> Hook {
        let status = Arc::new(AtomicU16::new(204));
        let answer = status.clone();
        Hook { server: Server::new(move |_| Reply::new(answer.load(Ordering::SeqCst), "")), status }
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub fn sink(&self, name: &str) -> String {
        format!("[sinks.{name}]\nkind = 'webhook'\nurl = '{}'\n", self.server.url("/alerts"))
    }

    /// Those that it accepted.
    pub fn alerts(&self) -> Vec<Value> {
        let accepted = self.server.requests().into_iter().filter(|request| request.status < 300);
        accepted.flat_map(|request| list(&request.json()["data"]["alerts"]).to_vec()).collect()
    }

    /// Each as `subject event`.
    pub fn events(&self) -> Vec<String> {
        lines(&self.alerts(), &["subject", "event"])
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        wait_for("alerts", || Some(self.alerts()).filter(|alerts| alerts.len() >= count))
    }

    /// Waits for as many alerts as are expected, which must be all so far.
    #[track_caller]
    pub fn expect(&self, events: &[&str]) {
        self.wait_for(events.len());
        assert_eq!(self.events(), events);
    }
}

pub struct Fetched {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Fetched {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }
}

pub static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
});

pub fn try_fetch(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> reqwest::Result<Fetched> {
    let request = headers
        .iter()
        .fold(CLIENT.request(method.parse().unwrap(), url), |request, (name, value)| request.header(*name, *value));
    RUNTIME.block_on(async {
        let response = request.body(body.to_owned()).send().await?;
        Ok(Fetched {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.text().await?,
        })
    })
}

#[track_caller]
pub fn fetch(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Fetched {
    try_fetch(method, url, headers, body).unwrap()
}
