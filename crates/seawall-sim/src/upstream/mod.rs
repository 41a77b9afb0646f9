//! The scripted service at the far end of every call.

mod attempt;
mod meter;
mod server;
mod workers;

use std::{
    fmt,
    future::ready,
    io, mem,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use fastrand::Rng;
use http::StatusCode;
use tower_service::Service;

use self::{
    attempt::{Attempt, World},
    server::Server,
};
pub(crate) use self::{meter::RateLimit, server::MakeServer};
use crate::{BoxError, Request, Response, Scenario, lock};

/// The scripted service that a run puts inside the layer under test. It is always ready.
///
/// Where the scenario has [nodes](Scenario::node), a URL that names none of them fails with an I/O
/// error of kind `ConnectionRefused`.
#[derive(Clone)]
pub struct Upstream {
    world: Arc<Mutex<World>>,
    /// Each node's server-side layer, if the scenario has one.
    servers: Option<Arc<[Server]>>,
}

impl Upstream {
    pub(crate) fn new(scenario: &Scenario, dice: Rng) -> Self {
        let world = Arc::new(Mutex::new(World::new(scenario.clone(), dice)));
        let handlers = Self { world, servers: None };
        let servers = scenario.server.as_ref().map(|server| {
            scenario.all_nodes().iter().map(|_| server.around(handlers.clone())).collect()
        });
        Self { servers, ..handlers }
    }

    /// Gets ready for the attempts of call number `number`.
    pub(crate) fn expect_call(&self, number: usize) {
        lock(&self.world).luck.deal(number);
    }

    /// When each attempt so far arrived.
    pub(crate) fn take_attempts(&self) -> Vec<Duration> {
        mem::take(&mut lock(&self.world).attempts)
    }
}

impl Service<Request> for Upstream {
    type Response = Response;
    type Error = BoxError;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> ResponseFuture {
        let Some(node) = lock(&self.world).scenario.node_named_by(request.uri()) else {
            let refused = io::Error::from(io::ErrorKind::ConnectionRefused);
            return ResponseFuture::new(ready(Err(refused.into())));
        };
        if let Some(servers) = &self.servers {
            return servers[node](request);
        }
        let attempt = Attempt::arrive(&self.world, node, request.uri().path());
        ResponseFuture::new(attempt.answer(request.into_body()))
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream").finish_non_exhaustive()
    }
}

/// One attempt at the [`Upstream`].
pub struct ResponseFuture(Pin<Box<dyn Future<Output = Result<Response, BoxError>> + Send>>);

impl ResponseFuture {
    fn new(future: impl Future<Output = Result<Response, BoxError>> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

pub(crate) fn response(status: StatusCode) -> Response {
    let mut response = Response::new("answer".into());
    *response.status_mut() = status;
    response
}
