//! Accepts connections, and keeps slow or oversized requests from tying us up.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use super::{ApiError, Shared, access::Access, pings};
use crate::{model::setting::ByteSize, tasks::MAX_FILE_BYTES};

/// For the head, and again for the body. An idle connection is closed after it too.
const READ_WITHIN: Duration = Duration::from_secs(5);
const MAX_HEAD: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 2048;
/// After this a connection takes no more requests, and a client that does not read is cut off.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);

/// How large a body may be, how much of its end is kept, and how long it may take.
#[derive(Clone, Copy)]
struct Allowance {
    most: usize,
    kept: usize,
    within: Duration,
}

const USUAL: Allowance = Allowance { most: 64 << 10, kept: usize::MAX, within: READ_WITHIN };
/// Scripts pipe whole logs into a ping, and its verdict must not be lost for that.
const PING: Allowance = Allowance { most: 10 << 20, kept: pings::BODY_KEPT, within: Duration::from_secs(10) };
/// A file grows by a third in Base64.
const EVIDENCE: Allowance =
    Allowance { most: MAX_FILE_BYTES * 3 / 2, kept: usize::MAX, within: Duration::from_secs(60) };

/// The pages have no scripts, load nothing, and may not be framed.
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn serve(listener: TcpListener, router: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(address) = room.clone().acquire_owned().await {
        let Ok((stream, _)) =
            listener.accept().await.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let _seat = address;
            let mut settings = http1::Builder::new();
            settings.timer(TokioTimer::new()).header_read_timeout(READ_WITHIN).max_buf_size(MAX_HEAD);
            let mut connection = std::pin::pin!(settings.serve_connection(TokioIo::new(stream), service));
            if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(CONNECTION_LIFE, connection).await;
            }
        });
    }
}

/// Reads the whole body first, so that no handler waits for a client.
pub async fn guard(State(app): Shared, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let has_token = || app.allows(Access::Report, &head.headers);
    let allowance = match head.uri.path() {
        ping if ping.starts_with("/ping/") => PING,
        evidence if evidence.ends_with("/evidence") && has_token() => EVIDENCE,
        "/api/v1/reviews" if has_token() => Allowance { most: 1 << 20, ..USUAL },
        _ => USUAL,
    };
    let too_slow = || ApiError(StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly".into());
    let mut response = match timeout(allowance.within, read(body, allowance)).await.unwrap_or_else(|_| Err(too_slow()))
    {
        Ok(body) => next.run(Request::from_parts(head, body.into())).await,
        Err(refusal) => ([("connection", "close")], refusal).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn read(body: Body, Allowance { most, kept, .. }: Allowance) -> Result<Vec<u8>, ApiError> {
    let too_large =
        || ApiError(StatusCode::PAYLOAD_TOO_LARGE, format!("this request's body may have {}", ByteSize(most as u64)));
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut end, mut size) = (body.into_data_stream(), Vec::new(), 0);
    while let Some(chunk) = chunks
        .try_next()
        .await
        .map_err(|_| ApiError(StatusCode::BAD_REQUEST, "the request's body was cut short".into()))?
    {
        size += chunk.len();
        if size > most {
            return Err(too_large());
        }
        end.extend_from_slice(&chunk);
        end.drain(..end.len().saturating_sub(kept));
    }
    Ok(end)
}
