//! A call whose first attempt is slow or has failed.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use seawall_core::{
    AnswerOf, Dispatch, Error, ErrorKind, EventKind, GiveUp, Health, Inner, Outcome, Replay,
    Resend, Verdict, attempts, deadline,
};
use tokio::time::Instant;

use crate::{
    future::{Retained, Timer},
    kept::{Kept, Rank},
    policy::Policy,
};

type Output<S, R> = Result<AnswerOf<S, R>, Error>;
type Attempt<S, R> = (u32, Pin<Box<Dispatch<S, R>>>);

pub(crate) struct Race<S: Inner<R>, R> {
    /// The attempts in flight after the first, with their numbers.
    hedges: Vec<Attempt<S, R>>,
    running: u32,
    /// The attempts started, with those of a retry further in.
    started: u32,
    /// Those of them that were refused here.
    refused: u32,
    failures: u32,
    was_slow: bool,
    /// An attempt that is paid for, and when its pause ends.
    planned: Option<(R, Instant)>,
    /// No further attempt will be planned.
    is_closed: bool,
    kept: Kept<AnswerOf<S, R>>,
    /// The last failure of all, in case the kept one cannot be read.
    last: Option<Output<S, R>>,
}

impl<S: Inner<R>, R: Replay> Race<S, R> {
    pub(crate) fn new() -> Box<Self> {
        Box::new(Self {
            hedges: Vec::new(),
            running: 1,
            started: 1,
            refused: 0,
            failures: 0,
            was_slow: false,
            planned: None,
            is_closed: false,
            kept: Kept::Nothing,
            last: None,
        })
    }

