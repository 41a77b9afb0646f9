//! The service beneath the pipeline: one attempt at the upstream that the URL names.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING, UPGRADE},
};
use hyper::{
    body::{Body as _, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::{
    client::legacy::{
        self, Client,
        connect::{CaptureConnection, HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use seawall::{Body, BoxError, Error};
use tower::Service;

use crate::{KEEPALIVE, headers};

/// This is shorter than an attempt, so that a connect that hangs fails as one, and any method may be resent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// How long an HTTP/2 connection may leave every request unanswered before it is given no more.
const MAX_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Upstream(Arc<Target>);

struct Target {
    client: Client<HttpConnector, Body>,
    is_http2: bool,
    /// How many responses have come over HTTP/2.
    answers: AtomicU64,
}

impl Upstream {
    pub(crate) fn new(is_http2: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(crate::MAX_BUFFER)
            .http2_only(is_http2)
            .build(connector);
        Self(Arc::new(Target { client, is_http2, answers: 0.into() }))
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let wants_upgrade = request.headers().contains_key(UPGRADE);
        let caller = request.extensions_mut().remove::<OnUpgrade>().filter(|_| wants_upgrade);
        let target = self.0.clone();
        Box::pin(async move {
            // This service does nothing but send, so a failure to connect proves that nothing was done.
            let sent = target.send(target.prepare(request)).await;
            let mut response = sent.map_err(|error| Error::new(error).secondhand(false))?;
            *response.version_mut() = Version::HTTP_11;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let caller =
                    caller.ok_or_else(|| Error::new("an upgrade that was not asked for"))?;
                tokio::spawn(tunnel(caller, hyper::upgrade::on(&mut response)));
            } else {
                headers::strip_hop_by_hop(response.headers_mut());
            }
            Ok(response.map(Body::new))
        })
    }
}

impl Target {
    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, legacy::Error> {
        if !self.is_http2 {
            return self.client.request(request).await;
        }
        let connection = capture_connection(&mut request);
        let mut check =
            Some(SilenceCheck { target: self, connection, answers: self.answers.load(Relaxed) });
        let mut sent = pin!(self.client.request(request));
        let result = match tokio::time::timeout(MAX_SILENCE, &mut sent).await {
            Ok(result) => result,
            Err(_) => {
                drop(check.take());
                sent.await
            }
        };
        // A reset is an answer too, and a connection that failed has left the pool already.
        self.answers.fetch_add(1, Relaxed);
        result
    }

    fn prepare(&self, request: Request<Body>) -> Request<Body> {
        let (mut head, body) = request.into_parts();
        headers::forward(&mut head);
        head.version = if self.is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };

        let headers = &mut head.headers;
        if !self.is_http2 {
            for name in [TE, UPGRADE] {
                if headers.contains_key(&name) {
                    headers.append(CONNECTION, name.into());
                }
            }
            // Unless it is told, hyper takes a GET of unknown length to have no body.
            if !body.is_end_stream() && !headers.contains_key(CONTENT_LENGTH) {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        Request::from_parts(head, body)
    }
}

/// When dropped, retires a request's connection if no request has been answered since it was sent.
///
/// Giving up on a request closes an HTTP/1.1 connection, but an HTTP/2 one would stay in the pool
/// for ever. Pings would find that out too, but gRPC servers close a connection that pings often.
struct SilenceCheck<'a> {
    target: &'a Target,
    connection: CaptureConnection,
    answers: u64,
}

impl Drop for SilenceCheck<'_> {
    fn drop(&mut self) {
        if self.target.answers.load(Relaxed) == self.answers
            && let Some(connection) = &*self.connection.connection_metadata()
        {
            // Streams that are open on it go on.
            connection.poison();
        }
    }
}

async fn tunnel(caller: OnUpgrade, upstream: OnUpgrade) -> Result<(), BoxError> {
    let (caller, upstream) = tokio::try_join!(caller, upstream)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(upstream)).await?;
    Ok(())
}
