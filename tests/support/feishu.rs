//! A stand-in for a Feishu custom bot. It enforces the signature, keyword, size and rate, and gives
//! its errors as Feishu does: most of them inside HTTP 200.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Reply, Server, hmac_base64, http::Request, now, wait_for};

pub const SECRET: &str = "bot-signing-secret";
pub const KEYWORD: &str = "巡检";

#[derive(Default)]
pub struct Bot {
    pub accepted: Vec<Value>,
    /// The codes that it refused with for breaking a rule.
    pub violations: Vec<i64>,
    /// Answers to give before any other: (HTTP status, code, message).
    pub scripted: VecDeque<(u16, i64, &'static str)>,
    /// How far its clock is ahead of this machine's, in seconds.
    pub clock_ahead: i64,
    arrivals: Vec<Instant>,
}

pub struct Feishu {
    pub server: Server,
    pub bot: Arc<Mutex<Bot>>,
}

impl Bot {
    fn violation(&mut self, request: &Request) -> Option<(u16, i64, &'static str)> {
        self.arrivals.push(request.at);
        let within = |seconds| self.arrivals.iter().filter(|at| at.elapsed() < Duration::from_secs(seconds)).count();
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let timestamp = body["timestamp"].as_str().unwrap_or_default();
        let is_recent =
            timestamp.parse().is_ok_and(|sent: i64| (now().timestamp() + self.clock_ahead - sent).abs() <= 3600);
        let content = if body["msg_type"] == "text" { &body["content"] } else { &body["card"] };
        Some(match () {
            () if within(1) > 5 || within(60) > 100 => (400, 9499, "too many request"),
            () if request.body.len() > 20_000 || request.header("content-type") != "application/json" => {
                (400, 9499, "Bad Request")
            }
            () if !is_recent || body["sign"] != hmac_base64(format!("{timestamp}\n{SECRET}").as_bytes(), "") => {
                (200, 19021, "sign match fail or timestamp is not within one hour from current time")
            }
            () if !content.is_object() => (200, 19002, "params error, msg_type need"),
            () if !content.to_string().contains(KEYWORD) => (200, 19024, "Key Words Not Found"),
            () if request.body.contains("<at id=ou_nobody>") => {
                (200, 11246, "ErrCode: 100290; ErrMsg: there is an invalid user resource")
            }
            () => return None,
        })
    }
}

impl Feishu {
    pub fn new() -> Feishu {
        let bot = Arc::new(Mutex::new(Bot::default()));
        let shared = bot.clone();
        let server = Server::new(move |request| {
            let mut bot = shared.lock().unwrap();
            let violation = bot.violation(request);
            bot.violations.extend(violation.map(|(_, code, _)| code));
            let (status, code, message) = violation.or_else(|| bot.scripted.pop_front()).unwrap_or_else(|| {
                bot.accepted.push(request.json());
                (200, 0, "success")
            });
            Reply::json(status, json!({ "code": code, "msg": message, "data": {}, "StatusCode": 0 }))
        });
        Feishu { server, bot }
    }

    pub fn sink(&self) -> String {
        let url = self.server.url("/open-apis/bot/v2/hook/0a1b2c3d-bot-token");
        format!("[sinks.oncall]\nkind = 'feishu'\nurl = '{url}'\nsecret = '{SECRET}'\nkeyword = '{KEYWORD}'\n")
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        wait_for("Feishu messages", || {
            Some(self.bot.lock().unwrap().accepted.clone()).filter(|accepted| accepted.len() >= count)
        })
    }
}
