//! The algorithm: when one key's calls may go, given the upstream's answers so far.
//!
//! Once an upstream is known to throttle, calls go in rounds. A round begins after the wait that the
//! upstream named, and lets through as many calls as the last one got accepted. It then tries a few
//! more, and twice as many each time that none is refused. The first refusal ends it.

use std::time::Duration;

use seawall_core::__private::Moment;

/// Refusals are strays until this many come in a row...
const RUN: u32 = 4;
/// ...or they are one in this many of the recent answers.
const ONE_IN: u32 = 5;
/// How many answers count as recent.
const RECENT: u32 = 256;
/// The fewest calls in a first round: enough to show whether the wait has helped.
const FIRST_ROUND: u32 = 8;
/// The bounds of the wait between rounds, where the upstream names none.
const GUESS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(4));
/// How long a refusal is taken to need until one has been timed, and the least that is allowed for.
const USUAL_REPLY: Duration = Duration::from_millis(30);
const QUICKEST_REPLY: Duration = Duration::from_millis(2);
/// With an allowance under this, a refusal in every round would be much of the load. So after each
/// refusal, this many rounds end without trying for more.
const SMALL_ALLOWANCE: u32 = 5;
const MODEST_ROUNDS: u32 = 2;
/// After this many rounds in a row that were refused early, waiting evidently does not help.
const FUTILE_ROUNDS: u32 = 2;
/// After this many rounds that more calls joined than left, the queue is evidently not draining.
const CROWDED_ROUNDS: u32 = 3;
/// How long calls go unpaced once pacing has proved useless.
const UNPACED_FOR: Duration = Duration::from_secs(30);
/// How long a key is remembered after its last refusal or pause.
const MEMORY: Duration = Duration::from_secs(60);

/// When and how a call was let through.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sent {
    /// This is zero if nothing was being throttled, since the clock is not read then.
    pub(super) at: Moment,
    /// The call's route, as one of 64 bits.
    pub(super) route: u8,
    /// Whether the call was among those that the upstream was expected to accept.
    pub(super) is_expected: bool,
}

/// What an answer says about the quota.
#[derive(Clone, Copy, Debug)]
pub(super) struct Signal {
    /// Whether this call was turned away.
    pub(super) is_refusal: bool,
    /// Whether the upstream says outright that the quota is used up.
    pub(super) is_stated: bool,
    /// The wait that it names.
    pub(super) wait: Option<Duration>,
    /// Whether it named a longer wait than is obeyed in one go.
    pub(super) is_capped: bool,
}

/// What came of a [`Signal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reaction {
    /// Nothing, as it may be a stray.
    Noted,
    /// Pacing has begun.
    Began,
    /// Pacing goes on.
    Paced,
    /// The upstream throttles, but pacing would only serve fewer calls.
    Unpaced,
}

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// Recent answers, and the refusals since the last call that was accepted.
    accepted: u32,
    refused: u32,
    run: u32,
    /// A bit for each route that has been refused.
    routes: u64,
    rounds: Option<Rounds>,
    unpaced_until: Moment,
    /// When the last refusal came, and until when a retry would only displace another call.
    refused_at: Moment,
    saturated_until: Moment,
    forget_at: Moment,
}

/// The state of a key while its calls are paced.
#[derive(Debug, Default)]
struct Rounds {
    /// The round in progress, or the one before the pause.
    round: Round,
    pause: Option<Pause>,
    /// How many calls the upstream is expected to accept after a pause.
    allowance: u32,
    /// The length of the last pause, and of the next if the upstream names none.
    wait: Duration,
    guess: Duration,
    /// How long a refusal takes to arrive.
    reply: Duration,
    futile: u32,
    crowded: u32,
    /// How many more rounds stop at the allowance.
    modest: u32,
    /// The time from one round to the next.
    period: Duration,
    /// Attempts less answers since pacing began, the most that was at the start of a round, and in
    /// how many rounds it was more than ever.
    backlog: i32,
    most_backlog: i32,
    rises: u32,
    /// The refusals since pacing began whose retries have not come.
    owed: u32,
    /// Calls that began to wait before this are refused.
    shed_before: Moment,
}

