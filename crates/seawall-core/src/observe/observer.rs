use std::{
    error::Error as StdError,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use super::{
    failure::{Explained, mark_logged},
    shutdown::Shutdown,
};
use crate::{
    classify::Verdict,
    context::CancellationToken,
    error::{Error, ErrorKind, Label, redact},
    observe::{Event, EventKind, GiveUp, TimeoutPhase},
    request::{Call, Key},
    response::{Answer, NotProcessed, Outcome},
    util::{OriginId, Shared},
};

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;
type Judge = Arc<dyn Fn(Outcome<'_>) -> Option<Verdict> + Send + Sync>;

/// What code can give any layer or pipeline beside its settings: a name, listeners, a judge and
/// the tokens that shut it down.
#[derive(Clone, Default)]
pub struct Hooks {
    name: Option<String>,
    preset: Option<&'static str>,
    shutdown: Vec<CancellationToken>,
    listeners: Vec<Listener>,
    judge: Option<Judge>,
    not_processed: NotProcessed,
}

impl Hooks {
    /// The name, if one was set.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Sets the name shown in errors, events and metrics.
    pub fn set_name(&mut self, name: impl Into<String>) {
        self.name = Some(name.into());
    }

    /// The name to show: the one that was set, or else that of the preset which was edited.
    ///
    /// Keys in a shared store go by [`name`](Self::name) alone.
    #[doc(hidden)]
    pub fn shown_name(&self) -> Option<&str> {
        self.name().or(self.preset)
    }

    /// Sets the preset whose name is shown if no other is set.
    #[doc(hidden)]
    pub fn set_preset(&mut self, name: &'static str) {
        self.preset = Some(name);
    }

    /// Adds a token whose cancellation shuts the layer or pipeline down.
    pub fn shutdown_on(&mut self, token: CancellationToken) {
        self.shutdown.push(token);
    }

    /// Adds a listener.
    pub fn listen(&mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.listeners.push(Arc::new(listener));
    }

    /// Sets the judge.
    pub fn set_judge(
        &mut self,
        judge: impl Fn(Outcome<'_>) -> Option<Verdict> + Send + Sync + 'static,
    ) {
        self.judge = Some(Arc::new(judge));
    }

    /// Sets the answers after which any request may be sent again.
    #[doc(hidden)]
    pub fn set_not_processed(&mut self, not_processed: NotProcessed) {
        self.not_processed = not_processed;
    }

    /// The observer for a layer with these hooks, inside a pipeline with `pipeline`'s.
    pub fn observer(&self, default_name: &str, pipeline: &Self) -> Observer {
        let layer = self.name().unwrap_or(default_name).into();
        Observer {
            label: Shared::new(Label { pipeline: pipeline.shown_name().map(Into::into), layer }),
            listeners: self.listeners.iter().chain(&pipeline.listeners).cloned().collect(),
            judges: self.judge.iter().chain(&pipeline.judge).cloned().collect(),
            shutdown: Shutdown(self.shutdown.iter().chain(&pipeline.shutdown).cloned().collect()),
            not_processed: pipeline.not_processed.clone(),
        }
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A built layer's link to its user: judges outcomes, emits events and signs errors.
///
/// These methods run user code, so call them with no lock held.
#[derive(Clone)]
pub struct Observer {
    label: Shared<Label>,
    listeners: Box<[Listener]>,
    judges: Box<[Judge]>,
    pub(crate) shutdown: Shutdown,
    not_processed: NotProcessed,
}

impl Observer {
    /// Judges `outcome`: by the layer's judge, else the pipeline's, else the default rules.
    #[inline]
    pub fn verdict(&self, outcome: Outcome<'_>) -> Verdict {
        let is_plain = self.judges.is_empty() && self.not_processed.is_empty();
        if is_plain { outcome.verdict() } else { self.ask_judges(outcome) }
    }

    fn ask_judges(&self, outcome: Outcome<'_>) -> Verdict {
        let judged = self.ruling(outcome);
        let verdict = judged.map_or_else(|| outcome.verdict(), |it| outcome.judged_as(it));
        self.not_processed.apply(outcome, verdict, judged.is_some())
    }

    /// The verdict of the first judge that gives one: the layer's, the pipeline's, or one that read
    /// the body.
    pub fn ruling(&self, outcome: Outcome<'_>) -> Option<Verdict> {
        let on_body = || match outcome {
            // A response that stands for an error has that error's verdict, which is no judge's.
            Outcome::Response(it) if it.extensions().get::<ErrorKind>().is_none() => {
                it.extensions().get().copied()
            }
            _ => None,
        };
        self.judges.iter().find_map(|judge| judge(outcome)).or_else(on_body)
    }

    /// Sets the layer's own `not_processed`, which takes precedence over its pipeline's.
    #[doc(hidden)]
    #[must_use]
    pub fn trusting(self, own: NotProcessed) -> Self {
        Self { not_processed: own.or(&self.not_processed), ..self }
    }

    /// Logs an event and tells the listeners. One that panics does not disturb the call.
    pub fn emit(&self, kind: EventKind<'_>) {
        self.emit_at(OriginId::NONE, kind);
    }

    /// As [`emit`](Self::emit), for an event about the upstream at `origin`.
    pub fn emit_at(&self, origin: OriginId, kind: EventKind<'_>) {
        self.publish(origin, kind, None);
    }

    /// As [`emit`](Self::emit), with the error that caused the event.
    pub fn emit_with_cause(&self, kind: EventKind<'_>, cause: &(dyn StdError + 'static)) {
        self.publish(OriginId::NONE, kind, Some(&redact::describe(cause)));
    }

    /// Emits that no attempt follows the `attempts` so far. `failure` is what the caller will get,
    /// unless an attempt is still running.
    #[doc(hidden)]
    pub fn give_up<A: Answer>(
        &self,
        origin: OriginId,
        attempts: u32,
        reason: GiveUp,
        failure: Option<&mut Result<A, Error>>,
    ) {
        let kind = EventKind::GaveUp { attempts, reason };
        let Some(failure) = failure else { return self.emit_at(origin, kind) };
        mark_logged(failure);
        self.emit_after(origin, kind, Outcome::of(failure));
    }

    /// Emits an event whose cause is `failure`.
    pub(crate) fn emit_after(&self, origin: OriginId, kind: EventKind<'_>, failure: Outcome<'_>) {
        self.publish(origin.unless_blamed(failure), kind, Some(&Explained(failure)));
    }

    /// Emits an event with a `cause` that is known to hold no secret.
    #[doc(hidden)]
    pub fn publish(&self, origin: OriginId, kind: EventKind<'_>, cause: Option<&dyn fmt::Display>) {
        let (pipeline, layer) = (self.pipeline(), &*self.label.layer);
        let event = Event { pipeline, layer, origin: None, kind, cause: None };
        event.log(origin, cause);
        if self.listeners.is_empty() {
            return;
        }
        let (origin, cause) = (origin.name(), cause.map(ToString::to_string));
        let event = Event { origin: origin.as_deref(), cause: cause.as_deref(), ..event };
        for listener in &self.listeners {
            let _ = catch_unwind(AssertUnwindSafe(|| listener(&event)));
        }
    }

    pub(super) fn pipeline(&self) -> Option<&str> {
        self.label.pipeline.as_deref()
    }

    /// Whether the layer has been told to start no more attempts or waits.
    pub fn is_shutting_down(&self) -> bool {
        self.shutdown.has_begun()
    }

    /// Emits a refusal and gives its error.
    #[inline]
    pub fn refuse(&self, kind: ErrorKind, retry_after: Option<Duration>) -> Error {
        self.announce(OriginId::NONE, self.refusal(kind, retry_after))
    }

    /// The error of a refusal that has yet to be [announced](Self::announce).
    #[inline]
    pub fn refusal(&self, kind: ErrorKind, retry_after: Option<Duration>) -> Error {
        self.sign(Error::from(kind).with_retry_after(retry_after))
    }

    /// Emits that a call to `origin` met `refusal`, unless that has been emitted.
    pub fn announce(&self, origin: OriginId, refusal: Error) -> Error {
        if refusal.mark_logged() {
            let (kind, retry_after) = (refusal.kind(), refusal.retry_after());
            self.emit_at(origin, EventKind::Refused { kind, retry_after });
        }
        refusal
    }

    /// Refuses a call whose `key` cannot be known, because the server did not say who is calling.
    #[inline]
    pub fn require_key(&self, key: &Key, request: &impl Call) -> Result<(), Error> {
        if key.lacks_peer(request) {
            Err(self.refuse(ErrorKind::MissingPeer, None))
        } else {
            Ok(())
        }
    }

    /// Emits a timeout and gives its error.
    pub fn time_out(&self, after: Duration, phase: TimeoutPhase) -> Error {
        self.time_out_at(OriginId::NONE, after, phase)
    }

    /// As [`time_out`](Self::time_out), for a call to `origin`.
    pub fn time_out_at(&self, origin: OriginId, after: Duration, phase: TimeoutPhase) -> Error {
        self.emit_at(origin, EventKind::Timeout { after, phase });
        let error = self.sign(Error::timeout(after));
        error.mark_logged();
        error
    }

    /// Names this layer in `error`.
    #[inline]
    pub fn sign(&self, error: Error) -> Error {
        error.labelled(&self.label)
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Observer({})", *self.label)
    }
}
