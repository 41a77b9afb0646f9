//! Scripted hosts in memory, each named by a letter.

use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, Request, Response};
use seawall::{Body, BoxError, EndpointsConfig, Error, PipelineConfig};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Boxed, Seen, millis, request, text};

/// A status, a `Retry-After` in seconds unless that is 0, and the milliseconds that the answer takes.
pub(crate) type Reply = (u16, u64, u64);

pub(crate) const OK: Reply = (200, 0, 10);
pub(crate) const DOWN: Reply = (503, 0, 10);
pub(crate) const HANG: Reply = (200, 0, u32::MAX as u64);

fn urls(hosts: &str) -> impl Iterator<Item = String> {
    hosts.chars().map(|host| format!("http://{host}"))
}

pub(crate) fn balanced(config: PipelineConfig, hosts: &str) -> PipelineConfig {
    config.endpoints(EndpointsConfig::balanced(urls(hosts)))
}

pub(crate) fn ordered(config: PipelineConfig, hosts: &str) -> PipelineConfig {
    config.endpoints(EndpointsConfig::ordered(urls(hosts)))
}

pub(crate) struct Rig {
    pub(crate) pipeline: seawall::Pipeline,
    pub(crate) service: Boxed,
    /// The host of each attempt, and the milliseconds since the start.
    pub(crate) seen: Seen<(char, u128)>,
}

impl Rig {
    /// `reply` is given the host and the time since the start.
    pub(crate) fn new(
        config: PipelineConfig,
        reply: impl Fn(char, Duration) -> Reply + Clone + Send + Sync + 'static,
    ) -> Self {
        fastrand::seed(3);
        let (pipeline, seen, start) = (config.build().unwrap(), Seen::new(), Instant::now());
        let log = seen.clone();
        let hosts = service_fn(move |request: Request<Body>| {
            let host = request.uri().host().unwrap().chars().next().unwrap();
            log.push((host, start.elapsed().as_millis()));
            let (status, wait, takes) = reply(host, start.elapsed());
            async move {
                sleep(millis(takes)).await;
                let mut response = Response::builder().status(status).body(host.to_string())?;
                response
                    .headers_mut()
                    .extend((wait > 0).then(|| (http::header::RETRY_AFTER, wait.into())));
                Ok::<_, BoxError>(response)
            }
        });
        Self { service: Boxed::new(pipeline.layer(hosts)), pipeline, seen }
    }

    pub(crate) async fn send(&self, method: Method) -> Result<Response<Body>, Error> {
        self.service.clone().oneshot(request(method, "http://service/items", "")).await
    }

    /// The host that served a call, or else `-`, and how long the call took.
    pub(crate) async fn call(&self, method: Method) -> (char, Duration) {
        let start = Instant::now();
        let host = match self.send(method).await {
            Ok(response) if response.status() == 200 => text(response).await.remove(0),
            _ => '-',
        };
        (host, start.elapsed())
    }

    /// Makes `calls` calls `gap` milliseconds apart. Gives who served each, and the longest wait.
    pub(crate) async fn steady(&self, method: Method, calls: u64, gap: u64) -> (String, Duration) {
        let calls = (0..calls).map(async |number| {
            sleep(millis(number * gap)).await;
            self.call(method.clone()).await
        });
        let (hosts, waits): (String, Vec<_>) = join_all(calls).await.into_iter().unzip();
        (hosts, waits.into_iter().max().unwrap())
    }

    pub(crate) fn hosts(&self) -> String {
        self.seen.all().into_iter().map(|(host, _)| host).collect()
    }
}
