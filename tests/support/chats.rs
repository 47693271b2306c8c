//! Stand-ins for chat services. Each refuses what its service's documentation says that it refuses, in that service's way.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use regex::Regex;
use serde_json::{Value, json};

use super::{Reply, Server, hmac_base64, http::Request, now, wait_for};

pub const DINGTALK_SECRET: &str = "SECtest-signing-secret";
pub const DINGTALK_KEYWORD: &str = "巡检";
pub const TELEGRAM_CHAT: &str = "-1001234";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    DingTalk,
    WeCom,
    Slack,
    Telegram,
}

#[derive(Default)]
pub struct Log {
    pub accepted: Vec<Value>,
    /// The rules that requests have broken.
    pub refusals: Vec<&'static str>,
    /// How many of the next requests are answered as if they had come too fast.
    pub throttled: usize,
}

pub struct Chat {
    service: Service,
    pub server: Server,
    pub log: Arc<Mutex<Log>>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn dingtalk_refusal(request: &Request, body: &Value) -> Option<&'static str> {
    let query = request.path.split_once('?').unwrap_or_default().1;
    let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes()).collect();
    let parameter = |name: &str| query.get(name).map_or("", |value| value.as_ref());
    let timestamp = parameter("timestamp");
    let is_recent = timestamp.parse().is_ok_and(|sent: i64| (now().timestamp_millis() - sent).abs() < 3_600_000);
    let signature = hmac_base64(DINGTALK_SECRET.as_bytes(), &format!("{timestamp}\n{DINGTALK_SECRET}"));
    Some(match () {
        () if parameter("access_token").is_empty() => "token is not exist",
        () if !is_recent => "invalid timestamp",
        () if parameter("sign") != signature => "sign not match",
        () if request.body.len() > 20_000 => "message too long",
        () if body["msgtype"] != "text" => "bad msgtype",
        () if !text(&body["text"]["content"]).contains(DINGTALK_KEYWORD) => "keywords not in content",
        () if !body["at"]["isAtAll"].is_boolean() => "bad at",
        () => return None,
    })
}

fn wecom_refusal(body: &Value) -> Option<&'static str> {
    let fits = (1..=2048).contains(&text(&body["text"]["content"]).len());
    (body["msgtype"] != "text" || !fits).then_some("invalid request parameter")
}

fn slack_refusal(body: &Value) -> Option<&'static str> {
    let fits = |block: &Value| {
        let most = if block["type"] == "header" { 150 } else { 3000 };
        (1..=most).contains(&text(&block["text"]["text"]).chars().count())
    };
    let blocks = body["blocks"].as_array();
    (!blocks.is_some_and(|blocks| blocks.len() <= 50 && blocks.iter().all(fits))).then_some("invalid_blocks")
}

fn telegram_refusal(body: &Value) -> Option<&'static str> {
    let tags = Regex::new("<b>([^<]*)</b>|<a href='[^'<>]*'>([^<]*)</a>").unwrap();
    let entities = Regex::new("&(amp|lt|gt|quot);").unwrap();
    let without_tags = tags.replace_all(text(&body["text"]), "$1$2");
    let shown = entities.replace_all(&without_tags, "_");
    Some(match () {
        () if body["chat_id"] != TELEGRAM_CHAT => "Bad Request: chat not found",
        () if shown.contains(['<', '>', '&']) => "Bad Request: can't parse entities",
        () if shown.encode_utf16().count() > 4096 => "Bad Request: message is too long",
        () => return None,
    })
}

impl Service {
    pub const ALL: [Service; 4] = [Service::DingTalk, Service::WeCom, Service::Slack, Service::Telegram];

    fn refusal(self, request: &Request) -> Option<&'static str> {
        let Ok(body) = serde_json::from_str::<Value>(&request.body) else { return Some("not JSON") };
        if !request.header("content-type").starts_with("application/json") {
            return Some("bad Content-Type");
        }
        match self {
            Service::DingTalk => dingtalk_refusal(request, &body),
            Service::WeCom => wecom_refusal(&body),
            Service::Slack => slack_refusal(&body),
            Service::Telegram => telegram_refusal(&body),
        }
    }

    fn accept(self) -> Reply {
        match self {
            Service::DingTalk | Service::WeCom => Reply::json(200, json!({ "errcode": 0, "errmsg": "ok" })),
            Service::Slack => Reply::new(200, "ok"),
            Service::Telegram => Reply::json(200, json!({ "ok": true, "result": { "message_id": 1 } })),
        }
    }

    fn refuse(self, why: &'static str) -> Reply {
        match self {
            Service::DingTalk => Reply::json(200, json!({ "errcode": 310_000, "errmsg": why })),
            Service::WeCom => Reply::json(200, json!({ "errcode": 40_058, "errmsg": why })),
            Service::Slack => Reply::new(400, why),
            Service::Telegram => Reply::json(400, json!({ "ok": false, "error_code": 400, "description": why })),
        }
    }

    fn throttle(self) -> Reply {
        match self {
            Service::DingTalk => Reply::json(200, json!({ "errcode": 130_101, "errmsg": "send too fast" })),
            Service::WeCom => Reply::json(200, json!({ "errcode": 45_009, "errmsg": "api freq out of limit" })),
            Service::Slack => Reply::new(429, "rate_limited").with("retry-after", "1"),
            Service::Telegram => Reply::json(429, json!({ "ok": false, "error_code": 429 })).with("retry-after", "1"),
        }
    }
}

impl Chat {
    pub fn new(service: Service) -> Chat {
        let log = Arc::new(Mutex::new(Log::default()));
        let shared = log.clone();
        let server = Server::new(move |request| {
            let mut log = shared.lock().unwrap();
            if let Some(why) = service.refusal(request) {
                log.refusals.push(why);
                return service.refuse(why);
            }
            if log.throttled > 0 {
                log.throttled -= 1;
                return service.throttle();
            }
            log.accepted.push(request.json());
            service.accept()
        });
        Chat { service, server, log }
    }

    pub fn sink(&self) -> String {
        let preset = format!("{:?}", self.service).to_lowercase();
        let url = self.server.url("/send?access_token=0a1b2c3d4e5f");
        let own_keys = match self.service {
            Service::DingTalk => format!("secret = '{DINGTALK_SECRET}'\nkeyword = '{DINGTALK_KEYWORD}'\n"),
            Service::Telegram => format!("chat = '{TELEGRAM_CHAT}'\n"),
            Service::WeCom | Service::Slack => String::new(),
        };
        format!("[sinks.{preset}]\nkind = 'webhook'\npreset = '{preset}'\nurl = '{url}'\n{own_keys}")
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        wait_for("chat messages", || {
            let log = self.log.lock().unwrap();
            assert_eq!(log.refusals, [] as [&str; 0], "{:?}", self.server.requests().last());
            (log.accepted.len() >= count).then(|| log.accepted.clone())
        })
    }
}
