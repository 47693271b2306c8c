//! A webhook's receiver that misbehaves below HTTP.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};

use super::{RUNTIME, list, own_address};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Well,
    Hangs,
    Resets,
    Babbles,
    Throttles,
}

#[derive(Clone)]
pub struct Arrival {
    pub alert: Value,
    pub is_acknowledged: bool,
}

#[derive(Default)]
struct Log {
    mood: Mood,
    alerts: Vec<Arrival>,
}

pub struct Receiver {
    pub address: SocketAddr,
    log: Arc<Mutex<Log>>,
    task: JoinHandle<()>,
}

async fn serve(stream: TcpStream, log: Arc<Mutex<Log>>) -> std::io::Result<()> {
    let (mut stream, mut line, mut length) = (BufReader::new(stream), String::new(), 0);
    while stream.read_line(&mut line).await? > 2 {
        length =
            line.to_lowercase().strip_prefix("content-length:").map_or(length, |size| size.trim().parse().unwrap());
        line.clear();
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    let (message, mood) = (serde_json::from_slice::<Value>(&body)?, log.lock().unwrap().mood);
    for alert in list(&message["data"]["alerts"]) {
        log.lock().unwrap().alerts.push(Arrival { alert: alert.clone(), is_acknowledged: mood == Mood::Well });
    }
    match mood {
        Mood::Well => stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await,
        Mood::Hangs => stream.read_to_end(&mut body).await.map(drop),
        Mood::Resets => stream.get_ref().set_zero_linger(),
        Mood::Babbles => stream.write_all(b"\x00\xff200 OK, maybe\r\n\r\n").await,
        Mood::Throttles => {
            stream.write_all(b"HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close\r\n\r\n").await
        }
    }
}

impl Receiver {
    pub fn start() -> Receiver {
        let (address, log) = ((own_address(), 18_080).into(), Arc::<Mutex<Log>>::default());
        let (listener, shared) = (RUNTIME.block_on(TcpListener::bind(address)).unwrap(), log.clone());
        let task = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, shared.clone()));
            }
        });
        Receiver { address, log, task }
    }

    pub fn set(&self, mood: Mood) {
        self.log.lock().unwrap().mood = mood;
    }

    pub fn alert_count(&self) -> usize {
        self.log.lock().unwrap().alerts.len()
    }

    pub fn alerts(&self) -> Vec<Arrival> {
        self.log.lock().unwrap().alerts.clone()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.task.abort();
    }
}
