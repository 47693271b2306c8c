//! Accepts connections, and keeps slow or oversized requests from tying us up.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderValue, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use super::{MAX_BODY, Refusal};

/// For the head, and again for the body. An idle connection is closed after it too.
const READ_WITHIN: Duration = Duration::from_secs(5);
const MAX_HEAD: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 2048;
/// After this a connection takes no more requests, and a client that does not read is cut off.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);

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
    while let Ok(seat) = room.clone().acquire_owned().await {
        let Ok((stream, _)) =
            listener.accept().await.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            let _seat = seat;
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

pub async fn guard(request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let mut response = match read(body).await {
        Ok(body) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => ([("connection", "close")], refusal).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn read(body: Body) -> Result<Body, Refusal> {
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a request's body may have {MAX_BODY} bytes"));
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(too_large());
    }
    let read = timeout(READ_WITHIN, axum::body::to_bytes(body, MAX_BODY)).await;
    read.map_err(|_| Refusal(StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly".into()))?
        .map(Body::from)
        .map_err(|_| too_large())
}
