//! A cache in front of an upstream that records its requests and insists on tower's contract.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response, response::Parts};
use http_body_util::BodyExt;
use seawall_cache::{Cache, CacheConfig, CacheLayer};
use seawall_core::{Body, BoxError, Error, Report, Source};
use tower::{Layer, Service, ServiceExt};

pub(crate) type Reply = Result<Response<Body>, BoxError>;
pub(crate) type Headers<'a> = &'a [(&'a str, &'a str)];
type Handler = dyn Fn(Request<Body>, usize) -> BoxFuture<'static, Reply> + Send + Sync;

pub(crate) const FRESH: (&str, &str) = ("cache-control", "max-age=60");
pub(crate) const MS: Duration = Duration::from_millis(1);

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn cc(directives: &str) -> (&str, &str) {
    ("cache-control", directives)
}

pub(crate) fn date(offset: i64) -> String {
    let (now, by) = (SystemTime::now(), secs(offset.unsigned_abs()));
    httpdate::fmt_http_date(if offset < 0 { now - by } else { now + by })
}

pub(crate) fn reply(status: u16, headers: Headers<'_>, body: impl Into<Body>) -> Reply {
    let builder = Response::builder().status(status);
    Ok(headers
        .iter()
        .fold(builder, |builder, &(name, value)| builder.header(name, value))
        .body(body.into())?)
}

pub(crate) fn request(method: &str, uri: &str, headers: Headers<'_>) -> Request<Body> {
    let builder = Request::builder().method(method).uri(uri);
    let builder =
        headers.iter().fold(builder, |builder, &(name, value)| builder.header(name, value));
    builder.body(Body::empty()).unwrap()
}

pub(crate) struct Upstream {
    handler: Arc<Handler>,
    seen: Arc<Mutex<Vec<HeaderMap>>>,
    is_ready: bool,
}

impl Clone for Upstream {
    fn clone(&self) -> Self {
        Self { handler: self.handler.clone(), seen: self.seen.clone(), is_ready: false }
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Reply>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called without being ready");
        let mut seen = self.seen.lock().unwrap();
        seen.push(request.headers().clone());
        let number = seen.len();
        drop(seen);
        (self.handler)(request, number)
    }
}

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) layer: CacheLayer,
    upstream: Upstream,
    events: Arc<Mutex<Vec<&'static str>>>,
}

impl Rig {
    /// `handler` gets each request and its number, from 1.
    pub(crate) fn new<F>(
        config: CacheConfig,
        handler: impl Fn(Request<Body>, usize) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let events = Arc::<Mutex<Vec<_>>>::default();
        let log = events.clone();
        let config = config.on_event(move |event| {
            let (name, detail) = event.kind.labels();
            log.lock().unwrap().push(if detail.is_empty() { name } else { detail });
        });
        let handler = Arc::new(move |request, number| Box::pin(handler(request, number)) as _);
        Self {
            layer: config.build().unwrap(),
            upstream: Upstream { handler, seen: Arc::default(), is_ready: false },
            events,
        }
    }

    /// An upstream that takes `delay` to answer with these headers, and the call's number as a body.
    pub(crate) fn slow(
        config: CacheConfig,
        delay: Duration,
        status: u16,
        headers: Headers<'_>,
    ) -> Self {
        let head = reply(status, headers, "").unwrap().map(drop);
        Self::new(config, move |_, number| {
            let response = head.clone().map(|()| number.to_string().into());
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                Ok(response)
            }
        })
    }

    pub(crate) fn with(config: CacheConfig, headers: Headers<'_>) -> Self {
        Self::slow(config, Duration::ZERO, 200, headers)
    }

    pub(crate) fn saying(headers: Headers<'_>) -> Self {
        Self::with(CacheConfig::default(), headers)
    }

    /// An upstream that gives these replies in turn, and is then unreachable.
    pub(crate) fn scripted(config: CacheConfig, replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies = Mutex::new(replies.into_iter().collect::<Vec<_>>().into_iter());
        Self::new(config, move |_, _| {
            std::future::ready(replies.lock().unwrap().next().unwrap_or_else(|| Err("down".into())))
        })
    }

    pub(crate) fn service(&self) -> Cache<Upstream> {
        self.layer.layer(self.upstream.clone())
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Got, Error> {
        let (head, body) = self.service().oneshot(request).await?.into_parts();
        Ok(Got { head, body: body.collect().await?.to_bytes() })
    }

    pub(crate) async fn at(&self, method: &str, uri: &str) -> Got {
        self.send(request(method, uri, &[])).await.unwrap()
    }

    pub(crate) async fn get(&self, headers: Headers<'_>) -> Got {
        self.send(request("GET", "/", headers)).await.unwrap()
    }

    /// Whether the second of two requests is answered by the cache.
    pub(crate) async fn reuses(&self, first: Headers<'_>, second: Headers<'_>) -> bool {
        self.get(first).await;
        self.get(second).await.is_hit()
    }

    pub(crate) fn calls(&self) -> usize {
        self.upstream.seen.lock().unwrap().len()
    }

    /// A header of the last request that the upstream saw.
    pub(crate) fn sent(&self, name: &str) -> Option<String> {
        let seen = self.upstream.seen.lock().unwrap();
        Some(seen.last()?.get(name)?.to_str().unwrap().to_owned())
    }

    pub(crate) fn events(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}

#[derive(Debug)]
pub(crate) struct Got {
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
}

impl Got {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn is_hit(&self) -> bool {
        Report::of(&self.head.extensions) == Report::new(0, Source::Cache)
    }
}
