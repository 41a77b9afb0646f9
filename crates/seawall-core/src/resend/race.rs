//! The attempts of one call, from the moment that its first has failed or become slow.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{StatusCode, request::Parts};

use super::{
    Ending, NextAttempt, Style,
    attempts::Terms,
    kept::{Kept, Rank},
    resume::Resumer,
};
use crate::{
    classify::{Health, Resend, Verdict},
    context::{self, Prospect},
    error::{BoxError, Error},
    observe::{EventKind, GiveUp},
    replay::Replay,
    response::{Answer, Collision, Effect, Outcome, Report, is_in_doubt},
    util::{BoxFuture, Moment, OriginId, PooledTimer},
};

/// Makes the attempt with a number. The service's type is hidden, so that this file is compiled once
/// for each type of request and not for each service.
pub(super) type Sender<R, A> = Box<dyn FnMut(u32, R) -> Running<A> + Send>;

pub(super) type Running<A> = Pin<Box<dyn InFlight<A>>>;

/// An attempt that has started.
pub(super) trait InFlight<A>: Send {
    /// Gives `None` when the attempt has become overdue. It then runs on.
    fn poll_end(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<A, Error>>>;
}

pub(super) struct Race<R: Replay, A> {
    call: Terms<R>,
    sender: Sender<R, A>,
    /// The attempts in flight, with their numbers.
    running: Vec<(u32, Running<A>)>,
    next: Next<R>,
    timer: PooledTimer,
    /// This is made when the call first has to wait for its next attempt.
    shutdown: Option<BoxFuture<()>>,
    hedge_after: Option<Duration>,
    /// The attempts that count against the limit, and those that were not refused here. Both
    /// include the attempts of a retry further in.
    started: u32,
    made: u32,
    failures: u32,
    was_slow: bool,
    /// Whether an attempt that has ended may have had its effect all the same.
    is_in_doubt: bool,
    last_status: Option<StatusCode>,
    /// The head as the hook left it, if its changes carry over.
    head: Option<Box<Parts>>,
    kept: Kept<A>,
    /// The final failure, unread. The caller gets it if no better one is kept.
    last: Option<Result<A, Error>>,
}

/// The attempt that comes next.
enum Next<R> {
    /// None is planned, but a failure may yet be followed by one.
    Unplanned,
    /// There will be none.
    Never,
    /// A hedge starts at this time, unless a running attempt ends first.
    Hedge(Moment),
    /// An attempt that is paid for waits until this time.
    Waiting(R, Moment),
    /// The hook is changing the head of an attempt that is paid for.
    Preparing(R, BoxFuture<Result<Parts, BoxError>>),
}

enum Step<A> {
    Ended(u32, Result<A, Error>),
    Overdue,
    Due,
    Shutdown,
    Prepared(Result<Parts, BoxError>),
}

impl<R: Replay + Send + 'static, A: Answer> Race<R, A> {
    pub(super) fn new(call: Terms<R>, sender: Sender<R, A>, hedge_after: Option<Duration>) -> Self {
        Self {
            call,
            sender,
            running: Vec::new(),
            next: Next::Unplanned,
            timer: PooledTimer::default(),
            shutdown: None,
            hedge_after,
            started: 1,
            made: 1,
            failures: 0,
            was_slow: false,
            is_in_doubt: false,
            last_status: None,
            head: None,
            kept: Kept::Nothing,
            last: None,
        }
    }

    /// Makes attempts until one succeeds or none may follow.
    pub(super) async fn run(mut self) -> Ending<A> {
        while self.is_alive() {
            tokio::task::coop::consume_budget().await;
            match poll_fn(|cx| self.poll_step(cx)).await {
                Step::Ended(_, result) if let Some(collision) = self.collision(&result) => {
                    self.collided(collision, Outcome::of(&result));
                }
                Step::Ended(number, result) => {
                    let result = self.call.hold(number, result).await;
                    let verdict = self.call.policy.verdict(Outcome::of(&result));
                    if verdict.health == Health::Success && verdict.resend == Resend::Never {
                        return self.won(result);
                    }
                    self.failed(number, result, verdict);
                }
                Step::Shutdown => self.give_up(GiveUp::ShuttingDown),
                Step::Overdue => self.overdue(),
                Step::Due if matches!(self.next, Next::Hedge(_)) => self.hedge(false),
                Step::Due => self.prepare(),
                Step::Prepared(Ok(head)) => self.send(Some(head)),
                Step::Prepared(Err(error)) => {
                    self.stop();
                    self.kept = Kept::Nothing;
                    self.last = Some(Err(Error::new(error).with_verdict(Verdict::IGNORE)));
                }
            }
        }
        poll_fn(|cx| self.kept.poll_drained(cx)).await;
        let failure = self.kept.take().or(self.last.take()).filter(|it| !self.hides_doubt(it));
        let result = failure.unwrap_or_else(|| Err(lost()));
        // That the last attempt was never sent says nothing about those before it.
        let result = result.map_err(|it| if self.is_in_doubt { it.secondhand(true) } else { it });
        Ending { result: counted(result, self.made), is_clean: false }
    }

