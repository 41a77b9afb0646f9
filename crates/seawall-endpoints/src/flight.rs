//! Follows an attempt to its end, and tells its endpoint's health how it went.

use std::{fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body::Frame;
use seawall_core::{
    __private::{Explained, Moment, Shared, Upload, grpc},
    Error, EventKind, Health, Outcome, Resend, Verdict,
    body::{End, Watcher},
    context::Deadline,
};

use crate::{
    chooser::{Chooser, Pick},
    health::{Facts, Ticket},
    list::Member,
    record::{Ending, Failure, FailureKind, Pause},
};

/// How long an endpoint's circuit or queue is left alone once it has held a call up.
pub(crate) const HELD_UP: Duration = Duration::from_millis(250);
/// A caller who leaves sooner than this, in seconds, has not shown the endpoint to be silent. The
/// second figure is for a route that has not been measured.
const FAIR_TIME: [f64; 2] = [0.1, 1.0];
/// A body that is still bringing data after this long has shown that the endpoint's bodies work.
const BODY_PROOF: Duration = Duration::from_secs(5);
/// The cause that the log gives for an endpoint that is silent.
const NO_ANSWER: &str = "no answer came";

/// An attempt at one endpoint. If the response's body streams, this travels with the body.
#[derive(Debug)]
pub(crate) struct Flight {
    pub(crate) chooser: Shared<Chooser>,
    pub(crate) member: Arc<Member>,
    pub(crate) facts: Facts,
    ticket: Ticket,
    phase: Phase,
    deadline: Moment,
    /// The progress of the request's body, if that is large or streams.
    upload: Option<Upload>,
    /// A success that counts only once the response's body has borne it out.
    unproven: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Sent,
    /// It has been counted as a failure and no longer as a load, though it may yet be answered.
    Silent,
    Streaming,
    /// It is waiting beneath, unsent, or it has ended.
    Idle,
}

impl Flight {
    #[inline]
    pub(crate) fn new(
        chooser: &Shared<Chooser>,
        pick: Pick,
        facts: Facts,
        upload: Option<Upload>,
        now: Moment,
    ) -> Self {
        let Pick { member, is_probe, .. } = pick;
        let ticket = member.health.lock().enter(facts.route, is_probe, now);
        let (chooser, deadline) = (chooser.clone(), Deadline::current().at);
        Self {
            chooser,
            member,
            facts,
            ticket,
            phase: Phase::Sent,
            deadline,
            upload,
            unproven: None,
        }
    }

    /// When the attempt was sent, or `None` while it waits beneath.
    #[inline]
    pub(crate) fn sent_at(&self) -> Option<Moment> {
        (self.phase != Phase::Idle).then_some(self.ticket.sent_at)
    }

    /// When to look again for a silence of `patience`, if the request's body has moved more lately
    /// than that or is waiting for its caller.
    pub(crate) fn uploading_until(&self, patience: Duration) -> Option<Moment> {
        let (until, awaits_caller) = self.upload.as_ref()?.silent_until(patience, patience);
        let now = Moment::now();
        Some(if awaits_caller { now.after(patience) } else { until }).filter(|&until| until > now)
    }

    /// Stops counting an attempt that has not been sent. If it `is_held_up` by its endpoint's own
    /// circuit or queue, other calls stay away for a moment.
    pub(crate) fn withdraw(&mut self, is_held_up: bool) {
        self.settle(Phase::Idle, None, &"");
        if is_held_up {
            self.pause(Some(self.facts.route), HELD_UP);
        }
    }

    /// Counts the attempt again, now that its wait is over.
    pub(crate) fn restart(&mut self) {
        self.ticket = self.member.health.lock().enter(self.facts.route, false, Moment::now());
        self.phase = Phase::Sent;
    }

    /// Counts the attempt as a failure, once, for having had no answer.
    pub(crate) fn count_as_silent(&mut self) {
        if self.phase == Phase::Sent {
            self.settle(Phase::Silent, Some(self.failure(FailureKind::Silence, false)), &NO_ANSWER);
        }
    }

    /// Takes in the attempt's result. If its body `streams`, it stays in flight until that ends.
    #[inline]
    pub(crate) fn finish(&mut self, outcome: Outcome<'_>, verdict: Verdict, streams: bool) {
        let mut ending = match verdict.health {
            // In an ordered list, a 404 is the first one's answer and no reason to prefer the next.
            Health::Success if is_declined(outcome) && !self.chooser.config.is_ordered() => {
                Some(Ending::Declined)
            }
            Health::Success => Some(Ending::Served(Moment::now().since(self.ticket.sent_at))),
            _ => self.ending_of_failure(outcome, verdict),
        };
        let is_streaming = streams && self.phase == Phase::Sent;
        if is_streaming && self.ticket.doubts_body {
            self.unproven = ending.take();
        }
        let phase = if is_streaming { Phase::Streaming } else { Phase::Idle };
        self.settle(phase, ending, &Explained(outcome));
    }

    #[cold]
    fn ending_of_failure(&self, outcome: Outcome<'_>, verdict: Verdict) -> Option<Ending> {
        let asked = verdict.delay.filter(|asked| !asked.is_zero());
        asked.into_iter().for_each(|asked| self.pause(None, asked));
        let kind = match outcome.error() {
            Some(error) if error.is_connect() => FailureKind::Unreachable,
            Some(error) if error.is_timeout() => FailureKind::Silence,
            _ => FailureKind::Ordinary,
        };
        // A wait that is asked for says all there is to say, and only to this caller.
        let is_failure =
            verdict.health == Health::Failure || (outcome.is_throttled(verdict) && asked.is_none());
        let is_counted = self.phase == Phase::Silent && kind == FailureKind::Silence;
        (is_failure && !is_counted).then(|| self.failure(kind, verdict.resend == Resend::Always))
    }

    fn failure(&self, kind: FailureKind, is_harmless: bool) -> Ending {
        Ending::Failed(Failure {
            kind,
            took: Moment::now().since(self.ticket.sent_at),
            is_harmless,
        })
    }

    fn pause(&self, route: Option<u64>, length: Duration) {
        let pause = Pause { caller: self.facts.caller, since: Moment::now(), length };
        self.member.health.lock().pause(route, pause);
    }

    /// Moves on to `phase`, and records any `ending`. If that takes the endpoint down, the log
    /// gives `cause` as the reason.
    #[inline]
    fn settle(&mut self, phase: Phase, ending: Option<Ending>, cause: &dyn Display) {
        let now = match ending {
            Some(Ending::Served(took)) => self.ticket.sent_at.after(took),
            _ => Moment::now(),
        };
        let mut health = self.member.health.lock();
        let change = ending.and_then(|it| health.ended(self.ticket, self.facts.route, it, now));
        if matches!(self.phase, Phase::Sent | Phase::Streaming) && phase != Phase::Streaming {
            health.leave(self.ticket);
        }
        drop(health);
        self.phase = phase;
        if let Some(is_up) = change {
            let kind = if is_up { EventKind::EndpointUp } else { EventKind::EndpointDown };
            let cause = (!is_up).then_some(cause);
            self.chooser.observer.publish(self.member.target.origin_id(), kind, cause);
        }
    }

    /// Counts the success that was waiting for its body, if that has not failed.
    fn prove(&mut self) {
        if let Some(ending) = self.unproven.take().filter(|_| self.phase == Phase::Streaming) {
            self.settle(Phase::Streaming, Some(ending), &"");
        }
    }

    /// What it says about the endpoint that the caller left before any answer came.
    fn ending_if_dropped(&self) -> Option<Ending> {
        let (now, usual) = (Moment::now(), self.ticket.usual);
        let waited = now.since(self.ticket.sent_at).as_secs_f64();
        let fair = usual.map_or(FAIR_TIME[1], |usual| (4.0 * usual).max(FAIR_TIME[0]));
        // The next provider is no better at a long write that its caller happened to cancel.
        let may_blame = self.facts.is_idempotent || !self.chooser.config.is_ordered();
        let is_silent = waited >= fair
            && (may_blame || now >= self.deadline)
            && self.uploading_until(Duration::from_secs_f64(fair)).is_none();
        is_silent.then(|| self.failure(FailureKind::Silence, false))
    }
}

/// Whether an answer that shows the endpoint to work is still not what the caller wanted.
#[inline]
fn is_declined(outcome: Outcome<'_>) -> bool {
    outcome.status().is_some_and(|status| status.is_client_error())
}

impl Watcher for Flight {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        if let Some(trailers) = frame.trailers_ref()
            && grpc::verdict(trailers).is_some_and(|verdict| verdict.health == Health::Failure)
        {
            let cause = grpc::code(trailers).map_or("", grpc::label);
            self.settle(Phase::Idle, Some(self.failure(FailureKind::Ordinary, false)), &cause);
        } else if self.unproven.is_some() && Moment::now() >= self.ticket.sent_at.after(BODY_PROOF)
        {
            self.prove();
        }
        Ok(())
    }

    fn end(mut self: Box<Self>, end: End<'_>) {
        if let End::Failed(error) = end
            && self.chooser.observer.verdict(Outcome::Error(error)).health == Health::Failure
        {
            let mut ending = self.failure(FailureKind::BrokenBody, false);
            // A stall keeps a probe's caller waiting, but the time before a cut was well spent.
            if let (Ending::Failed(failure), false) = (&mut ending, error.is_timeout()) {
                failure.took = Duration::ZERO;
            }
            self.settle(Phase::Idle, Some(ending), &Explained(Outcome::Error(error)));
        } else {
            self.prove();
        }
    }
}

impl Drop for Flight {
    #[inline]
    fn drop(&mut self) {
        match self.phase {
            Phase::Sent => self.settle(Phase::Idle, self.ending_if_dropped(), &NO_ANSWER),
            Phase::Streaming => self.member.health.lock().leave(self.ticket),
            Phase::Silent | Phase::Idle => {}
        }
    }
}

#[cfg(test)]
mod tests;
