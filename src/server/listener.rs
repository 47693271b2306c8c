//! Accepts connections, and keeps slow or oversized requests from tying us up.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderValue, StatusCode, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::TryStreamExt;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};

use super::{
    access::Access,
    app::{App, AppState},
    error::ApiError,
    pings,
};
use crate::{
    model::setting::ByteSize,
    tasks::{MAX_CALL_BYTES, MAX_FILE_BYTES},
};

/// A request has this long for its head, and again for its body. An idle connection is closed after it too.
const READ_WITHIN: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 2048;
/// After this long a connection takes no more requests. After as long again, a client that does not read is cut off.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);

/// The limits on a request's body.
#[derive(Clone, Copy)]
struct BodyLimits {
    /// A larger body is refused.
    max_bytes: usize,
    /// Only this much of the body's end reaches the handler.
    kept_bytes: usize,
    read_within: Duration,
}

impl BodyLimits {
    const USUAL: BodyLimits = BodyLimits { max_bytes: 64 << 10, kept_bytes: usize::MAX, read_within: READ_WITHIN };
    /// Scripts pipe whole logs into a ping, and its verdict must not be lost for that.
    const PING: BodyLimits =
        BodyLimits { max_bytes: 10 << 20, kept_bytes: pings::BODY_KEPT, read_within: Duration::from_secs(10) };
    /// A file grows by a third in Base64.
    const EVIDENCE: BodyLimits =
        BodyLimits { max_bytes: MAX_FILE_BYTES * 3 / 2, kept_bytes: usize::MAX, read_within: Duration::from_secs(60) };
    /// A result travels as a JSON string, which can double its size.
    const TOOL_CALL: BodyLimits = BodyLimits { max_bytes: MAX_CALL_BYTES * 5 / 2, ..BodyLimits::EVIDENCE };
    const REVIEW: BodyLimits = BodyLimits { max_bytes: 1 << 20, ..BodyLimits::USUAL };

    /// Chooses a request's limits. Only a caller with a token may make us hold a large body in memory.
    fn for_request(app: &App, head: &Parts) -> BodyLimits {
        let path = head.uri.path();
        let has_token = || app.allows(Access::Report, &head.headers);

        if path.starts_with("/ping/") {
            BodyLimits::PING
        } else if path.ends_with("/evidence") && has_token() {
            BodyLimits::EVIDENCE
        } else if path.starts_with("/api/v1/tool-calls") && has_token() {
            BodyLimits::TOOL_CALL
        } else if path == "/api/v1/reviews" && has_token() {
            BodyLimits::REVIEW
        } else {
            BodyLimits::USUAL
        }
    }
}

/// Every response has these. The pages have no scripts, load nothing, and may not be framed.
const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Accepts connections for ever, up to `MAX_CONNECTIONS` at a time.
pub async fn serve(listener: TcpListener, router: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            }
        };

        let router = router.clone();
        tokio::spawn(async move {
            serve_connection(stream, router).await;
            drop(permit);
        });
    }
}

async fn serve_connection(stream: TcpStream, router: Router) {
    let _ = stream.set_nodelay(true);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(READ_WITHIN).max_buf_size(MAX_HEAD_BYTES);

    let service = TowerToHyperService::new(router);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(CONNECTION_LIFE, connection).await;
    }
}

/// The middleware in front of every route. It reads the whole body first, so that no handler waits for a client.
pub async fn guard(State(app): AppState, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let session_check = app.ignore_ended_session(&mut head.headers).await;
    let limits = BodyLimits::for_request(&app, &head);
    let body = match timeout(limits.read_within, read_body(body, limits)).await {
        Ok(body) => body,
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly")),
    };

    let mut response = match (body, session_check) {
        (Ok(body), Ok(())) => next.run(Request::from_parts(head, body.into())).await,
        (Ok(_), Err(error)) => app.error_page(&head.headers, &head.uri, error),
        (Err(error), _) => ([("connection", "close")], error).into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn read_body(body: Body, limits: BodyLimits) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        let message = format!("this request's body may have {}", ByteSize(limits.max_bytes as u64));
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let cut_short = |_| ApiError::bad_request("the request's body was cut short");
    if body.size_hint().lower() > limits.max_bytes as u64 {
        return Err(too_large());
    }

    let mut chunks = body.into_data_stream();
    let mut kept = Vec::new();
    let mut total_bytes = 0;
    while let Some(chunk) = chunks.try_next().await.map_err(cut_short)? {
        total_bytes += chunk.len();
        if total_bytes > limits.max_bytes {
            return Err(too_large());
        }
        kept.extend_from_slice(&chunk);
        kept.drain(..kept.len().saturating_sub(limits.kept_bytes));
    }
    Ok(kept)
}
