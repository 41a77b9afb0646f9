//! Scripted hosts behind the layer.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Method, Request, Response, request::Parts};
use http_body_util::BodyExt;
use seawall_core::{Body, BoxError, Error};
use seawall_endpoints::{EndpointsConfig, EndpointsLayer};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// What a host does with a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    /// It answers with a status after so many milliseconds.
    Status(u16, u64),
    /// It answers 429 at once, and asks for a wait of so many seconds.
    Throttled(u64),
    /// No connection can be made.
    Refused,
    /// It fails in a way that no layer knows.
    Unknown,
    Hang,
    /// It answers 200 at once, with a body that breaks.
    Cut,
}

pub(crate) const OK: Reply = Reply::Status(200, 10);

#[derive(Default)]
struct Hosts {
    /// By host and first segment of the path, or by host alone.
    replies: HashMap<String, Reply>,
    seen: Vec<(Instant, Parts)>,
}

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) layer: EndpointsLayer,
    service: BoxCloneSyncService<Request<Body>, Response<Body>, Error>,
    hosts: Arc<Mutex<Hosts>>,
}

pub(crate) fn urls(hosts: &str) -> Vec<String> {
    hosts.chars().map(|host| format!("http://{host}")).collect()
}

pub(crate) fn request(method: Method, url: &str) -> Request<Body> {
    Request::builder().method(method).uri(url).body(Body::empty()).unwrap()
}

impl Rig {
    /// Replicas, each named by one letter of `hosts`.
    pub(crate) fn balanced(hosts: &str) -> Self {
        Self::new(EndpointsConfig::balanced(urls(hosts)))
    }

    pub(crate) fn ordered(hosts: &str) -> Self {
        Self::new(EndpointsConfig::ordered(urls(hosts)))
    }

    pub(crate) fn new(config: EndpointsConfig) -> Self {
        fastrand::seed(7);
        let (layer, hosts) = (config.build().unwrap(), Arc::<Mutex<Hosts>>::default());
        let script = hosts.clone();
        let service = layer.layer(service_fn(move |request: Request<Body>| {
            let (head, mut hosts) = (request.into_parts().0, script.lock().unwrap());
            let host = head.uri.host().unwrap().to_owned();
            let route = format!("{host}/{}", head.uri.path().split('/').nth(1).unwrap_or_default());
            let reply = *hosts.replies.get(&route).or(hosts.replies.get(&host)).unwrap_or(&OK);
            hosts.seen.push((Instant::now(), head));
            answer(host, reply)
        }));
        Self { layer, service: BoxCloneSyncService::new(service), hosts }
    }

    /// Has a host, or one of its routes such as `a/users`, reply so from now on.
    pub(crate) fn set(&self, host: &str, reply: Reply) -> &Self {
        self.hosts.lock().unwrap().replies.insert(host.to_owned(), reply);
        self
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Error> {
        self.service.clone().oneshot(request).await
    }

    /// Makes a call, and gives the host that served it or else `-`.
    pub(crate) async fn call(&self, request: Request<Body>) -> char {
        let served = self.send(request).await.ok().filter(|response| response.status() == 200);
        let Some(response) = served else { return '-' };
        response.collect().await.map_or('-', |body| body.to_bytes()[0].into())
    }

    pub(crate) async fn get(&self) -> char {
        self.call(request(Method::GET, "/")).await
    }

    pub(crate) async fn post(&self) -> char {
        self.call(request(Method::POST, "/")).await
    }

    /// Starts `calls` calls `gap` apart, each of which is given up after 30 s. Gives who served each.
    pub(crate) async fn steady(
        &self,
        method: Method,
        path: &str,
        calls: u32,
        gap: Duration,
    ) -> String {
        let mut started = JoinSet::new();
        for number in 0..calls {
            let (rig, request) = (self.clone(), request(method.clone(), path));
            let call = async move { tokio::time::timeout(secs(30), rig.call(request)).await };
            started.spawn(async move { (number, call.await.unwrap_or('-')) });
            sleep(gap).await;
        }
        let mut served = started.join_all().await;
        served.sort_unstable();
        served.into_iter().map(|(_, host)| host).collect()
    }

    pub(crate) async fn gets(&self, calls: u32, gap: Duration) -> String {
        self.steady(Method::GET, "/", calls, gap).await
    }

    pub(crate) async fn posts(&self, calls: u32, gap: Duration) -> String {
        self.steady(Method::POST, "/", calls, gap).await
    }

    /// The requests that hosts have had since this was last asked.
    pub(crate) fn take_seen(&self) -> Vec<(Instant, Parts)> {
        std::mem::take(&mut self.hosts.lock().unwrap().seen)
    }

    /// The host of each of those.
    pub(crate) fn take_hosts(&self) -> String {
        self.take_seen().iter().map(|(_, head)| head.uri.host().unwrap()).collect()
    }

    /// The milliseconds between those that `host` has had.
    pub(crate) fn take_gaps(&self, host: &str) -> Vec<u128> {
        let seen = self.take_seen().into_iter().filter(|(_, head)| head.uri.host() == Some(host));
        let times = Vec::from_iter(seen.map(|(at, _)| at));
        times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect()
    }

    pub(crate) fn in_flight(&self) -> Vec<usize> {
        self.layer.snapshot().iter().map(|endpoint| endpoint.in_flight).collect()
    }

    /// The hosts that are down.
    pub(crate) fn down(&self) -> String {
        let down = self.layer.snapshot().into_iter().filter(|endpoint| endpoint.is_down);
        down.map(|endpoint| endpoint.origin.replace("http://", "")).collect()
    }
}

async fn answer(host: String, reply: Reply) -> Result<Response<Body>, BoxError> {
    let response = Response::builder();
    Ok(match reply {
        Reply::Status(status, millis) => {
            if millis > 0 {
                sleep(ms(millis)).await;
            }
            response.status(status).body(host.into())?
        }
        Reply::Throttled(wait) => {
            response.status(429).header("retry-after", wait).body(host.into())?
        }
        Reply::Refused => {
            let refused = io::Error::from(io::ErrorKind::ConnectionRefused);
            return Err(Error::new(refused).secondhand(false).into());
        }
        Reply::Unknown => return Err("the certificate is for another name".into()),
        Reply::Hang => std::future::pending().await,
        Reply::Cut => {
            let reset = io::Error::from(io::ErrorKind::ConnectionReset);
            response.body(Body::failing(Error::new(reset)))?
        }
    })
}

pub(crate) fn count(served: &str, host: char) -> usize {
    served.matches(host).count()
}