#[derive(Debug, Default)]
struct Round {
    began: Moment,
    sent: u32,
    refused: u32,
    was_refused_early: bool,
    last_sent_at: Moment,
    /// How many calls may go so far, and how many more will if none is refused.
    limit: u32,
    raise: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Pause {
    began: Moment,
    until: Moment,
    /// Whether the quota may not be back by then, so that one call should go ahead of the rest.
    is_unsure: bool,
    /// Whether the upstream named a longer wait than any caller has.
    is_capped: bool,
    /// New calls less answers, in the second half. Workers in a loop add nothing to this, since
    /// each makes a call only when it has had an answer.
    growth: i32,
}

impl Pace {
    /// Lets a call go and says whether it is expected to be accepted, or says when to ask again.
    pub(super) fn take(&mut self, now: Moment, may_shed: bool) -> Result<bool, Moment> {
        let Some(rounds) = &mut self.rounds else { return Ok(false) };
        if let Some(pause) = rounds.pause {
            if now < pause.until {
                return Err(pause.until);
            }
            rounds.begin(pause, self.accepted);
        }
        if rounds.is_useless(may_shed) {
            self.give_up(now);
            return Ok(false);
        }
        if now > rounds.end() {
            self.rounds = None;
            return Ok(false);
        }
        rounds.take(now)
    }

    /// Notes an attempt that wants a turn.
    pub(super) fn arrived(&mut self, now: Moment, is_retry: bool) {
        if !is_retry {
            self.grow(now, 1);
        } else if let Some(rounds) = self.rounds.as_mut().filter(|rounds| rounds.owed > 0) {
            (rounds.owed, rounds.backlog) = (rounds.owed - 1, rounds.backlog.saturating_add(1));
        }
    }

    /// Notes an answer that is not a refusal.
    pub(super) fn accepted(&mut self, now: Moment) {
        (self.accepted, self.run) = (self.accepted + 1, 0);
        self.fade();
        self.grow(now, -1);
    }

    /// Starts afresh if the key has been forgotten, as if `accepted` calls had just been.
    pub(super) fn recall(&mut self, now: Moment, accepted: u32) {
        if now > self.forget_at {
            *self = Self { accepted, ..Self::default() };
        }
    }

    /// Takes in what the answer to a call has said. An unknown time of sending is taken as `watched`.
    pub(super) fn hear(
        &mut self,
        signal: Signal,
        sent: Sent,
        [watched, now]: [Moment; 2],
        may_shed: bool,
    ) -> Reaction {
        if signal.is_refusal {
            (self.refused, self.run) = (self.refused + 1, self.run.saturating_add(1));
            self.fade();
            self.grow(now, -1);
        }
        let overlaps = sent.at < std::mem::replace(&mut self.refused_at, now);
        self.routes |= if signal.is_stated { u64::MAX } else { 1 << sent.route };
        self.forget_at = self.forget_at.max(now.after(MEMORY));
        let is_paced = self.is_paced(now);
        let is_stray = self.run < RUN && self.refused * ONE_IN < self.accepted + self.refused;
        if !signal.is_stated && now < self.unpaced_until {
            // Refusals that take longer than their wait cannot be paced by. While they overlap,
            // first attempts use all of the quota, and are likelier than retries to end in time.
            let took = now.since(sent.at.max(watched));
            if may_shed && overlaps && signal.wait.is_some_and(|wait| took > wait) {
                self.saturated_until = self.saturated_until.max(now.after(took));
                self.unpaced_until = now.after(UNPACED_FOR);
            }
            return Reaction::Unpaced;
        } else if !signal.is_stated && !is_paced && is_stray {
            return Reaction::Noted;
        }

        self.rounds.take_if(|_| !is_paced);
        let fresh = || Rounds { guess: GUESS.0, reply: USUAL_REPLY, ..Rounds::default() };
        let rounds = self.rounds.get_or_insert_with(fresh);
        let Some(until) = rounds.hear(signal, sent, [watched, now], may_shed) else {
            self.give_up(now);
            return Reaction::Unpaced;
        };
        self.forget_at = self.forget_at.max(until.after(MEMORY));
        if is_paced { Reaction::Paced } else { Reaction::Began }
    }

    pub(super) fn is_paced(&self, now: Moment) -> bool {
        self.rounds.as_ref().is_some_and(|rounds| now <= rounds.end())
    }

