//! Seawall's endpoints and tower's `Balance`, each over the same replicas.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
    time::Duration,
};

use http::{Uri, uri::Authority};
use seawall::EndpointsConfig;
use tower::{
    BoxError, Service, ServiceExt,
    balance::p2c::Balance,
    buffer::Buffer,
    discover::ServiceList,
    layer::layer_fn,
    load::{CompleteOnResponse, PeakEwmaDiscover},
    retry::Retry,
};

use super::{
    Request, Response,
    contender::Stack,
    origin::Origin,
    settings::{LIMIT, RETRIES},
    specialists::Retries,
};

fn hosts(count: usize) -> impl Iterator<Item = Authority> {
    (0..count).map(|number| format!("replica-{number}.test:8080").parse().expect("it is a host"))
}

pub(super) fn seawall(count: usize) -> impl Stack {
    let replicas = EndpointsConfig::balanced(hosts(count).map(|host| format!("http://{host}")));
    replicas.build().expect("the URLs are valid")
}

/// `Balance` with peak EWMA. Each of its services puts its own host in the URI.
fn balance(
    origin: Origin,
    count: usize,
) -> impl Service<Request, Response = Response, Error = BoxError, Future: Send + 'static> + Send {
    let replica = move |host: Authority| {
        origin.map_request(move |mut request: Request| {
            let mut uri = std::mem::take(request.uri_mut()).into_parts();
            uri.authority = Some(host.clone());
            *request.uri_mut() = Uri::from_parts(uri).expect("only the host has changed");
            request
        })
    };
    let replicas = ServiceList::new::<Request>(Vec::from_iter(hosts(count).map(replica)));
    let (first_guess, decay) = (Duration::from_millis(30), Duration::from_secs(10));
    let completion = CompleteOnResponse::default();
    Balance::new(PeakEwmaDiscover::new::<Request>(replicas, first_guess, decay, completion))
}

/// `Balance` is not `Clone`, and a `Buffer` is tower's way to share it.
pub(super) fn buffered(count: usize) -> impl Stack {
    layer_fn(move |origin| Buffer::new(balance(origin, count), LIMIT))
}

/// A lock is the cheapest way to share it, which works only because these replicas are always ready.
pub(super) fn locked(count: usize) -> impl Stack {
    layer_fn(move |origin| Locked(Arc::new(Mutex::new(balance(origin, count)))))
}

/// With tower's retry above it, `Balance` can fail over too, as the endpoints do by themselves.
pub(super) fn locked_with_retry(count: usize) -> impl Stack {
    layer_fn(move |origin| {
        Retry::new(Retries(RETRIES), Locked(Arc::new(Mutex::new(balance(origin, count)))))
    })
}

struct Locked<S>(Arc<Mutex<S>>);

impl<S> Clone for Locked<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Service<Request>> Service<Request> for Locked<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> S::Future {
        let mut balance = self.0.lock().expect("no call panics");
        while balance.poll_ready(&mut Context::from_waker(Waker::noop())).is_pending() {}
        balance.call(request)
    }
}
