//! What is done to a request before the layers see it. Few calls need any of it, so it is boxed.

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::Either};
use http::{Extensions, HeaderMap, Request, Response, header::CONTENT_LENGTH, request::Parts};
use http_body_util::BodyExt;
use seawall_core::{
    __private::{ChannelId, Moment, Reopened, Shared, grpc},
    Body, BoxError, Deferred, Dispatch, Error, ErrorKind, Health, Observer, OriginId, Outcome,
    Overrides, ReplayBody, Settings, Verdict,
    config::Callback,
    context,
};
use tower::{Layer, Service, service_fn};

use super::{
    HttpService, Mock, Next, PipelineConfig, RequestLayer,
    deadline::{DeadlineHeader, grpc_timeout},
    pass_on::PassOn,
    per_request::Reply,
    size::SizeLimit,
};
use crate::{BodyTimeout, CacheScope, TimeoutConfig, TimeoutLayer};

pub(crate) type Before = Callback<dyn Fn(&mut Parts) -> Result<(), BoxError> + Send + Sync>;

#[derive(Debug)]
pub(super) struct GateLayer {
    rules: Shared<Rules>,
    has_cache: bool,
}

#[derive(Debug)]
struct Rules {
    before: Vec<Before>,
    observer: Observer,
    request_limit: Option<SizeLimit>,
    /// Where a remote caller gives its deadline, if that is accepted.
    accepted: Option<DeadlineHeader>,
    /// These keep to a caller's deadline: up to the head for HTTP, and to the stream's end for gRPC.
    http_timeout: TimeoutLayer,
    grpc_timeout: TimeoutLayer,
}

impl GateLayer {
    pub(super) fn new(config: &PipelineConfig) -> Self {
        let request_limit = config.max_request_size.map(|size| SizeLimit {
            bytes: size.0,
            kind: ErrorKind::RequestTooLarge,
            observer: config.observer("max_request_size"),
            origin: OriginId::NONE,
        });
        let timeout = |body| {
            TimeoutConfig::default().name("deadline").body(body).assemble(&config.hooks, None)
        };
        let rules = Rules {
            before: config.before.clone(),
            observer: config.observer("before"),
            request_limit,
            accepted: config.deadline.as_ref().filter(|it| it.accept).and_then(|it| it.wire()),
            http_timeout: timeout(BodyTimeout::Off),
            grpc_timeout: timeout(BodyTimeout::Whole),
        };
        Self { rules: Shared::new(rules), has_cache: config.cache.is_some() }
    }

    /// Whether the gate has anything to do for `request`.
    #[inline]
    pub(super) fn applies_to<B>(&self, request: &Request<B>) -> bool {
        !self.rules.is_empty() || has_own_parts(request)
    }
}

#[inline]
fn has_own_parts<B>(request: &Request<B>) -> bool {
    let extensions = request.extensions();
    extensions.get::<Mock>().is_some()
        || extensions.get::<RequestLayer>().is_some()
        || stated_time(extensions, request.headers()).is_some()
}

impl<S> Layer<S> for GateLayer {
    type Service = Gate<S>;

    #[inline]
    fn layer(&self, inner: S) -> Gate<S> {
        Gate { rules: self.rules.clone(), has_cache: self.has_cache, inner }
    }
}

/// Runs the `before` hooks, bounds the request's size, accepts its deadline and adds its own layer.
#[derive(Clone)]
pub(super) struct Gate<S> {
    rules: Shared<Rules>,
    has_cache: bool,
    inner: S,
}

impl<S, B> Service<Request<B>> for Gate<S>
where
    S: HttpService<B, Response = Response<Body>, Error = Error>,
    B: ReplayBody,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = PassOn<Self, Either<Reply, S::Future>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        if self.has_cache && request.extensions().get() == Some(&CacheScope::unknown()) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(target: "seawall", "the cache is skipped: use `for_one_client` with `send_with`");
            });
        }
        if self.rules.is_empty() && !has_own_parts(&request) {
            return PassOn::new(Either::Right(self.inner.call(request)));
        }
        let reply = self.pass(request);
        let refuse = |error| Dispatch::<S, Request<B>>::failed(error).boxed();
        PassOn::new(Either::Left(reply.unwrap_or_else(refuse)))
    }
}