    /// Whether a retry would only take the place of another call.
    pub(super) fn is_saturated(&self, now: Moment) -> bool {
        now < self.saturated_until
    }

    /// Whether the round has had its allowance, so that the next call may well be refused.
    pub(super) fn is_probing(&self) -> bool {
        let rounds = self.rounds.as_ref().filter(|it| it.pause.is_none() && it.modest == 0);
        rounds.is_some_and(|rounds| rounds.round.sent >= rounds.allowance)
    }

    /// Whether a call that began to wait at `since` is to be refused.
    pub(super) fn sheds(&self, since: Moment) -> bool {
        self.rounds.as_ref().is_some_and(|rounds| since < rounds.shed_before)
    }

    /// Whether the upstream has refused a call on this route.
    pub(super) fn covers(&self, route: u8) -> bool {
        self.routes & 1 << route != 0
    }

    /// Whether the upstream will not take a call by `latest`.
    pub(super) fn is_hopeless(&self, now: Moment, latest: Moment) -> bool {
        let pause = self.rounds.as_ref().and_then(|rounds| rounds.pause);
        pause.is_some_and(|pause| pause.until > if pause.is_capped { now } else { latest })
    }

    /// When the pause ends, if there is one.
    pub(super) fn paused_until(&self) -> Moment {
        self.rounds.as_ref().and_then(|rounds| rounds.pause).map_or(Moment::ZERO, |it| it.until)
    }

    /// How long the upstream takes to refuse a call.
    pub(super) fn reply(&self) -> Duration {
        self.rounds.as_ref().map_or(Duration::ZERO, |rounds| rounds.reply)
    }

    pub(super) fn forget_at(&self) -> Moment {
        self.forget_at
    }

    fn give_up(&mut self, now: Moment) {
        (self.rounds, self.unpaced_until) = (None, now.after(UNPACED_FOR));
    }

    fn fade(&mut self) {
        if self.accepted + self.refused > RECENT {
            (self.accepted, self.refused) = (self.accepted / 2, self.refused / 2);
        }
    }

    fn grow(&mut self, now: Moment, calls: i32) {
        let Some(rounds) = &mut self.rounds else { return };
        rounds.backlog = rounds.backlog.saturating_add(calls);
        if let Some(pause) = &mut rounds.pause
            && now < pause.until
            && now.since(pause.began) >= pause.until.since(now)
        {
            pause.growth = pause.growth.saturating_add(calls);
        }
    }
}

impl Rounds {
    /// Learns from the last round, and begins the next. A first round goes by `recently_accepted`.
    fn begin(&mut self, pause: Pause, recently_accepted: u32) {
        let Round { sent, refused, was_refused_early, .. } = self.round;
        let accepted = sent.saturating_sub(refused);
        let was_barren = sent > 0 && accepted == 0;
        if self.allowance == 0 {
            self.allowance = recently_accepted.max(FIRST_ROUND);
        } else if was_barren {
            self.guess = self.guess.mul_f64(1.5).min(GUESS.1);
        } else if accepted > 0 {
            let is_confirmed = accepted == self.allowance && refused > 0 && !pause.is_unsure;
            if is_confirmed && accepted < SMALL_ALLOWANCE {
                self.modest = MODEST_ROUNDS;
                self.period = pause.until.since(self.round.began).max(self.wait);
            }
            // With this margin, a real quota does not refuse two rounds in a row early.
            self.allowance = accepted - if was_refused_early { accepted / 8 } else { 0 };
            self.futile = if was_refused_early { self.futile + 1 } else { 0 };
            self.guess = self.guess.mul_f64(0.95).max(GUESS.0);
        }
        let half = pause.until.since(pause.began).as_secs_f64() / 2.0;
        let arrivals = f64::from(pause.growth) * self.wait.as_secs_f64();
        self.crowded = match pause.growth > 1 && arrivals > f64::from(self.allowance) * half {
            true => (self.crowded + 1).min(CROWDED_ROUNDS + 1),
            false => self.crowded.saturating_sub(1),
        };
        self.rises = self.rises.saturating_add((self.backlog > self.most_backlog).into());
        self.most_backlog = self.most_backlog.max(self.backlog);
        let limit = if was_barren || pause.is_unsure { 1 } else { self.allowance };
        let raise = self.allowance.div_ceil(16);
        self.round = Round { began: pause.until, limit, raise, ..Round::default() };
        self.pause = None;
    }

