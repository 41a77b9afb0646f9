use std::task::{Context, Poll};

use http::{Request, Response};
use seawall_core::{
    __private::{Effect, Shared},
    AnswerOf, Body, BoxError, Call, ConfigError, Error, ErrorKind, Health, Hooks, Inner,
    IntoAnswer, Outcome, Plain, Settings, Verdict,
};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Backup, Failure, FallbackConfig, Http, PlainFn, ResponseFuture, Substitute, Value,
    config::Policy,
    substitute::{Kind, erase},
};

/// Answers a failed call with a substitute, at most once.
///
/// It covers errors, refusals, 5xx statuses, 408 and 429. The substitute's response has a
/// [`Report`](seawall_core::Report) whose source is `Fallback`.
///
/// Here a second service answers a read that the first has failed:
///
/// ```
/// use http::{Request, Response};
/// use seawall_fallback::FallbackLayer;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let answering = |status: u16| {
///     service_fn(move |_: Request<String>| async move {
///         Response::builder().status(status).body(String::new())
///     })
/// };
/// let service = FallbackLayer::new(answering(200)).layer(answering(503));
/// assert_eq!(service.oneshot(Request::new(String::new())).await?.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct FallbackLayer<F = Http>(pub(crate) Shared<Plan<F>>);

#[derive(Debug)]
pub(crate) struct Plan<F> {
    pub(crate) policy: Policy,
    pub(crate) substitute: F,
}

impl<F> Plan<F> {
    /// Whether the substitute answers in place of `outcome`.
    #[inline]
    pub(crate) fn covers<R>(&self, outcome: Outcome<'_>, verdict: Verdict, effect: Effect) -> bool
    where
        F: Substitute<R>,
    {
        // A fixed success would make a write that failed look done.
        let hides_write = || {
            effect != Effect::Read
                && !self.policy.cover_writes
                && self.substitute.kind() == Kind::Success
        };
        let chosen = self.policy.covers.as_ref().and_then(|covers| covers(outcome));
        // A handler's `?` on an upstream's 404 leaves the upstream healthy, but its caller gets a 502.
        let is_shown_as_failure = || {
            matches!(outcome, Outcome::Response(it) if it.status().is_server_error())
                && self.policy.observer.ruling(outcome).is_none()
        };
        let is_failure = || {
            (verdict.health != Health::Success || is_shown_as_failure()) && !blames_request(outcome)
        };
        chosen.unwrap_or_else(is_failure) && !hides_write()
    }
}

/// A request that a guard turned down must not get round it by way of the fallback.
fn blames_request(outcome: Outcome<'_>) -> bool {
    let kind = match outcome {
        Outcome::Error(error) => Some(error.kind()),
        Outcome::Response(response) => response.extensions().get().copied(),
        Outcome::Value(_) => None,
    };
    matches!(
        kind,
        Some(ErrorKind::Rejected | ErrorKind::RequestTooLarge | ErrorKind::RequestTimeout)
    )
}

impl<S> FallbackLayer<Backup<S>> {
    /// Sends a failed request to `backup`, if its body can be replayed and it is idempotent or
    /// provably had no effect. Otherwise the caller gets the failure.
    pub fn new(backup: S) -> Self {
        Self::with_defaults(Backup(backup))
    }
}

impl<T: IntoAnswer + Clone> FallbackLayer<Value<T>> {
    /// Answers with a clone of `value`: an `http::Response`, or a [`Plain`] value. A response that
    /// is a success stands in only for reads, unless [`FallbackConfig::cover_writes`] is set.
    pub fn value(value: T) -> Self {
        Self::with_defaults(Value(value))
    }
}

impl FallbackLayer {
    /// Answers with what `function` makes of the request and the failure.
    ///
    /// It is also called for a write that may have happened, so check [`Failure::can_resend`]
    /// before sending the request on. A body that was too large to keep fails when it is read.
    pub fn from_fn<F, T>(
        function: impl Fn(Request<Body>, Failure) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
        T: IntoAnswer<Answer = Response<Body>> + 'static,
    {
        Self::with_defaults(Http::function(function))
    }
}

impl<T, U: 'static> FallbackLayer<PlainFn<T, U>> {
    /// Answers a call that is not HTTP with what `function` makes of the request and the failure.
    /// See [`from_fn`](FallbackLayer::from_fn) and [`Plain`].
    pub fn from_plain_fn<F>(function: impl Fn(T, Failure) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<U, BoxError>> + Send + 'static,
    {
        Self::with_defaults(PlainFn(erase(function, Plain::new)))
    }
}

impl<F> FallbackLayer<F> {
    pub(crate) fn of(policy: Policy, substitute: F) -> Self {
        Self(Shared::new(Plan { policy, substitute }))
    }

    fn with_defaults(substitute: F) -> Self {
        Self::of(FallbackConfig::default().policy(&Hooks::default()), substitute)
    }

    /// Takes the name, hooks, coverage and replay limit of `config`, and keeps the substitute.
    pub fn with_config(self, config: FallbackConfig) -> Result<Self, ConfigError>
    where
        F: Clone,
    {
        config.validate()?;
        Ok(Self::of(config.policy(&Hooks::default()), self.0.substitute.clone()))
    }
}

impl<F> Clone for FallbackLayer<F> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, F> Layer<S> for FallbackLayer<F> {
    type Service = Fallback<S, F>;

    #[inline]
    fn layer(&self, inner: S) -> Self::Service {
        Fallback { layer: self.clone(), inner }
    }
}

/// A service whose failed calls get a substitute answer.
#[derive(Debug)]
pub struct Fallback<S, F = Http> {
    layer: FallbackLayer<F>,
    inner: S,
}

impl<S: Clone, F> Clone for Fallback<S, F> {
    #[inline]
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: Inner<R>, R: Call, F: Substitute<R, Answer = AnswerOf<S, R>>> Service<R>
    for Fallback<S, F>
{
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R, F>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        ResponseFuture::new(self.layer.0.clone(), &mut self.inner, request)
    }
}
