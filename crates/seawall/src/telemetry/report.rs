//! Tells the `after` hooks and the metrics how each call ended.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Method, Response, Uri};
use pin_project_lite::pin_project;
use seawall_core::{
    __private::{Moment, Shared},
    Answer, AnswerOf, Body, Call, Dispatch, Error, Inner, Outcome,
    config::Callback,
};
use tower_service::Service;

pub(crate) type After = Callback<dyn Fn(&Finished<'_>) + Send + Sync>;

/// Records a call in the metrics, given how long it took and its result, unless the caller left.
/// It may leave a watcher on the response, to learn of a status that comes in trailers.
pub(crate) type Meter = Callback<dyn Fn(Duration, Option<Metered<'_>>) + Send + Sync>;

/// The result of a call, as the metrics see it.
pub(crate) enum Metered<'a> {
    Response(&'a mut Response<Body>),
    Other(Outcome<'a>),
}

/// A call that has ended, however many attempts it took.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Finished<'a> {
    /// The name of the pipeline.
    pub pipeline: Option<&'a str>,
    /// The method, if the call was HTTP.
    pub method: Option<&'a Method>,
    /// The URI as the caller gave it, which may hold secrets.
    pub uri: Option<&'a Uri>,
    /// How long the caller waited, up to the response's head.
    pub elapsed: Duration,
    /// What the caller got; `None` if it left first.
    pub outcome: Option<Outcome<'a>>,
}

impl fmt::Debug for Finished<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut finished = f.debug_struct("Finished");
        finished
            .field("elapsed", &self.elapsed)
            .field("outcome", &self.outcome)
            .finish_non_exhaustive()
    }
}

/// Runs the hooks when a call ends.
#[derive(Clone, Debug)]
pub(crate) struct ReportLayer(Shared<Reporter>);

#[derive(Debug)]
struct Reporter {
    pipeline: Option<String>,
    hooks: Vec<After>,
    meter: Option<Meter>,
}

impl ReportLayer {
    /// The layer for the user's hooks and that of the metrics, if there are any.
    pub(crate) fn new(
        pipeline: Option<&str>,
        after: &[After],
        meter: Option<Meter>,
    ) -> Option<Self> {
        let reporter =
            Reporter { pipeline: pipeline.map(Into::into), hooks: after.to_vec(), meter };
        (!after.is_empty() || reporter.meter.is_some()).then(|| Self(Shared::new(reporter)))
    }
}

#[derive(Clone)]
pub(crate) struct Reporting<S> {
    layer: ReportLayer,
    inner: S,
}

impl<S> tower_layer::Layer<S> for ReportLayer {
    type Service = Reporting<S>;

    fn layer(&self, inner: S) -> Reporting<S> {
        Reporting { layer: self.clone(), inner }
    }
}

impl<S: Inner<R>, R: Call> Service<R> for Reporting<S> {
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ReportFuture<S, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, request: R) -> Self::Future {
        let head = request.head().filter(|_| !self.layer.0.hooks.is_empty());
        let target = head.map(|head| Box::new((head.method.clone(), head.uri.clone())));
        let report =
            Unreported { reporter: Some(self.layer.0.clone()), began: Moment::now(), target };
        ReportFuture { call: Dispatch::new(&mut self.inner, request), report }
    }
}

pin_project! {
    pub(crate) struct ReportFuture<S: Inner<R>, R> {
        #[pin]
        call: Dispatch<S, R>,
        report: Unreported,
    }
}

impl<S: Inner<R>, R> Future for ReportFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut result = ready!(this.call.poll(cx));
        this.report.send(Some(match result.as_mut().ok().and_then(Answer::http_mut) {
            Some(response) => Metered::Response(response),
            None => Metered::Other(Outcome::of(&result)),
        }));
        Poll::Ready(result.map_err(Error::passed_on_by::<Reporting<S>>))
    }
}

/// A call that has yet to be reported. Dropping it reports that the caller left.
struct Unreported {
    reporter: Option<Shared<Reporter>>,
    began: Moment,
    target: Option<Box<(Method, Uri)>>,
}

impl Unreported {
    fn send(&mut self, result: Option<Metered<'_>>) {
        let Some(reporter) = self.reporter.take() else { return };
        let (method, uri) = self.target.as_deref().map(|(method, uri)| (method, uri)).unzip();
        let (pipeline, elapsed) = (reporter.pipeline.as_deref(), Moment::now().since(self.began));
        let outcome = result.as_ref().map(|result| match result {
            Metered::Response(response) => Outcome::Response(response),
            Metered::Other(outcome) => *outcome,
        });
        let finished = Finished { pipeline, method, uri, elapsed, outcome };
        for hook in &reporter.hooks {
            let _ = catch_unwind(AssertUnwindSafe(|| hook(&finished)));
        }
        if let Some(meter) = &reporter.meter {
            let _ = catch_unwind(AssertUnwindSafe(|| meter(elapsed, result)));
        }
    }
}

impl Drop for Unreported {
    fn drop(&mut self) {
        self.send(None);
    }
}
