use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt, stream};
use http::Extensions;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use reqwest_middleware::Next;
use seawall_core::{
    __private::{NoResume, ResumedAfter, sync::Mutex},
    Error, ErrorKind,
};
use tower::service_fn;
use tower_layer::Layer;
use tower_service::Service;

use super::{Transport, convert, needs_scope};
use crate::{
    CacheScope, Pipeline,
    adapters::relay::{Relay, relay},
};

/// A pipeline as reqwest-middleware. Make one for each client: it has cache entries of its own.
///
/// The middleware that follows is borrowed for one call, so an abandoned attempt or a background
/// refresh ends with that call. `send_with` has no such limit.
#[derive(Debug)]
pub struct Middleware {
    pipeline: Pipeline,
    scope: CacheScope,
    resumer: Option<reqwest::Client>,
}

impl Middleware {
    /// Has `client` ask for the rest of a large download that breaks. Without it such a download
    /// fails, since the middleware that follows is gone by then. Those requests skip that middleware.
    #[must_use]
    pub fn resume_with(self, client: reqwest::Client) -> Self {
        Self { resumer: Some(client), ..self }
    }
}

impl Pipeline {
    /// Returns this pipeline as a middleware, to pass to `reqwest_middleware::ClientBuilder::with`.
    pub fn middleware(&self) -> Middleware {
        Middleware { pipeline: self.without_scope(), scope: CacheScope::unique(), resumer: None }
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
        convert::attach_body(&mut request);
        if needs_scope(&request, self.pipeline.may_cache()) {
            request.extensions_mut().insert(self.scope);
        }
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
                if self.resumer.is_none() && !response.body().is_settled() {
                    response.extensions_mut().insert(NoResume);
                }
                response
            })
        };
        let direct = |client| Transport { client, original: Some(original.clone()) };
        let mut direct = self.resumer.clone().map(direct);
        let call = |mut relay: Relay<_, _>| {
            let send = service_fn(move |request: http::Request<reqwest::Body>| {
                let is_resume = |_: &_| request.extensions().get::<ResumedAfter>().is_some();
                match direct.as_mut().filter(is_resume) {
                    Some(direct) => direct.call(request).left_future(),
                    None => relay.call(request).right_future(),
                }
            });
            self.pipeline.layer(send).call(request)
        };
        let response = relay(call, attempt).await;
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
