//! Calls that are not HTTP.

use std::{
    any::Any,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{
    FutureExt, TryFutureExt,
    future::{Map, MapOk},
};
use seawall_core::{
    BoxError, Dispatch, Error, Inner, IntoAnswer, Plain, Verdict, config::Callback,
};
use tower_layer::Layer;
use tower_service::Service;

use super::relay::relay;
use crate::Pipeline;

type Idempotent = Callback<dyn Fn(&dyn Any) -> bool + Send + Sync>;

/// Puts any of Seawall's layers, or a `ServiceBuilder` of them, in front of a service that is not HTTP.
///
/// `Ok` is a success and `Err` a failure that may pass, unless a judge says otherwise. A request is
/// sent again only if it is declared [idempotent](Self::idempotent) or provably was not sent.
///
/// This retries a function from a number to its double:
///
/// ```
/// use seawall::{PlainLayer, RetryLayer};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// let flaky = service_fn(async |number: u32| match seawall::attempt() {
///     1 => Err(std::io::Error::other("not yet")),
///     _ => Ok(number * 2),
/// });
/// let service = PlainLayer::new(RetryLayer::default()).idempotent().layer(flaky);
/// assert_eq!(service.oneshot(21).await?, 42);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct PlainLayer<L> {
    layer: L,
    idempotent: Option<Idempotent>,
}

impl<L> PlainLayer<L> {
    /// Makes `layer` usable with a service that is not HTTP.
    pub fn new(layer: L) -> Self {
        Self { layer, idempotent: None }
    }

    /// Declares every request safe to repeat.
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self { idempotent: Some(Callback(Arc::new(|_| true))), ..self }
    }

    /// Declares the requests for which `is_idempotent` holds safe to repeat.
    #[must_use]
    pub fn idempotent_if<R: 'static>(
        self,
        is_idempotent: impl Fn(&R) -> bool + Send + Sync + 'static,
    ) -> Self {
        let holds = move |request: &dyn Any| request.downcast_ref().is_some_and(&is_idempotent);
        Self { idempotent: Some(Callback(Arc::new(holds))), ..self }
    }
}

impl<L: Layer<Unwrap<S>>, S> Layer<S> for PlainLayer<L> {
    type Service = PlainService<L::Service>;

    fn layer(&self, inner: S) -> Self::Service {
        PlainService { inner: self.layer.layer(Unwrap(inner)), idempotent: self.idempotent.clone() }
    }
}

/// A service that is not HTTP, behind layers.
#[derive(Clone, Debug)]
pub struct PlainService<S> {
    inner: S,
    idempotent: Option<Idempotent>,
}

impl<S, R, T> Service<R> for PlainService<S>
where
    S: Inner<Plain<R>, Response: IntoAnswer<Answer = Plain<T>>>,
    R: 'static,
{
    type Response = T;
    type Error = Error;
    type Future = MapOk<Dispatch<S, Plain<R>>, fn(Plain<T>) -> T>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, value: R) -> Self::Future {
        let idempotent = self.idempotent.as_ref().is_some_and(|holds| holds(&value));
        Dispatch::new(&mut self.inner, Plain { value, idempotent }).map_ok(|answer| answer.value)
    }
}

/// The user's service, beneath the layers of a [`PlainLayer`].
#[derive(Clone, Debug)]
pub struct Unwrap<S>(S);

impl<S: Service<R, Error: Into<BoxError> + 'static>, R> Service<Plain<R>> for Unwrap<S> {
    type Response = Plain<S::Response>;
    type Error = Error;
    type Future =
        Map<S::Future, fn(Result<S::Response, S::Error>) -> Result<Self::Response, Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx).map_err(failure)
    }

    fn call(&mut self, request: Plain<R>) -> Self::Future {
        self.0.call(request.value).map(|result| result.map(Plain::new).map_err(failure))
    }
}

fn failure<E: Into<BoxError> + 'static>(error: E) -> Error {
    let error = Error::new(error);
    if error.is_unclassified() { error.with_verdict(Verdict::TRANSIENT) } else { error }
}

impl Pipeline {
    /// This pipeline as a layer for a service that is not HTTP. Fallback, cache and chaos, which
    /// work on HTTP responses, are left out.
    pub fn plain(&self) -> PlainLayer<Self> {
        PlainLayer::new(self.clone())
    }

    /// Runs `work`, again if it fails, so it must be safe to repeat.
    ///
    /// The work may borrow, and so runs in the caller's task and ends with this call. For an
    /// abandoning timeout to leave it running, make it a service and use [`plain`](Self::plain).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::Error> {
    /// let path = String::from("Cargo.toml");
    /// let text = seawall::Pipeline::standard().run(|| tokio::fs::read_to_string(&path)).await?;
    /// # assert!(text.contains("[package]"));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn run<T, E, F>(&self, work: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        T: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.run_as(true, work).await
    }

    /// As [`run`](Self::run), for work that must not be done twice.
    pub async fn run_once<T, E>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T, Error>
    where
        T: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let mut work = Some(work);
        self.run_as(false, || {
            let work = work.take();
            async move {
                let spent = || Error::new("the work has run already").with_verdict(Verdict::IGNORE);
                let error = match work.ok_or_else(spent)?.await {
                    Ok(value) => return Ok(value),
                    Err(error) => failure(error),
                };
                let verdict = Verdict::new(error.verdict().health, seawall_core::Resend::Never);
                Err(error.with_verdict(verdict))
            }
        })
        .await
    }

    async fn run_as<T, E, F>(
        &self,
        idempotent: bool,
        mut work: impl FnMut() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, E>>,
        T: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let call = |relay| self.layer(relay).call(Plain { value: (), idempotent });
        let attempt = |_: Plain<()>| {
            let work = work();
            async { work.await.map(Plain::new).map_err(failure) }
        };
        relay(call, attempt).await.map(|answer| answer.value)
    }
}
