//! object_store takes no tower service, only types that implement its own traits. A macro writes
//! those in the caller's crate, so that Seawall is tied to no version of it.

use std::error::Error as StdError;

use futures_util::{FutureExt, future::BoxFuture};
use http::{
    Request, Response,
    header::{AUTHORIZATION, RANGE},
};
use http_body::Body as HttpBody;
use http_body_util::{BodyExt, combinators::MapErr};
use seawall_core::{
    __private::{NotRedirected, final_url},
    Body, BoxError, Error, IntoAnswer,
};
use tower::service_fn;
use tower_layer::Layer;
use tower_service::Service;

use super::body::allow_for_unseen_upload;
use crate::{Pipeline, adapters::errors::recover};

/// Makes a connector for object_store's `with_http_connector`, which sends through a [`Pipeline`].
///
/// It wraps object_store's own connector, or one that you give as a second argument, so the store's
/// `ClientOptions` still apply. Set the store's `max_retries` to 0, or its retries multiply with the
/// pipeline's. A refusal or a timeout is an `HttpError` whose source is an [`Error`].
///
/// The manual's recipe for third-party clients has an example.
#[macro_export]
macro_rules! object_store_connector {
    ($pipeline:expr $(,)?) => {
        $crate::object_store_connector!(
            $pipeline,
            ::object_store::client::ReqwestConnector::default()
        )
    };
    ($pipeline:expr, $inner:expr $(,)?) => {
        // The arguments are evaluated out of reach of the names below.
        match ($crate::Pipeline::clone(&$pipeline), $inner) {
            (pipeline, inner) => {
                use ::object_store::client as os;

                #[derive(Debug)]
                struct Seawall<T>($crate::Pipeline, T);

                impl<C: os::HttpConnector> os::HttpConnector for Seawall<C> {
                    fn connect(
                        &self,
                        options: &::object_store::ClientOptions,
                    ) -> ::object_store::Result<os::HttpClient> {
                        let protect =
                            |client| os::HttpClient::new(Seawall(self.0.for_one_client(), client));
                        self.1.connect(options).map(protect)
                    }
                }

                impl os::HttpService for Seawall<os::HttpClient> {
                    fn call<'a, 'call>(
                        &'a self,
                        request: os::HttpRequest,
                    ) -> $crate::__private::BoxFuture<
                        'call,
                        ::core::result::Result<os::HttpResponse, os::HttpError>,
                    >
                    where
                        'a: 'call,
                        Self: 'call,
                    {
                        let client = self.1.clone();
                        $crate::__private::send_signed(
                            &self.0,
                            request,
                            move |request| {
                                let client = client.clone();
                                async move { client.execute(request).await }
                            },
                            os::HttpResponseBody::new,
                            |error| match error.is_timeout() {
                                true => os::HttpError::new(os::HttpErrorKind::Timeout, error),
                                false => os::HttpError::new(os::HttpErrorKind::Unknown, error),
                            },
                        )
                    }
                }

                Seawall(pipeline, inner)
            }
        }
    };
}

type WithErrors<E> = MapErr<Body, Box<dyn FnMut(Error) -> E + Send + Sync>>;

/// Sends a request that is signed already, and whose body is cheap to clone, through `pipeline`.
///
/// `send` makes one attempt. `to_body` and `to_error` give the results the library's types.
pub fn send_signed<B, F, T, E>(
    pipeline: &Pipeline,
    request: Request<B>,
    send: impl Fn(Request<B>) -> F + Clone + Send + 'static,
    to_body: fn(WithErrors<E>) -> T,
    to_error: fn(Error) -> E,
) -> BoxFuture<'static, Result<Response<T>, E>>
where
    B: HttpBody<Error: Into<BoxError>> + Clone + Send + 'static,
    F: Future<Output = Result<Response<T>, E>> + Send + 'static,
    T: HttpBody<Error: Into<BoxError>> + Send + 'static,
    E: StdError + Send + Sync + 'static,
{
    let (mut head, body) = request.into_parts();
    // The layers get a clone to look at. No attempt reads it, so none of it is copied for a retry.
    let content = Body::new(body.clone());
    if content.as_bytes().is_none() {
        allow_for_unseen_upload(&mut head.extensions, &body.size_hint());
    }
    // A resumed download asks for another range, which would break a signature that covers the
    // header. S3's covers one that was there, and Azure's also covers its absence.
    let range = head.headers.get(RANGE).cloned();
    let is_azure =
        head.headers.get(AUTHORIZATION).is_some_and(|it| it.as_bytes().starts_with(b"SharedKey"));
    let attempt = service_fn(move |mut request: Request<Body>| {
        if let Some(range) = &range {
            request.headers_mut().insert(RANGE, range.clone());
        } else if is_azure {
            request.headers_mut().remove(RANGE);
        }
        let asked = request.uri().clone();
        let reply = send(request.map(|_| body.clone()));
        async move {
            let mut response = reply.await.map_err(Error::new)?.into_answer();
            // Only an answer from the URL that was asked can show that a write was not processed.
            if final_url(response.extensions()) == Some(&asked) {
                response.extensions_mut().insert(NotRedirected);
            }
            Ok::<_, Error>(response)
        }
        .boxed()
    });
    let convert = move |error| recover(error).unwrap_or_else(to_error);
    let call = pipeline.layer(attempt).call(Request::from_parts(head, content));
    Box::pin(call.map(move |result| match result {
        Ok(response) => Ok(response.map(|body| to_body(body.map_err(Box::new(convert))))),
        Err(error) => Err(convert(error)),
    }))
}