impl<S> Gate<S> {
    #[inline(never)]
    fn pass<B: ReplayBody>(&self, request: Request<B>) -> Result<Reply, Error>
    where
        S: HttpService<B>,
    {
        let rules = &self.rules;
        let (mut head, mut body) = request.into_parts();
        rules.before.iter().try_for_each(|hook| hook(&mut head)).map_err(|it| rules.reject(it))?;

        let mut excess = None;
        if let Some(limit) = &rules.request_limit {
            let declared =
                head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
            limit.check(declared.unwrap_or(0))?;
            let flag =
                excess.insert((Arc::new(AtomicBool::new(false)), limit.observer.clone())).0.clone();
            let (limit, on_excess) = (limit.clone(), move || flag.store(true, Relaxed));
            body = B::rebuild(limit.apply(body.take(), on_excess.clone())?);
            Reopened::wrap(&mut head.extensions, move |body| {
                limit.apply(body, on_excess.clone()).unwrap_or_else(Body::failing)
            });
        }

        let given = rules.given_deadline(&mut head);
        let request = Request::from_parts(head, body);
        let reply = match given {
            Some(time) if grpc::is_grpc(request.headers()) => {
                let inner = self.inner.clone();
                let inner = service_fn(move |request| {
                    with_own_layer(&inner, request).map(blame_deadline).boxed()
                });
                rules.grpc_timeout.layer(inner).call_within(time, request).boxed()
            }
            Some(time) => {
                let inner = self.inner.clone();
                let inner = service_fn(move |request| with_own_layer(&inner, request));
                rules.http_timeout.layer(inner).call_within(time, request).boxed()
            }
            None => with_own_layer(&self.inner, request),
        };
        // Transports and handlers report a request body that failed in ways of their own.
        let Some((flag, observer)) = excess else { return Ok(reply) };
        let too_large = move || {
            let error = observer.refusal(ErrorKind::RequestTooLarge, None).with_attempts(1);
            // The limit announced this when the body passed it.
            error.mark_logged();
            error
        };
        Ok(reply
            .map(move |result| if flag.load(Relaxed) { Err(too_large()) } else { result })
            .boxed())
    }
}

impl Rules {
    #[inline]
    fn is_empty(&self) -> bool {
        self.before.is_empty() && self.request_limit.is_none() && self.accepted.is_none()
    }

    /// The time that the caller gave to this call.
    fn given_deadline(&self, head: &mut Parts) -> Option<Duration> {
        let Some(time) = stated_time(&head.extensions, &head.headers) else {
            return self.accepted.as_ref()?.take(&mut head.headers);
        };
        // Unlike a remote caller's, this time may also lengthen the pipeline's timeouts.
        head.extensions.get_or_insert_default::<Overrides>().timeout.get_or_insert(time);
        Some(time)
    }

    fn reject(&self, error: BoxError) -> Error {
        let error = Error::new(error).with_verdict(Verdict::IGNORE).with_attempts(0);
        let kind = if error.is_refusal() { error.kind() } else { ErrorKind::Rejected };
        self.observer.announce(OriginId::NONE, self.observer.sign(error.with_kind(kind)))
    }
}

/// The time that a gRPC client in this program gave to its call, as with tonic's `set_timeout`.
#[inline]
fn stated_time(extensions: &Extensions, headers: &HeaderMap) -> Option<Duration> {
    extensions.get::<ChannelId>().and_then(|_| grpc_timeout(headers))
}

/// Reports a gRPC call that fails once its deadline has passed as timed out.
///
/// The server keeps to the same deadline, and may be first to end the call, with a reset or `CANCELLED`.
fn blame_deadline(result: Result<Response<Body>, Error>) -> Result<Response<Body>, Error> {
    let (end, outcome) = (context::Deadline::current().body_at, Outcome::of(&result));
    let has_passed = move || Moment::now() >= end;
    if has_passed() && outcome.verdict().health == Health::Failure {
        return Err(Error::from(ErrorKind::Timeout).with_attempts(outcome.attempts()));
    }
    let blame =
        move |error: Error| if has_passed() { error.with_kind(ErrorKind::Timeout) } else { error };
    Ok(result?.map(|body| Body::new(body.map_err(blame))))
}

/// Sends `request` through its [`RequestLayer`], if it has one, and then to `inner`.
fn with_own_layer<S: HttpService<B>, B: ReplayBody>(inner: &S, mut request: Request<B>) -> Reply {
    let inner = Deferred::new(inner);
    let Some(RequestLayer(layer)) = request.extensions_mut().remove() else {
        return send(inner, request);
    };
    let request = request.map(|mut body| body.take());
    let was_whole = request.body().as_bytes().is_some();
    let next = service_fn(move |request: Request<Body>| {
        let inner = inner.clone();
        async move {
            let (head, mut body) = request.into_parts();
            // `B` may be a type that cannot hold a stream.
            if was_whole && body.as_bytes().is_none() {
                body = body.collect().await?.to_bytes().into();
            }
            send(inner, Request::from_parts(head, B::rebuild(body))).await
        }
    });
    layer(Next::new(next), request)
}

fn send<S: HttpService<B>, B: ReplayBody>(
    mut inner: Deferred<S>,
    mut request: Request<B>,
) -> Reply {
    if request.extensions().get::<Mock>().is_some() {
        request.extensions_mut().get_or_insert_default::<Overrides>().bypass_cache = true;
    }
    inner.call(request).boxed()
}