    /// Whether `failure` is a response that says that a write had no effect, though it may have had.
    fn hides_doubt(&self, failure: &Result<A, Error>) -> bool {
        let outcome = Outcome::of(failure);
        self.is_in_doubt
            && self.call.effect != Effect::Read
            && !is_in_doubt(outcome, self.call.policy.verdict(outcome))
            && failure.is_ok()
    }

    fn is_alive(&self) -> bool {
        !self.running.is_empty() || self.is_paid()
    }

    fn is_paid(&self) -> bool {
        matches!(self.next, Next::Waiting(..) | Next::Preparing(..))
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Step<A>> {
        let _ = self.kept.poll_drained(cx);
        for (place, (_, attempt)) in self.running.iter_mut().enumerate() {
            if let Poll::Ready(result) = attempt.as_mut().poll_end(cx) {
                let Some(result) = result else { return Poll::Ready(Step::Overdue) };
                return Poll::Ready(Step::Ended(self.running.remove(place).0, result));
            }
        }
        // A first attempt that one endpoint turned away is still the first.
        let is_retry = self.is_paid() && self.made > 0;
        if is_retry && self.call.policy.observer.is_shutting_down() {
            return Poll::Ready(Step::Shutdown);
        }
        let polled = self.poll_next(cx);
        if is_retry && polled.is_pending() {
            let begun = || -> BoxFuture<()> {
                Box::pin(self.call.policy.observer.shutdown.clone().begun())
            };
            return self
                .shutdown
                .get_or_insert_with(begun)
                .as_mut()
                .poll(cx)
                .map(|()| Step::Shutdown);
        }
        polled
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Step<A>> {
        match &mut self.next {
            Next::Unplanned | Next::Never => Poll::Pending,
            Next::Preparing(_, head) => head.as_mut().poll(cx).map(Step::Prepared),
            Next::Waiting(_, Moment::ZERO) => Poll::Ready(Step::Due),
            Next::Hedge(at) | Next::Waiting(_, at) => {
                ready!(self.timer.poll_until(*at, cx));
                Poll::Ready(Step::Due)
            }
        }
    }

    fn won(mut self, result: Result<A, Error>) -> Ending<A> {
        self.count(Outcome::of(&result));
        self.stop();
        // Slow calls earn nothing, or an upstream that is always slow would pay for its own hedges.
        if !self.was_slow {
            self.call.deposit();
        }
        let mut result = counted(result, self.made);
        if let Some(content) = self.call.resumable(&mut result) {
            Resumer::new(self.call, self.sender, self.head).attach(content, &mut result);
        }
        Ending { result, is_clean: self.failures == 0 }
    }

    /// Whether `result` may be a write's refusal by its own other attempt.
    fn collision(&self, result: &Result<A, Error>) -> Option<Collision> {
        let (outcome, is_racing) = (Outcome::of(result), !self.running.is_empty());
        let known = self.call.effect.collision(outcome).filter(|_| self.is_in_doubt || is_racing);
        // Servers also say "that exists already" with 400, 422 and others. While the other attempt
        // runs, its own answer will tell.
        let is_suspect = is_racing
            && self.call.effect != Effect::Read
            && outcome.status().is_some_and(|status| status.is_client_error())
            && self.call.policy.verdict(outcome).resend == Resend::Never;
        known.or(is_suspect.then_some(Collision::Done))
    }

    /// Sets such a refusal aside, so that the caller gets what became of the other attempt.
    fn collided(&mut self, collision: Collision, outcome: Outcome<'_>) {
        self.failures = self.failures.saturating_add(self.count(outcome));
        self.last_status = outcome.status();
        if collision == Collision::Done {
            self.stop();
        } else if !self.running.is_empty() {
            // Another hedge would only meet the running attempt too.
            if matches!(self.next, Next::Hedge(_)) {
                self.next = Next::Unplanned;
            }
        } else if !matches!(self.next, Next::Never) {
            // The other attempt needs time to end, which no other endpoint can shorten.
            let verdict = Verdict::THROTTLED.after(outcome.retry_after());
            if let Err(reason) = self.plan(None, outcome, verdict) {
                self.give_up(reason);
            }
        }
    }

    /// Plans what follows the failure of attempt `number`, and keeps that failure for the caller.
    pub(super) fn failed(&mut self, number: u32, mut result: Result<A, Error>, verdict: Verdict) {
        let outcome = Outcome::of(&result);
        let (is_refusal, counts_as) = (outcome.attempts() == 0, self.count(outcome));
        let is_detour = self.call.is_turned_away(outcome)
            && matches!(self.next, Next::Unplanned | Next::Hedge(_));
        let verdict = self.call.elsewhere(outcome, verdict);
        if is_refusal && number > 1 && !is_detour {
            self.call.refund();
        }
        if !is_refusal || verdict.resend != Resend::Never {
            self.failures = self.failures.saturating_add(counts_as);
            self.last_status = outcome.status();
        }
        self.is_in_doubt |= is_in_doubt(outcome, verdict);
        let (mut wait, mut gave_up) = (Duration::MAX, None);
        match (&self.next, verdict.resend) {
            (Next::Never, _) => {}
            _ if is_detour => self.detour(),
            _ if self.call.is_sent_once => self.stop(),
            (_, Resend::Never) if !is_refusal => self.stop(),
            (_, Resend::Never) if self.is_paid() => {}
            (_, Resend::Never) => gave_up = Some(GiveUp::Refused),
            _ => match self.plan(self.call.prospect(), outcome, verdict) {
                Ok(delay) if self.running.is_empty() => wait = delay,
                Ok(_) => {}
                Err(reason) => gave_up = Some(reason),
            },
        }
        let rank = Rank::new(self.call.policy.style, self.call.effect, number, outcome, verdict);
        if let Some(reason) = gave_up {
            self.give_up_after(reason, Some(&mut result));
        }
        if self.is_alive() {
            return self.kept.offer(rank, result, wait);
        }
        if !self.kept.outranks(rank) {
            self.kept = Kept::Nothing;
        }
        self.last = Some(result);
    }

    /// Corrects the counts for an attempt that has ended, and says how many it counts as.
    fn count(&mut self, outcome: Outcome<'_>) -> u32 {
        let attempts = outcome.attempts();
        let counts_as = if self.call.policy.multiply_nested { 1 } else { attempts.max(1) };
        self.made = (self.made - 1).saturating_add(attempts);
        self.started = self.started.saturating_add(counts_as - 1);
        counts_as
    }

    /// Makes an attempt that one endpoint turned away once more, on the same payment.
    fn detour(&mut self) {
        self.started -= 1;
        match self.call.restore() {
            Ok(request) => self.next = Next::Waiting(request, Moment::ZERO),
            Err(reason) => self.give_up(reason),
        }
    }

    /// Plans the attempt that follows a failure, and gives the wait before it.
    fn plan(
        &mut self,
        prospect: Option<Prospect>,
        cause: Outcome<'_>,
        verdict: Verdict,
    ) -> Result<Duration, GiveUp> {
        let policy = &self.call.policy;
        if !verdict.allows_resend(self.call.is_idempotent) {
            return Err(GiveUp::NotIdempotent);
        }
        let is_limited = !self.is_paid() && prospect != Some(Prospect::Sound);
        if is_limited && self.started > policy.max_resends {
            return Err(GiveUp::Exhausted);
        }
        if policy.observer.is_shutting_down() {
            return Err(GiveUp::ShuttingDown);
        }
        let (delay, is_free) = self.call.wait(prospect, cause, verdict, self.failures)?;
        // An attempt with no wait needs neither the clock nor a timer.
        let now = if delay.is_zero() { Moment::ZERO } else { Moment::now() };
        match &mut self.next {
            // An attempt is planned already, and only the upstream's own word puts it off.
            Next::Waiting(_, at) => {
                *at = now.after(verdict.delay.unwrap_or_default().min(delay)).max(*at);
            }
            Next::Preparing(..) => {}
            // The request is restored now, or an upload that is still in progress could outgrow
            // its buffer during the wait.
            _ => {
                let request = self.call.buy(is_free)?;
                let origin = OriginId::of(&request).unless_blamed(cause);
                self.next = Next::Waiting(request, now.after(delay));
                policy
                    .observer
                    .emit_at(origin, EventKind::Retry { attempt: self.made, delay, cause });
            }
        }
        Ok(delay)
    }

    fn may_hedge(&self) -> bool {
        self.call.is_idempotent && self.started <= self.call.policy.max_resends
    }

    /// An overdue attempt may still be answered, so it stays in the race.
    pub(super) fn overdue(&mut self) {
        let is_detour = self.call.take_detour() && self.call.is_idempotent;
        if (is_detour || self.may_hedge()) && matches!(self.next, Next::Unplanned | Next::Hedge(_))
        {
            self.hedge(is_detour);
        }
    }

    /// Starts another attempt beside those that are slow.
    pub(super) fn hedge(&mut self, is_detour: bool) {
        self.was_slow = true;
        let request = match () {
            () if context::has_passed() => Err(GiveUp::Deadline),
            () if self.call.policy.observer.is_shutting_down() => Err(GiveUp::ShuttingDown),
            // Restoring a body that is still streaming would cut off the attempt that sends it.
            () if !R::is_complete(&self.call.saved) => Err(GiveUp::BodyNotReplayable),
            () if is_detour => self.call.buy(true),
            () => self.call.buy_hedge(),
        };
        match request {
            Ok(request) => {
                let hedge = EventKind::Hedge { attempt: self.next_number() };
                self.call.policy.observer.emit_at(OriginId::of(&request), hedge);
                self.next = Next::Waiting(request, Moment::ZERO);
                self.prepare();
            }
            Err(reason) => self.give_up(reason),
        }
    }

    /// Hands the head of the waiting attempt to the hook, or sends the attempt if there is none.
    fn prepare(&mut self) {
        // A first attempt that was turned away is still the first.
        let hook = self.call.policy.prepare.as_ref().filter(|_| self.made > 0);
        let Some(hook) = hook else { return self.send(None) };
        let Next::Waiting(mut request, _) = std::mem::replace(&mut self.next, Next::Unplanned)
        else {
            return;
        };
        let mut head = http::Request::new(()).into_parts().0;
        request.swap_head(&mut head);
        let (number, body) = (self.next_number(), R::body(&self.call.saved));
        let next = NextAttempt { number, last_status: self.last_status, body };
        let head = self.head.take().map_or(head, |head| *head);
        self.next = Next::Preparing(request, hook(head, next));
    }

    fn send(&mut self, head: Option<Parts>) {
        if context::has_passed() {
            return self.give_up(GiveUp::Deadline);
        }
        let (Next::Waiting(mut request, _) | Next::Preparing(mut request, _)) =
            std::mem::replace(&mut self.next, Next::Unplanned)
        else {
            return;
        };
        if let Some(mut head) = head {
            self.head = (self.call.policy.style == Style::Retry).then(|| Box::new(head.clone()));
            request.swap_head(&mut head);
        }
        // The time for draining can end a tick after the wait, and this attempt may need the permit.
        if self.running.is_empty() {
            self.kept.stop_draining();
        }
        let number = self.next_number();
        self.running.push((number, (self.sender)(number, request)));
        (self.started, self.made) = (self.started.saturating_add(1), number);
        if let Some(delay) = self.hedge_after.filter(|_| self.may_hedge()) {
            self.next = Next::Hedge(Moment::now().after(delay));
        }
    }

    pub(super) fn watch(&mut self, number: u32, attempt: Running<A>) {
        self.running.push((number, attempt));
    }

    fn next_number(&self) -> u32 {
        self.made.saturating_add(1)
    }

    fn give_up(&mut self, reason: GiveUp) {
        self.give_up_after(reason, None);
    }

    /// The cause is `failure` if one has just come, and otherwise the one that the caller will get.
    fn give_up_after(&mut self, reason: GiveUp, failure: Option<&mut Result<A, Error>>) {
        self.stop();
        // An upload may yet end, a bulkhead have room and another endpoint be sound, so a later
        // failure gets another look.
        if matches!(reason, GiveUp::BodyNotReplayable | GiveUp::Refused)
            || self.call.itinerary.is_some()
        {
            self.next = Next::Unplanned;
        }
        let failure = failure.or(self.kept.failure().filter(|_| self.running.is_empty()));
        self.call.policy.observer.give_up(R::origin(&self.call.saved), self.made, reason, failure);
    }

    /// Starts no further attempt.
    fn stop(&mut self) {
        if self.is_paid() {
            self.call.refund();
        }
        self.next = Next::Never;
    }
}

/// Stands in for a failed response that was too large or too slow to keep.
fn lost() -> Error {
    let error = Error::new("an attempt failed, and no later one could tell what became of it");
    error.with_verdict(Verdict::TRANSIENT)
}

/// Records on a response or an error how many attempts it took.
fn counted<A: Answer>(result: Result<A, Error>, attempts: u32) -> Result<A, Error> {
    let mut answer = result.map_err(|error| error.with_attempts(attempts))?;
    if let Some(extensions) = answer.http_mut().map(http::Response::extensions_mut) {
        extensions.insert(Report::new(attempts, Report::of(extensions).source));
    }
    Ok(answer)
}
