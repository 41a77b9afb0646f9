//! The user's service at the bottom of a pipeline, and what is done around each call to it.

use futures_util::{FutureExt, future::Either};
use http::{Extensions, Request, Response};
use seawall_core::{Body, Dispatch, Error, ErrorKind, ReplayBody, Shared};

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

/// Whether there is nothing more to an attempt than calling the service.
#[inline(always)]
pub(crate) fn is_bare(rules: Option<&Shared<AttemptRules>>, extensions: &Extensions) -> bool {
    rules.is_none() && !AttemptSpan::is_wanted() && extensions.get::<Mock>().is_none()
}

/// Makes an attempt. It is boxed, so that the futures of bare ones stay small.
#[inline(never)]
pub(crate) fn make<S: HttpService<B>, B: ReplayBody>(
    rules: Option<&Shared<AttemptRules>>,
    inner: &mut S,
    mut request: Request<B>,
) -> Reply {
    let rules = rules.cloned();
    if let Some(deadline) = rules.as_ref().and_then(|rules| rules.deadline.as_ref()) {
        deadline.write(request.headers_mut());
    }
    let attempt =
        AttemptSpan::run(request, |mut request| match request.extensions_mut().remove() {
            Some(Mock(answer)) => Either::Left(answer(request.map(|mut body| body.take()))),
            None => Either::Right(Dispatch::new(inner, request)),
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
