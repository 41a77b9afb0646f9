use std::{
    panic::resume_unwind,
    pin::Pin,
    task::{Context, Poll},
};

use http::StatusCode;
use tokio::task::spawn_local;
use tower_layer::Layer;
use tower_service::Service;

use crate::{BoxError, Client, Request, Response, upstream};

/// Stands for another service in a chain. Put it between two pipelines in a run.
///
/// The service makes a request of its own for the same URL, and builds its own response with the
/// status that it got, or 503 after an error. No header, extension or deadline crosses it either
/// way, and it carries on when its caller leaves.
#[derive(Clone, Copy, Debug, Default)]
pub struct HopLayer;

/// The service that [`HopLayer`] makes.
#[derive(Clone, Debug)]
pub struct Hop<S>(S);

impl<S> Layer<S> for HopLayer {
    type Service = Hop<S>;

    fn layer(&self, inner: S) -> Hop<S> {
        Hop(inner)
    }
}

impl<S: Client> Service<Request> for Hop<S> {
    type Response = Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let mut onward = Request::default();
        *onward.uri_mut() = request.into_parts().0.uri;
        let task = spawn_local(self.0.clone().fetch(onward));
        Box::pin(async move {
            let status = task.await.unwrap_or_else(|error| resume_unwind(error.into_panic()));
            Ok(upstream::response(status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE)))
        })
    }
}
