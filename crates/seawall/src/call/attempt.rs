//! The user's service at the bottom of a pipeline, and what is done around each call to it.

use std::task::{Context, Poll};

use futures_util::{FutureExt, future::Either};
use http::{Request, Response};
use seawall_core::{AnswerOf, Body, Dispatch, Error, ErrorKind, Inner, Plain, ReplayBody, Shared};
use tower_service::Service;

use super::{Mock, deadline::DeadlineHeader, per_request::Reply, size::SizeLimit};
use crate::{HttpService, PipelineConfig, telemetry::AttemptSpan};

/// The settings that apply to each attempt.
#[derive(Debug)]
pub(crate) struct AttemptRules {
    deadline: Option<DeadlineHeader>,
    /// Beneath the cache and the retry, so that neither holds more than this.
    response_limit: Option<SizeLimit>,
}

impl AttemptRules {
    pub(crate) fn of(config: &PipelineConfig) -> Option<Shared<Self>> {
        let deadline = config.deadline.as_ref().filter(|it| it.send).and_then(|it| it.wire());
        let response_limit = config.max_response_size.map(|size| SizeLimit {
            bytes: size.0,
            kind: ErrorKind::ResponseTooLarge,
            observer: config.observer("max_response_size"),
        });
        (deadline.is_some() || response_limit.is_some())
            .then(|| Shared::new(Self { deadline, response_limit }))
    }
}

/// Gives the user's service the response and error types of a layer.
#[derive(Clone)]
pub(crate) struct Leaf<S> {
    pub(crate) inner: S,
    pub(crate) rules: Option<Shared<AttemptRules>>,
}

impl<S: HttpService<B>, B: ReplayBody> Service<Request<B>> for Leaf<S> {
    type Response = Response<Body>;
    type Error = Error;
    // Boxed where there is more to do than call, so that other calls' futures stay small.
    type Future = Either<Dispatch<S, Request<B>>, Reply>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        if self.rules.is_none()
            && !AttemptSpan::is_wanted()
            && request.extensions().get::<Mock>().is_none()
        {
            Either::Left(Dispatch::new(&mut self.inner, request))
        } else {
            Either::Right(self.call_with_rules(request))
        }
    }
}

impl<S> Leaf<S> {
    #[inline(never)]
    fn call_with_rules<B: ReplayBody>(&mut self, mut request: Request<B>) -> Reply
    where
        S: HttpService<B>,
    {
        let rules = self.rules.clone();
        if let Some(deadline) = rules.as_ref().and_then(|rules| rules.deadline.as_ref()) {
            deadline.write(request.headers_mut());
        }
        let attempt =
            AttemptSpan::run(request, |mut request| match request.extensions_mut().remove() {
                Some(Mock(answer)) => Either::Left(answer(request.map(|mut body| body.take()))),
                None => Either::Right(Dispatch::new(&mut self.inner, request)),
            });
        let bound = move |result: Result<Response<Body>, Error>| {
            let Some(limit) = rules.as_ref().and_then(|rules| rules.response_limit.as_ref()) else {
                return result;
            };
            let (head, body) = result?.into_parts();
            let body = limit.apply(body, || {}).map_err(|error| error.with_attempts(1))?;
            Ok(Response::from_parts(head, body))
        };
        attempt.map(bound).boxed()
    }
}

impl<S: Inner<Plain<T>, Future: Send> + Send + 'static, T: Send + 'static> Service<Plain<T>>
    for Leaf<S>
{
    type Response = AnswerOf<S, Plain<T>>;
    type Error = Error;
    type Future = crate::telemetry::Traced<Dispatch<S, Plain<T>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Plain<T>) -> Self::Future {
        AttemptSpan::run(request, |request| Dispatch::new(&mut self.inner, request))
    }
}
