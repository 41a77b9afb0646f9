//! The bottom of a pipeline: what is done around each call to the user's service.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{TryFutureExt, future::Either};
use http::{Request, Response, StatusCode};
use seawall_core::{
    __private::{ChannelId, ResumedAfter, Shared, grpc, judge_body},
    AnswerOf, Body, Dispatch, Error, ErrorKind, Inner, OriginId, Outcome, Plain, ReplayBody,
    Verdict,
    config::Callback,
    context,
};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    HttpService, Mock, PipelineConfig,
    deadline::{DeadlineHeader, grpc_timeout, write_grpc_timeout},
    pass_on::PassOn,
    size::SizeLimit,
};
use crate::telemetry::AttemptSpan;

#[derive(Clone, Debug)]
pub(super) struct AttemptLayer(Option<Shared<Rules>>);

/// The settings that apply to each attempt.
#[derive(Debug)]
struct Rules {
    deadline: Option<DeadlineHeader>,
    /// This is beneath the cache and the retry, so that neither holds more than it allows.
    response_limit: Option<SizeLimit>,
    is_direct: bool,
    body_judge: Option<BodyJudge>,
}

type Judge = dyn Fn(Outcome<'_>, &[u8]) -> Option<Verdict> + Send + Sync;

/// A judge that reads the start of a body, and the bounds on that reading.
#[derive(Clone, Debug)]
pub(crate) struct BodyJudge {
    pub(super) max_bytes: usize,
    pub(super) max_time: Duration,
    pub(super) judge: Callback<Judge>,
}

/// Takes the user's word, if they gave it, that `error` is about the very request that was sent.
fn trust(rules: Option<&Rules>, error: Error) -> Error {
    if rules.is_some_and(|rules| rules.is_direct) { error.secondhand(false) } else { error }
}

impl AttemptLayer {
    pub(super) fn new(config: &PipelineConfig) -> Self {
        let deadline = config.deadline.as_ref().filter(|it| it.send).and_then(|it| it.wire());
        let response_limit = config.max_response_size.map(|size| SizeLimit {
            bytes: size.0,
            kind: ErrorKind::ResponseTooLarge,
            observer: config.observer("max_response_size"),
            origin: OriginId::NONE,
        });
        let (is_direct, body_judge) = (config.direct_transport, config.body_judge.clone());
        let has_rules =
            deadline.is_some() || response_limit.is_some() || is_direct || body_judge.is_some();
        Self(
            has_rules
                .then(|| Shared::new(Rules { deadline, response_limit, is_direct, body_judge })),
        )
    }
}

impl<S> Layer<S> for AttemptLayer {
    type Service = Attempt<S>;

    #[inline]
    fn layer(&self, inner: S) -> Attempt<S> {
        Attempt { rules: self.0.clone(), inner }
    }
}

/// Gives each attempt its span, its headers, its size limit, its judge, and its mock if it has one.
#[derive(Clone)]
pub(super) struct Attempt<S> {
    rules: Option<Shared<Rules>>,
    inner: S,
}

impl<S: HttpService<B>, B: ReplayBody> Service<Request<B>> for Attempt<S> {
    type Response = Response<Body>;
    type Error = Error;
    type Future = PassOn<Self, Dispatch<S, Request<B>>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        if request.extensions().get::<ChannelId>().is_some()
            && grpc_timeout(request.headers()).is_some()
        {
            write_grpc_timeout(request.headers_mut());
        }
        let number = context::attempt();
        if number > 1 && grpc::is_grpc(request.headers()) {
            grpc::note_attempt(request.headers_mut(), number);
        }
        let is_mocked = request.extensions().get::<Mock>().is_some();
        if self.rules.is_some() || is_mocked || AttemptSpan::is_wanted() {
            return PassOn::new(self.call_with_rules(request));
        }
        PassOn::new(Dispatch::new(&mut self.inner, request))
    }
}

impl<S> Attempt<S> {
    #[inline(never)]
    fn call_with_rules<B: ReplayBody>(&mut self, mut request: Request<B>) -> Dispatch<S, Request<B>>
    where
        S: HttpService<B>,
    {
        let rules = self.rules.clone();
        if let Some(deadline) = rules.as_ref().and_then(|rules| rules.deadline.as_ref()) {
            deadline.write(request.headers_mut());
        }
        let is_limited = rules.as_ref().is_some_and(|rules| rules.response_limit.is_some());
        let origin = if is_limited { OriginId::of(&request) } else { OriginId::NONE };
        let received = request.extensions().get().map_or(0, |&ResumedAfter(len)| len);
        let attempt =
            AttemptSpan::run(request, |mut request| match request.extensions_mut().remove() {
                Some(Mock(answer)) => Either::Left(answer(request.map(|mut body| body.take()))),
                None => Either::Right(Dispatch::new(&mut self.inner, request)),
            });
        Dispatch::boxed(Box::pin(async move {
            let mut response = attempt.await.map_err(|error| trust(rules.as_deref(), error))?;
            // The middle of a download is not the start of an answer.
            let is_middle = received > 0 && response.status() == StatusCode::PARTIAL_CONTENT;
            if let Some(it) = rules.as_ref().and_then(|rules| rules.body_judge.as_ref())
                && !is_middle
            {
                judge_body(&mut response, it.max_bytes, it.max_time, &*it.judge.0).await;
            }
            let Some(limit) = rules.as_ref().and_then(|rules| rules.response_limit.as_ref()) else {
                return Ok(response);
            };
            let (head, body) = response.into_parts();
            // The limit is on all that the caller reads, and not on each part of a resumed download.
            let received = if is_middle { received } else { 0 };
            let bytes = (limit.bytes as u64).saturating_sub(received) as usize;
            let limit = SizeLimit { bytes, origin, ..limit.clone() };
            let body = limit.apply(body, || {}).map_err(|error| error.with_attempts(1))?;
            Ok(Response::from_parts(head, body))
        }))
    }
}

impl<S, T> Service<Plain<T>> for Attempt<S>
where
    S: Inner<Plain<T>, Future: Send> + Send + 'static,
    T: Send + 'static,
{
    type Response = AnswerOf<S, Plain<T>>;
    type Error = Error;
    type Future = PassOn<Self, Dispatch<S, Plain<T>>>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Plain<T>) -> Self::Future {
        let call = |request| Dispatch::new(&mut self.inner, request);
        let (attempt, rules) = (AttemptSpan::run(request, call), self.rules.clone());
        let attempt = attempt.map_err(move |error| trust(rules.as_deref(), error));
        PassOn::new(Dispatch::boxed(Box::pin(attempt)))
    }
}
