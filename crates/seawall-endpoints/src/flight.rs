//! Follows an attempt to its end, and tells its endpoint's health how it went.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http_body::Frame;
use seawall_core::{
    __private::{Moment, Shared, grpc},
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

/// An attempt at one endpoint. If the response's body streams, this travels with the body.
#[derive(Debug)]
pub(crate) struct Flight {
    pub(crate) chooser: Shared<Chooser>,
    pub(crate) member: Arc<Member>,
    pub(crate) facts: Facts,
    ticket: Ticket,
    phase: Phase,
    deadline: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Sent,
    /// It has been counted as a failure and no longer as a load, though it may yet be answered.
    Silent,
    Streaming,
    /// It is waiting beneath, unsent, or it has ended.
    Grounded,
}

impl Flight {
    #[inline]
    pub(crate) fn new(chooser: &Shared<Chooser>, pick: Pick, facts: Facts, now: Moment) -> Self {
        let Pick { member, is_probe, .. } = pick;
        let ticket = member.health.lock().enter(facts.route, is_probe, now);
        let (chooser, deadline) = (chooser.clone(), Deadline::current().at);
        Self { chooser, member, facts, ticket, phase: Phase::Sent, deadline }
    }

    /// When the attempt was sent, or `None` while it waits beneath.
    #[inline]
    pub(crate) fn sent_at(&self) -> Option<Moment> {
        (self.phase != Phase::Grounded).then_some(self.ticket.sent_at)
    }

    /// Stops counting an attempt that has not been sent. If it `is_held_up` by its endpoint's own
    /// circuit or queue, other calls stay away for a moment.
    pub(crate) fn ground(&mut self, is_held_up: bool) {
        self.settle(Phase::Grounded, None);
        if is_held_up {
            self.pause(Some(self.facts.route), HELD_UP);
        }
    }

    /// Counts the attempt again, now that its wait is over.
    pub(crate) fn take_off(&mut self) {
        self.ticket = self.member.health.lock().enter(self.facts.route, false, Moment::now());
        self.phase = Phase::Sent;
    }

    /// Counts the attempt as a failure, once, for having had no answer.
    pub(crate) fn fall_silent(&mut self) {
        if self.phase == Phase::Sent {
            self.settle(Phase::Silent, Some(self.failure(FailureKind::Silence, false)));
        }
    }

    /// Takes in the attempt's result. If its body `streams`, it stays in flight until that ends.
    #[inline]
    pub(crate) fn land(&mut self, outcome: Outcome<'_>, verdict: Verdict, streams: bool) {
        let ending = match verdict.health {
            // In an ordered list, a 404 is the first one's answer and no reason to prefer the next.
            Health::Success if is_declined(outcome) && !self.chooser.config.is_ordered() => {
                Some(Ending::Declined)
            }
            Health::Success => Some(Ending::Served(Moment::now().since(self.ticket.sent_at))),
            _ => self.ending_of_failure(outcome, verdict),
        };
        let is_streaming = streams && self.phase == Phase::Sent;
        self.settle(if is_streaming { Phase::Streaming } else { Phase::Grounded }, ending);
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
        let took = match kind {
            FailureKind::BrokenBody => Duration::ZERO,
            _ => Moment::now().since(self.ticket.sent_at),
        };
        Ending::Failed(Failure { kind, took, is_harmless })
    }

    fn pause(&self, route: Option<u64>, length: Duration) {
        let pause = Pause { caller: self.facts.caller, since: Moment::now(), length };
        self.member.health.lock().pause(route, pause);
    }

    #[inline]
    fn settle(&mut self, phase: Phase, ending: Option<Ending>) {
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
            self.chooser.observer.emit_at(self.member.target.origin_id(), kind);
        }
    }

    /// What it says about the endpoint that the caller left before any answer came.
    fn ending_of_desertion(&self) -> Option<Ending> {
        let (now, usual) = (Moment::now(), self.ticket.usual);
        let waited = now.since(self.ticket.sent_at).as_secs_f64();
        let fair = usual.map_or(FAIR_TIME[1], |usual| (4.0 * usual).max(FAIR_TIME[0]));
        // The next provider is no better at a long write that its caller happened to cancel.
        let may_blame = self.facts.is_idempotent || !self.chooser.config.is_ordered();
        let is_silent = waited >= fair && (may_blame || now >= self.deadline);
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
        let verdict = frame.trailers_ref().and_then(grpc::verdict);
        if verdict.is_some_and(|verdict| verdict.health == Health::Failure) {
            self.settle(Phase::Grounded, Some(self.failure(FailureKind::Ordinary, false)));
        }
        Ok(())
    }

    fn end(mut self: Box<Self>, end: End<'_>) {
        if let End::Failed(error) = end
            && self.chooser.observer.verdict(Outcome::Error(error)).health == Health::Failure
        {
            self.settle(Phase::Grounded, Some(self.failure(FailureKind::BrokenBody, false)));
        }
    }
}

impl Drop for Flight {
    #[inline]
    fn drop(&mut self) {
        match self.phase {
            Phase::Sent => self.settle(Phase::Grounded, self.ending_of_desertion()),
            Phase::Streaming => self.member.health.lock().leave(self.ticket),
            Phase::Silent | Phase::Grounded => {}
        }
    }
}
