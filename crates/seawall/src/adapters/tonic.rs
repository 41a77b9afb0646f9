//! Gives tonic's clients the right `Status`. They show an error of any other type as `Unknown`.

use std::task::{Context, Poll};

use futures_util::{FutureExt, future::Map};
use http::{Request, Response};
use http_body_util::BodyExt;
use seawall_core::{__private::grpc, Body, Error, Outcome};
use tonic::{Status, body::Body as TonicBody, server::NamedService};
use tower_layer::Layer;
use tower_service::Service;

use crate::{HttpService, Pipeline, Protected, Respond, ResponseFuture};

type Answer = Result<Response<TonicBody>, Status>;

/// A tonic channel behind a [`Pipeline`], to give to a generated client.
#[derive(Clone, Debug)]
pub struct GrpcChannel<S>(Protected<S>);

impl Pipeline {
    /// Puts `channel` behind this pipeline. A refusal or a timeout becomes the matching `Status`,
    /// with the [`Error`] as its source.
    ///
    /// The result and its clones have a circuit, a bulkhead and a budget of their own wherever the
    /// key is `origin`. So call this once for each channel, and clone what it gives.
    pub fn grpc<S>(&self, channel: S) -> GrpcChannel<S> {
        GrpcChannel(self.layer(channel))
    }
}

impl<S: HttpService<TonicBody>> Service<Request<TonicBody>> for GrpcChannel<S> {
    type Response = Response<TonicBody>;
    type Error = Status;
    type Future = Map<ResponseFuture<S, TonicBody>, fn(Result<Response<Body>, Error>) -> Answer>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<TonicBody>) -> Self::Future {
        request.extensions_mut().insert(self.0.channel);
        self.0.call(request).map(answer)
    }
}

/// By gRFC A6, the caller finds the number of earlier attempts in the metadata, as the server does.
fn answer(result: Result<Response<Body>, Error>) -> Answer {
    let attempts = Outcome::of(&result).attempts();
    match result {
        Ok(mut response) => {
            grpc::note_attempt(response.headers_mut(), attempts);
            Ok(response.map(|body| TonicBody::new(body.map_err(Status::from))))
        }
        Err(error) => {
            let mut status = Status::from(error);
            grpc::note_attempt(status.metadata_mut().as_mut(), attempts);
            Err(status)
        }
    }
}

/// Lets one service of a tonic server have a pipeline of its own.
impl<S: NamedService> NamedService for Respond<Protected<S>> {
    const NAME: &'static str = S::NAME;
}