    /// Drives all attempts. `failed` is the first one's result, if that has just come.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        call: &mut Retained<S, R>,
        mut first: Pin<&mut Dispatch<S, R>>,
        failed: Option<(Output<S, R>, Verdict)>,
        cx: &mut Context<'_>,
    ) -> Poll<Output<S, R>> {
        if let Some((result, verdict)) = failed {
            self.end(1, Outcome::of(&result), call);
            self.fail(1, result, verdict, call);
        }
        let result = loop {
            let read = self.kept.poll_read(cx);
            if self.is_lost() {
                ready!(read);
                let failure = self.kept.take().or(self.last.take());
                break failure.unwrap_or_else(|| Err(ErrorKind::Timeout.into()));
            }
            let Poll::Ready((number, result)) = self.poll_attempts(first.as_mut(), cx) else {
                ready!(call.timer.poll(cx));
                self.launch(call);
                continue;
            };
            let verdict = call.policy.observer.verdict(Outcome::of(&result));
            self.end(number, Outcome::of(&result), call);
            if verdict.health == Health::Success && verdict.resend == Resend::Never {
                self.win(call);
                break result;
            }
            self.fail(number, result, verdict, call);
        };
        Poll::Ready(attempts::counted(result, self.made()))
    }

    fn made(&self) -> u32 {
        self.started - self.refused
    }

    fn is_lost(&self) -> bool {
        self.running == 0 && self.planned.is_none()
    }

    fn poll_attempts(
        &mut self,
        mut first: Pin<&mut Dispatch<S, R>>,
        cx: &mut Context<'_>,
    ) -> Poll<(u32, Output<S, R>)> {
        if let Poll::Ready(result) = first.as_mut().poll(cx) {
            first.set(Dispatch::idle());
            return Poll::Ready((1, result));
        }
        for (place, (number, hedge)) in self.hedges.iter_mut().enumerate() {
            if let Poll::Ready(result) = deadline::as_attempt(*number, || hedge.as_mut().poll(cx)) {
                return Poll::Ready((self.hedges.remove(place).0, result));
            }
        }
        Poll::Pending
    }

    /// Counts an attempt that has ended.
    fn end(&mut self, number: u32, outcome: Outcome<'_>, call: &Retained<S, R>) {
        self.running -= 1;
        self.started = self.started.saturating_add(outcome.attempts().saturating_sub(1));
        if outcome.attempts() == 0 {
            self.refused += 1;
            if number > 1 {
                call.policy.refund(call.terms);
            }
        }
    }

    fn win(&mut self, call: &mut Retained<S, R>) {
        self.cancel(call);
        // Slow calls earn nothing, or an upstream that is always slow would pay for its own hedges.
        if !self.was_slow {
            call.policy.deposit(call.terms);
        }
        if self.failures == 0 {
            call.policy.measure(call.terms);
        }
    }

    fn fail(
        &mut self,
        number: u32,
        result: Output<S, R>,
        verdict: Verdict,
        call: &mut Retained<S, R>,
    ) {
        let outcome = Outcome::of(&result);
        let rank = Rank::new(number, outcome, verdict);
        let is_refusal = outcome.attempts() == 0;
        self.failures += u32::from(!is_refusal || verdict.resend != Resend::Never);
        if verdict.resend != Resend::Never {
            if !self.is_closed
                && let Err(reason) = self.plan(outcome, verdict, call)
            {
                self.give_up(reason, call);
            }
        } else if !is_refusal {
            self.cancel(call);
        } else if self.planned.is_none() && !self.is_closed {
            // There is no room for a hedge now, but a failure may yet be followed by an attempt.
            call.timer = Timer::Off;
            let (attempts, reason) = (self.made(), GiveUp::Refused);
            call.policy.observer.emit(EventKind::GaveUp { attempts, reason });
        }
        if !self.is_lost() {
            return self.kept.offer(rank, result);
        }
        if !self.kept.outranks(rank) {
            self.kept = Kept::Nothing;
        }
        self.last = Some(result);
    }

    /// Plans the attempt that follows a failure, or puts off the one that is planned.
    fn plan(
        &mut self,
        cause: Outcome<'_>,
        verdict: Verdict,
        call: &mut Retained<S, R>,
    ) -> Result<(), GiveUp> {
        let (policy, asked) = (&call.policy, verdict.delay.unwrap_or_default());
        if !verdict.allows_resend(call.terms.idempotent) {
            return Err(GiveUp::NotIdempotent);
        }
        if self.planned.is_none() && self.started > policy.config.hedges {
            return Err(GiveUp::Exhausted);
        }
        if asked > policy.config.max_pause {
            return Err(GiveUp::RetryAfterTooLong);
        }
        let (now, delay) = (Instant::now(), policy.pause(self.failures, asked, fastrand::f64()));
        let at = match &self.planned {
            Some((_, at)) => deadline::after(now, asked).max(*at),
            None => deadline::after(now, delay),
        };
        Policy::fits(at)?;
        let request = match self.planned.take() {
            Some((request, _)) => request,
            None => {
                let request = buy(call)?;
                policy.observer.emit(EventKind::Retry { attempt: self.made(), delay, cause });
                request
            }
        };
        self.planned = Some((request, at));
        call.timer = Timer::after(now, at - now);
        Ok(())
    }

    /// Starts the attempt that is due: the planned one, or else a hedge.
    fn launch(&mut self, call: &mut Retained<S, R>) {
        let (now, number) = (Instant::now(), self.made().saturating_add(1));
        let request = Policy::fits(now).and_then(|()| match self.planned.take() {
            Some((request, _)) => Ok(request),
            None => self.hedge(number, call),
        });
        let mut request = match request {
            Ok(request) => request,
            Err(reason) => return self.give_up(reason, call),
        };
        if let Some(prepare) = &call.policy.config.prepare {
            let mut head = http::Request::new(()).into_parts().0;
            request.swap_head(&mut head);
            prepare(&mut head, number);
            request.swap_head(&mut head);
        }
        let attempt = deadline::as_attempt(number, || Dispatch::new(&mut call.inner, request));
        self.hedges.push((number, Box::pin(attempt)));
        self.running += 1;
        self.started = self.started.saturating_add(1);
        call.timer = match call.terms.idempotent && self.started <= call.policy.config.hedges {
            true => Timer::after(now, call.policy.delay(call.terms)),
            false => Timer::Off,
        };
    }

    fn hedge(&mut self, attempt: u32, call: &Retained<S, R>) -> Result<R, GiveUp> {
        self.was_slow = true;
        // Restoring a body that is still streaming would cut off the attempt that is sending it.
        if !R::is_complete(&call.saved) {
            return Err(GiveUp::BodyNotReplayable);
        }
        let request = buy(call)?;
        call.policy.observer.emit(EventKind::Hedge { attempt });
        Ok(request)
    }

    fn give_up(&mut self, reason: GiveUp, call: &mut Retained<S, R>) {
        self.cancel(call);
        // An upload may yet end, and then a failure can still be followed by an attempt.
        self.is_closed = reason != GiveUp::BodyNotReplayable;
        call.policy.observer.emit(EventKind::GaveUp { attempts: self.made(), reason });
    }

    /// Starts no further attempt.
    fn cancel(&mut self, call: &mut Retained<S, R>) {
        self.is_closed = true;
        call.timer = Timer::Off;
        if self.planned.take().is_some() {
            call.policy.refund(call.terms);
        }
    }
}

/// Pays for another attempt, and gives its request.
fn buy<S, R: Replay>(call: &Retained<S, R>) -> Result<R, GiveUp> {
    call.policy.withdraw(call.terms)?;
    R::restore(&call.saved)
        .ok_or(GiveUp::BodyNotReplayable)
        .inspect_err(|_| call.policy.refund(call.terms))
}
