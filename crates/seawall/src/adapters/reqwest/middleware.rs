use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt, stream};
use http::Extensions;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use reqwest_middleware::Next;
use seawall_core::{
    __private::{NoResume, sync::Mutex},
    Error, ErrorKind,
};
use tower_layer::Layer;
use tower_service::Service;

use super::convert;
use crate::{Pipeline, adapters::relay::relay};

/// A pipeline as reqwest-middleware. Make one for each client: it has cache entries of its own.
///
/// The middleware that follows is borrowed for one call, so an abandoned attempt or a background
/// refresh ends with that call. `send_with` has no such limit.
#[derive(Debug)]
pub struct Middleware(Pipeline);

impl Pipeline {
    /// This pipeline, for `reqwest_middleware::ClientBuilder::with`.
    pub fn middleware(&self) -> Middleware {
        Middleware(self.for_one_client())
    }
}

#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Middleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let (original, mut request) = convert::from_reqwest(request).map_err(to_middleware)?;
        request.extensions_mut().extend(extensions.clone());
        let extensions = &Mutex::new(extensions);
        let attempt = |mut request: http::Request<reqwest::Body>| {
            let (next, mut own) = (next.clone(), std::mem::take(request.extensions_mut()));
            let send = move |request| async move {
                let result = next.run(request, &mut own).map_err(from_middleware).await;
                extensions.lock().extend(own);
                result
            };
            convert::Attempt::new(request, Some(&original), send).map_ok(|mut response| {
                // `next` is gone by the time that the caller reads the body.
                if !response.body().is_settled() {
                    response.extensions_mut().insert(NoResume);
                }
                response
            })
        };
        let response = relay(|relay| self.0.layer(relay).call(request), attempt).await;
        response.map(|response| original.response(response)).map_err(to_middleware)
    }
}

fn from_middleware(error: reqwest_middleware::Error) -> Error {
    match error {
        reqwest_middleware::Error::Reqwest(error) => Error::new(error),
        reqwest_middleware::Error::Middleware(error) => error.downcast().unwrap_or_else(Error::new),
    }
}

/// reqwest's errors go back as they came, so that `is_connect` and its kin still work.
fn to_middleware(error: Error) -> reqwest_middleware::Error {
    let is_reqwest =
        std::error::Error::source(&error).is_some_and(|source| source.is::<reqwest::Error>());
    let error = if is_reqwest { error.into_inner() } else { Err(error) };
    match error.map(|inner| inner.downcast::<reqwest::Error>()) {
        Ok(Ok(error)) => reqwest_middleware::Error::Reqwest(*error),
        Ok(Err(other)) => reqwest_middleware::Error::middleware(Error::new(other)),
        Err(ours) if ours.is_timeout() => as_reqwest(ours),
        Err(ours) => reqwest_middleware::Error::middleware(ours),
    }
}

/// `is_timeout` looks only inside a `reqwest::Error`, and the one way to make one is to have a body fail.
fn as_reqwest(error: Error) -> reqwest_middleware::Error {
    let failing = StreamBody::new(stream::iter([Err::<Frame<Bytes>, _>(error)]));
    match reqwest::Body::wrap(failing).frame().now_or_never() {
        Some(Some(Err(error))) => error.into(),
        _ => reqwest_middleware::Error::middleware(Error::from(ErrorKind::Timeout)),
    }
}
