//! Tells the `after` hooks and the metrics how each call ended.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Poll},
    time::Duration,
};

use http::{Method, Uri};
use seawall_core::{
    Call, Dispatch, Inner, Moment, Outcome, Outgoing, deadline,
    settings::Callback,
    wrap::{Beneath, Onward, Polled, Stack, Wrap},
};

use crate::PipelineConfig;

pub(crate) type After = Callback<dyn Fn(&Finished<'_>) + Send + Sync>;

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

#[derive(Debug)]
pub(crate) struct Reporter {
    name: Option<String>,
    after: Vec<After>,
    /// Whether a hook is the user's, and so may read the method and the URI.
    keeps_target: bool,
}

impl Reporter {
    pub(crate) fn of(config: &PipelineConfig) -> Option<Self> {
        let (name, after) = (config.hooks.name().map(Into::into), config.after.clone());
        let keeps_target = after.len() > usize::from(config.has_metrics);
        (!after.is_empty()).then_some(Self { name, after, keeps_target })
    }

    fn report(&self, started: Started, outcome: Option<Outcome<'_>>) {
        let (method, uri) = started.target.as_deref().map(|(method, uri)| (method, uri)).unzip();
        let elapsed = Moment::now().since(started.at);
        let finished = Finished { pipeline: self.name.as_deref(), method, uri, elapsed, outcome };
        for hook in &self.after {
            let _ = catch_unwind(AssertUnwindSafe(|| hook(&finished)));
        }
    }
}

/// A call that has yet to be reported.
pub(crate) struct Started {
    at: Moment,
    target: Option<Box<(Method, Uri)>>,
}

impl<S: Inner<R>, R: Call, T: Stack<S, R>> Wrap<S, R, T> for Reporter {
    type State = Option<Started>;

    #[inline(always)]
    fn call(
        &self,
        state: &mut Self::State,
        next: Onward<'_, S, R, T>,
        request: Outgoing<'_, R>,
    ) -> Dispatch<S, R> {
        let head = request.head().filter(|_| self.keeps_target);
        let target = head.map(|head| Box::new((head.method.clone(), head.uri.clone())));
        let at = state.insert(Started { at: deadline::moment(), target }).at;
        let _began = deadline::began(at);
        next.send(request)
    }

    #[inline(always)]
    fn poll(
        &self,
        state: &mut Self::State,
        mut next: Beneath<'_, S, R, T>,
        cx: &mut Context<'_>,
        polled: &mut Polled<S, R>,
    ) {
        next.poll(cx, polled);
        if let Poll::Ready(result) = polled
            && let Some(started) = state.take()
        {
            self.report(started, Some(Outcome::of(result)));
        }
    }

    #[inline(always)]
    fn end(&self, state: &mut Self::State, mut next: Beneath<'_, S, R, T>) {
        next.end();
        if let Some(started) = state.take() {
            self.report(started, None);
        }
    }
}
