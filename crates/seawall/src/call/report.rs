//! Tells the `after` hooks and the metrics how each call ended.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use http::{Method, Uri};
use seawall_core::{Call, Outcome, Shared, settings::Callback};
use tokio::time::Instant;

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
    pub(crate) fn of(config: &PipelineConfig) -> Option<Shared<Self>> {
        let (name, after) = (config.hooks.name().map(Into::into), config.after.clone());
        let keeps_target = after.len() > usize::from(config.has_metrics);
        (!after.is_empty()).then(|| Shared::new(Self { name, after, keeps_target }))
    }
}

/// A call that has yet to be reported. Dropping it reports that the caller left.
pub(crate) struct Pending(Option<Started>);

struct Started {
    reporter: Shared<Reporter>,
    at: Instant,
    target: Option<Box<(Method, Uri)>>,
}

impl Pending {
    #[inline]
    pub(crate) fn new(reporter: &Option<Shared<Reporter>>, request: &impl Call) -> Self {
        Self(reporter.as_ref().map(|reporter| {
            let head = request.head().filter(|_| reporter.keeps_target);
            let target = head.map(|head| Box::new((head.method.clone(), head.uri.clone())));
            Started { reporter: reporter.clone(), at: Instant::now(), target }
        }))
    }

    #[inline]
    pub(crate) fn finish(&mut self, outcome: Option<Outcome<'_>>) {
        if let Some(started) = self.0.take() {
            started.report(outcome);
        }
    }
}

impl Drop for Pending {
    #[inline]
    fn drop(&mut self) {
        self.finish(None);
    }
}

impl Started {
    fn report(self, outcome: Option<Outcome<'_>>) {
        let (method, uri) = self.target.as_deref().map(|(method, uri)| (method, uri)).unzip();
        let pipeline = self.reporter.name.as_deref();
        let finished = Finished { pipeline, method, uri, elapsed: self.at.elapsed(), outcome };
        for hook in &self.reporter.after {
            let _ = catch_unwind(AssertUnwindSafe(|| hook(&finished)));
        }
    }
}