    /// Whether pacing costs calls. Either the upstream refuses some however few it gets, or rounds
    /// are so slow or so small that they leave quota unused which a growing queue needs.
    fn is_useless(&self, may_shed: bool) -> bool {
        let is_coarse = self.reply > self.wait / 20
            || (self.allowance < SMALL_ALLOWANCE && self.rises >= CROWDED_ROUNDS);
        let is_behind = i64::from(self.backlog) > i64::from(FIRST_ROUND / 2 + self.allowance / 16);
        self.futile >= FUTILE_ROUNDS || (may_shed && is_coarse && is_behind)
    }

    /// How long a round waits for a refusal before it lets more calls go.
    fn step(&self) -> Duration {
        self.reply.max(QUICKEST_REPLY).mul_f64(1.5)
    }

    /// When pacing ends, unless another call is refused.
    fn end(&self) -> Moment {
        let began = self.pause.map_or(self.round.began, |pause| pause.until);
        let wait = self.wait.max(self.period);
        began.after(wait).after(wait).after(8 * self.step() + Duration::from_secs(1))
    }

    fn take(&mut self, now: Moment) -> Result<bool, Moment> {
        let (due, round) = (self.round.last_sent_at.after(self.step()), &mut self.round);
        if round.sent >= round.limit {
            if now < due {
                return Err(due);
            } else if round.limit < self.allowance {
                round.limit = self.allowance;
            } else if self.modest > 0 {
                self.modest -= 1;
                let until = round.began.after(self.period).max(now);
                self.pause = Some(Pause { began: now, until, ..Pause::default() });
                return Err(until);
            } else {
                round.limit = round.limit.saturating_add(round.raise);
                round.raise = round.raise.saturating_mul(2);
            }
        }
        (round.sent, round.last_sent_at) = (round.sent.saturating_add(1), now);
        Ok(round.sent <= self.allowance)
    }

    /// Ends the round, and says when the next begins. Gives nothing if the news has come too late
    /// to act on.
    fn hear(
        &mut self,
        signal: Signal,
        sent: Sent,
        [watched, now]: [Moment; 2],
        may_shed: bool,
    ) -> Option<Moment> {
        let is_timed = sent.at != Moment::ZERO;
        let sent_at = if is_timed { sent.at } else { watched };
        let is_of_this_round = sent_at >= self.round.began;
        self.owed = self.owed.saturating_add(signal.is_refusal.into());
        if signal.is_refusal && is_of_this_round {
            self.modest = 0;
            if is_timed {
                let slowest = if self.round.refused == 0 { Duration::ZERO } else { self.reply };
                self.reply = slowest.max(now.since(sent_at)).min(MEMORY);
            }
            self.round.refused = self.round.refused.saturating_add(1);
            self.round.was_refused_early |= sent.is_expected;
        }
        let wait = signal.wait.unwrap_or(self.guess);
        // An upstream counts a wait from when the request arrived, and the next takes as long to
        // get there. Counting from the answer would waste a round trip's worth of quota each time.
        let until = match signal.wait.is_some() && !signal.is_stated {
            true => sent_at.after(wait / 200).min(now).after(wait),
            false => now.after(wait),
        };
        let is_outdated = !is_of_this_round && (until <= now || signal.wait.is_none());
        if is_outdated || (until <= now && self.pause.is_some_and(|pause| pause.until > now)) {
            return Some(now);
        } else if until <= now {
            return None;
        }
        if self.pause.is_none() && may_shed && self.crowded >= CROWDED_ROUNDS {
            self.shed_before = now;
        }
        let is_unsure = signal.wait.is_none() || signal.is_capped;
        let pause = self.pause.get_or_insert(Pause { began: now, until, ..Pause::default() });
        if until >= pause.until {
            (pause.until, pause.is_unsure, self.wait) = (until, is_unsure, wait);
            pause.is_capped = signal.is_capped;
        }
        Some(pause.until)
    }
}

#[cfg(test)]
mod tests;
