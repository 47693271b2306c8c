pub mod browser;
pub mod campaign;
pub mod chats;
pub mod codex;
pub mod feishu;
pub mod guard_campaign;
pub mod http;
pub mod judge;
pub mod mcp;
pub mod mcp_sdk;
pub mod openclaw;
pub mod pages;
pub mod receiver;
pub mod scheduler;
pub mod scripted_model;
pub mod servers;
pub mod site;
pub mod tls;
pub mod transcript;

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use chrono::{DateTime, TimeDelta, Utc};
pub use http::{Hook, Reply, Server};
pub use serde_json::{Value, json};
pub use site::{Daemon, Site};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// A loopback address that no other test has, so that ports are free and stay so across a restart.
pub fn own_address() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let process = std::process::id() % 16_000;
    Ipv4Addr::new(127, (1 + process / 64) as u8, (process % 64 * 4 + number / 250 % 4) as u8, (1 + number % 250) as u8)
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Waits for an event, and never just sleeps and hopes.
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_up_to(PATIENCE, Duration::from_millis(25), what, look)
}

#[track_caller]
pub fn wait_up_to<T>(patience: Duration, pause: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(pause);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[allow(clippy::disallowed_methods)]
pub fn now() -> DateTime<Utc> {
    Utc::now()
}

pub fn minutes_ago(minutes: i64) -> String {
    (now() - TimeDelta::minutes(minutes)).format("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

/// These fields of each entry, as one line an entry.
pub fn lines(entries: &[Value], keys: &[&str]) -> Vec<String> {
    let word = |value: &Value| {
        value.as_str().map_or_else(|| if value.is_null() { "-".into() } else { value.to_string() }, str::to_owned)
    };
    entries.iter().map(|entry| keys.iter().map(|key| word(&entry[key])).collect::<Vec<_>>().join(" ")).collect()
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

pub fn hmac_base64(key: &[u8], text: &str) -> String {
    use base64::Engine;
    use hmac::{KeyInit, Mac};
    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(text);
    base64::engine::general_purpose::STANDARD.encode(mac.finalize().into_bytes())
}
