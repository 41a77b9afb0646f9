//! A layer on the upstream's side of the network.

use std::{fmt, future::poll_fn, sync::Arc};

use http::StatusCode;
use tokio::task::JoinSet;
use tower_layer::Layer;
use tower_service::Service;

use super::{ResponseFuture, Upstream, response};
use crate::{Request, Response, joined};

/// One node's layer around its handlers, with the type erased.
pub(super) type Server = Box<dyn Fn(Request) -> ResponseFuture + Send + Sync>;

/// Builds a new [`Server`] for each node in each run.
#[derive(Clone)]
pub(crate) struct MakeServer(Arc<dyn Fn(Upstream) -> Server + Send + Sync>);

impl MakeServer {
    pub(crate) fn new<L, S>(make: impl Fn() -> L + Send + Sync + 'static) -> Self
    where
        L: Layer<Upstream, Service = S>,
        S: Service<Request, Response = Response, Future: Send> + Clone + Send + Sync + 'static,
    {
        Self(Arc::new(move |handlers| {
            let service = make().layer(handlers);
            Box::new(move |request| serve(service.clone(), request))
        }))
    }

    pub(super) fn around(&self, handlers: Upstream) -> Server {
        self.0(handlers)
    }
}

fn serve<S>(mut service: S, mut request: Request) -> ResponseFuture
where
    S: Service<Request, Response = Response, Future: Send> + Send + 'static,
{
    // Extensions and a task's context do not cross a network, but a caller's leaving does: the set
    // aborts its task when it is dropped.
    request.extensions_mut().clear();
    let mut task = JoinSet::new();
    task.spawn(async move {
        poll_fn(|cx| service.poll_ready(cx)).await.ok()?;
        let mut response = service.call(request).await.ok()?;
        response.extensions_mut().clear();
        Some(response)
    });
    ResponseFuture::new(async move {
        let answer = task.join_next().await.and_then(joined);
        Ok(answer.unwrap_or_else(|| response(StatusCode::SERVICE_UNAVAILABLE)))
    })
}

impl fmt::Debug for MakeServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MakeServer").finish_non_exhaustive()
    }
}
