use std::{
    pin::Pin,
    task::{Context, Poll},
};

use http::StatusCode;
use tokio::task::spawn_local;
use tower_layer::Layer;
use tower_service::Service;

use crate::{BoxError, Client, Request, Response, joined, upstream};

/// Stands for another service in a chain. Put it between two pipelines in a run.
///
/// The service makes a request of its own with the same method, URL and body, and builds its own
/// response with the status that it got, or 503 after an error. No header, extension or deadline
/// crosses it either way, and it carries on when its caller leaves.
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
        let (head, body) = request.into_parts();
        let mut onward = Request::new(body);
        *onward.method_mut() = head.method;
        *onward.uri_mut() = head.uri;
        let task = spawn_local(self.0.clone().fetch(onward));
        Box::pin(async move {
            let status = joined(task.await);
            Ok(upstream::response(status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE)))
        })
    }
}
