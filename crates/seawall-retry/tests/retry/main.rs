//! The retry layer, on paused time.

mod bodies;
mod budget;
mod safety;
mod waits;

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Method, Request, Response, request::Parts};
use http_body_util::BodyExt;
use seawall_core::{
    Body, BoxError, Error, ErrorKind, EventKind, GiveUp, Outcome, context::DeadlineScope,
};
use seawall_retry::{BudgetConfig, RetryConfig, RetryLayer};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneService};

type Reply = Result<Response<Body>, BoxError>;
type Upstream = BoxCloneService<Request<Body>, Response<Body>, BoxError>;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn status(code: u16) -> Reply {
    Ok(Response::builder().status(code).body(format!("said {code}").into())?)
}

fn io_error(kind: io::ErrorKind) -> Reply {
    Err(io::Error::from(kind).into())
}

/// The error of a transport that says that it does nothing but send.
fn unsent() -> Reply {
    Err(Error::new(io::Error::from(io::ErrorKind::ConnectionRefused)).secondhand(false).into())
}

fn request(method: Method) -> Request<Body> {
    Request::builder().method(method).uri("http://a.test/").body(Body::empty()).unwrap()
}

/// A budget that time neither fills nor drains.
fn tokens(tokens: u32) -> BudgetConfig {
    BudgetConfig::default().tokens(tokens).per_second(0.0).half_life(None)
}

/// A retry layer, and a record of what reached the upstream behind it.
struct Rig {
    layer: RetryLayer,
    start: Instant,
    seen: Arc<Mutex<Vec<(Instant, Parts)>>>,
    gave_up: Arc<Mutex<Vec<GiveUp>>>,
    retried: Arc<Mutex<Vec<(u32, Duration)>>>,
}

impl Rig {
    /// Without jitter.
    fn new(config: RetryConfig) -> Self {
        let (gave_up, retried) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (reasons, retries) = (gave_up.clone(), retried.clone());
        let config = config.jitter(false).on_event(move |event| match event.kind {
            EventKind::GaveUp { reason, .. } => reasons.lock().unwrap().push(reason),
            EventKind::Retry { attempt, delay, .. } => {
                retries.lock().unwrap().push((attempt, delay))
            }
            _ => {}
        });
        Self {
            layer: config.build().unwrap(),
            start: Instant::now(),
            seen: Arc::default(),
            gave_up,
            retried,
        }
    }

    /// `reply` gets the number of the call, from 1, and its body.
    fn upstream<F>(&self, reply: impl Fn(usize, Body) -> F + Clone + Send + 'static) -> Upstream
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let seen = self.seen.clone();
        BoxCloneService::new(service_fn(move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            let mut seen = seen.lock().unwrap();
            seen.push((Instant::now(), head));
            reply(seen.len(), body)
        }))
    }

    async fn send(
        &self,
        request: Request<Body>,
        reply: impl Fn(usize) -> Reply + Clone + Send + 'static,
    ) -> Result<Response<Body>, Error> {
        let upstream = self.upstream(move |call, _| std::future::ready(reply(call)));
        self.layer.layer(upstream).oneshot(request).await
    }

    async fn get(
        &self,
        reply: impl Fn(usize) -> Reply + Clone + Send + 'static,
    ) -> Result<Response<Body>, Error> {
        self.send(request(Method::GET), reply).await
    }

    /// When each attempt arrived, in milliseconds.
    fn times(&self) -> Vec<u128> {
        self.seen.lock().unwrap().iter().map(|(at, _)| (*at - self.start).as_millis()).collect()
    }

    fn calls(&self) -> usize {
        self.times().len()
    }

    fn gave_up(&self) -> Vec<GiveUp> {
        self.gave_up.lock().unwrap().clone()
    }
}

impl Default for Rig {
    fn default() -> Self {
        Self::new(RetryConfig::default().budget(tokens(100)))
    }
}

/// Runs `call` with a deadline published, which nothing enforces.
async fn with_deadline<T>(left: Duration, call: impl Future<Output = T>) -> T {
    let (mut limit, mut call) = (DeadlineScope::until(Instant::now() + left), std::pin::pin!(call));
    std::future::poll_fn(|cx| limit.enter(|| call.as_mut().poll(cx))).await
}

async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}
