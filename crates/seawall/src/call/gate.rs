//! What is done to a request before the layers see it. Few calls need any of it, so it is boxed.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use http::{Extensions, Request, header::CONTENT_LENGTH, request::Parts};
use http_body_util::BodyExt;
use seawall_core::{
    Body, BoxError, Error, ErrorKind, EventKind, Observer, Overrides, ReplayBody, Shared,
    TimeoutPhase, Verdict, deadline::Limit, settings::Callback,
};

use super::{
    Mock, Next, RequestLayer, deadline::DeadlineHeader, per_request::Reply, size::SizeLimit,
};
use crate::{HttpService, PipelineConfig, pipeline::Layers};

pub(crate) type Before = Callback<dyn Fn(&mut Parts) -> Result<(), BoxError> + Send + Sync>;

#[derive(Debug)]
pub(crate) struct Gate {
    before: Vec<Before>,
    observer: Observer,
    request_limit: Option<SizeLimit>,
    deadline: Option<(DeadlineHeader, Observer)>,
}

/// Whether a request with these extensions needs [`Gate::pass`] even where there is no gate.
#[inline]
pub(crate) fn is_special(extensions: &Extensions) -> bool {
    extensions.get::<Mock>().is_some() || extensions.get::<RequestLayer>().is_some()
}

impl Gate {
    pub(crate) fn of(config: &PipelineConfig) -> Option<Self> {
        let request_limit = config.max_request_size.map(|size| SizeLimit {
            bytes: size.0,
            kind: ErrorKind::RequestTooLarge,
            observer: config.observer("max_request_size"),
        });
        let header = config.deadline.as_ref().filter(|it| it.accept).and_then(|it| it.wire());
        let deadline = header.map(|header| (header, config.observer("deadline")));
        let before = config.before.clone();
        let is_needed = !before.is_empty() || request_limit.is_some() || deadline.is_some();
        is_needed.then(|| Self {
            before,
            observer: config.observer("before"),
            request_limit,
            deadline,
        })
    }

    /// Sends `request` through the gate of `layers`, its own layer, and then `layers` around `inner`.
    #[inline(never)]
    pub(crate) fn pass<S: HttpService<B>, B: ReplayBody>(
        layers: &Shared<Layers>,
        inner: S,
        request: Request<B>,
    ) -> Reply {
        let call = |request| with_own_layer(layers, inner, request);
        match &layers.gate {
            Some(gate) => {
                gate.admit(request, call).unwrap_or_else(|error| async { Err(error) }.boxed())
            }
            None => call(request),
        }
    }

    fn admit<B: ReplayBody>(
        &self,
        request: Request<B>,
        call: impl FnOnce(Request<B>) -> Reply,
    ) -> Result<Reply, Error> {
        let (mut head, mut body) = request.into_parts();
        self.before
            .iter()
            .try_for_each(|hook| hook(&mut head))
            .map_err(|error| self.reject(error))?;

        let mut excess = None;
        if let Some(limit) = &self.request_limit {
            let declared =
                head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
            limit.check(declared.unwrap_or(0))?;
            let flag =
                excess.insert((Arc::new(AtomicBool::new(false)), limit.observer.clone())).0.clone();
            body = B::rebuild(limit.apply(body.take(), move || flag.store(true, Relaxed))?);
        }

        let given = self
            .deadline
            .as_ref()
            .and_then(|(header, observer)| Some((header.take(&mut head.headers)?, observer)));
        let call = || call(Request::from_parts(head, body));
        let reply = match given {
            Some((time, observer)) => within(time, observer.clone(), call)?,
            None => call(),
        };
        // Transports and handlers report a request body that failed in ways of their own.
        let Some((flag, observer)) = excess else { return Ok(reply) };
        let too_large =
            move || observer.sign(Error::from(ErrorKind::RequestTooLarge).with_attempts(1));
        Ok(reply
            .map(move |result| if flag.load(Relaxed) { Err(too_large()) } else { result })
            .boxed())
    }

    fn reject(&self, error: BoxError) -> Error {
        let error = Error::new(error).with_verdict(Verdict::IGNORE).with_attempts(0);
        let kind = if error.is_refusal() { error.kind() } else { ErrorKind::Rejected };
        self.observer.emit(EventKind::Refused { kind, retry_after: error.retry_after() });
        self.observer.sign(error.with_kind(kind))
    }
}

/// Makes `call` under a deadline, which every layer inside it then sees.
fn within(
    time: Duration,
    observer: Observer,
    call: impl FnOnce() -> Reply,
) -> Result<Reply, Error> {
    let time_out =
        move |attempts| observer.time_out(time, TimeoutPhase::Head).with_attempts(attempts);
    if time.is_zero() {
        return Err(time_out(0));
    }
    let (mut limit, mut reply) = Limit::start(time, call);
    Ok(Box::pin(async move {
        let result = poll_fn(|cx| limit.poll(Duration::ZERO, cx, |cx| reply.poll_unpin(cx))).await;
        let result = result.ok_or_else(|| time_out(limit.attempts()))?;
        limit.take_token();
        result
    }))
}

fn with_own_layer<S: HttpService<B>, B: ReplayBody>(
    layers: &Shared<Layers>,
    inner: S,
    mut request: Request<B>,
) -> Reply {
    let Some(RequestLayer(layer)) = request.extensions_mut().remove() else {
        return through(layers, inner, request);
    };
    let request = request.map(|mut body| body.take());
    let (layers, was_whole) = (layers.clone(), request.body().as_bytes().is_some());
    let next = tower::service_fn(move |request: Request<Body>| {
        let (layers, inner) = (layers.clone(), inner.clone());
        async move {
            let (head, mut body) = request.into_parts();
            // `B` may be a type that cannot hold a stream.
            if was_whole && body.as_bytes().is_none() {
                body = body.collect().await?.to_bytes().into();
            }
            through(&layers, inner, Request::from_parts(head, B::rebuild(body))).await
        }
    });
    layer(Next::new(next), request)
}

#[inline(never)]
fn through<S: HttpService<B>, B: ReplayBody>(
    layers: &Shared<Layers>,
    mut inner: S,
    mut request: Request<B>,
) -> Reply {
    if request.extensions().get::<Mock>().is_some() {
        request.extensions_mut().get_or_insert_default::<Overrides>().bypass_cache = true;
    }
    Layers::call(layers, &mut inner, request)
}
