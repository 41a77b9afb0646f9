//! What the results of calls say about an endpoint, or about one route of it.

use std::time::Duration;

use seawall_core::{__private::Moment, KeyHash};

/// This many failures in a row mean that it is down. One that says more than a status does, such as
/// a refused connection or a silence, counts as all of them.
const DOWN: u8 = 2;
/// Failures beyond these change nothing, so that endpoints which are all down take turns again.
const MOST_FAILURES: u8 = 16;
/// This many successes in a row make it sound, so a free attempt that fails takes as many to earn.
const SOUND: u8 = 5;

/// Probes start this far apart, and the gap doubles with each failure up to `QUICK_PROBES`.
const FIRST_PROBE: Duration = Duration::from_millis(250);
const QUICK_PROBES: Duration = Duration::from_secs(1);
/// Probes are this many times as far apart if a call is lost when one fails.
const COSTLY: u32 = 5;
/// Probes that are slow to fail take at most this share of the time.
const SLOW_PROBES: u32 = 4;
/// An endpoint that loses every comparison is measured again after this many times its latency.
const REMEASURE: u32 = 20;
/// Nothing is left untried for longer than this, so that a recovery is seen within seconds.
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// The weight of the latest result in the averages, as in TCP's estimate of a round trip.
const WEIGHT: f64 = 0.125;
/// The share of failures fades, so that an endpoint which is avoided for them does not have to
/// disprove them with calls that it no longer gets. It halves in this many seconds...
const HALF_LIFE: f64 = 1.0;
/// ...but for a quiet client only when this many calls have passed it over, or after this many seconds.
const HALF_LIFE_IN_LOOKS: f64 = 6.0;
const LONGEST_HALF_LIFE: f64 = 60.0;
/// A share that changes no choice. Taking it for none spares a healthy endpoint the arithmetic.
const NEGLIGIBLE: f64 = 0.005;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// It succeeded after this long.
    Served(Duration),
    /// The endpoint works but did not serve it, as with a 404. That matters only if others would have.
    Declined,
    Failed(Failure),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) took: Duration,
    /// Whether even a write could be sent again after it.
    pub(crate) is_harmless: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum FailureKind {
    /// A status or an error that may be about this call alone.
    #[default]
    Ordinary,
    /// No connection could be made, which says nothing about the route.
    Unreachable,
    /// No answer came.
    Silence,
    /// The body broke, which outweighs the good head before it.
    BrokenBody,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    latency: Latency,
    /// The share of recent calls that failed, as it was at `faults_at`.
    faults: f64,
    faults_at: Moment,
    /// How many calls have passed it over since then.
    looks: u32,
    /// Results in a row.
    successes: u8,
    failures: u8,
    last_failure: Failure,
    /// The number of the newest call that has a result.
    newest: u64,
    /// When a call was last sent or last failed.
    touched_at: Moment,
    pause: Option<Pause>,
}

/// A time in which the calls of one caller should go elsewhere.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pause {
    pub(crate) caller: KeyHash,
    pub(crate) since: Moment,
    pub(crate) length: Duration,
}

/// The mean latency and its mean deviation, in seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Latency {
    mean: f64,
    deviation: f64,
    samples: u8,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            latency: Latency::default(),
            faults: 0.0,
            faults_at: Moment::ZERO,
            looks: 0,
            successes: SOUND,
            failures: 0,
            last_failure: Failure::default(),
            newest: 0,
            touched_at: Moment::ZERO,
            pause: None,
        }
    }
}

impl Record {
    /// The record of a route that is new to the endpoint which this one is of.
    pub(crate) fn for_new_route(&self) -> Self {
        Self { successes: self.successes, ..Self::default() }
    }

    #[inline]
    pub(crate) fn looked_at(&mut self) {
        self.looks = self.looks.saturating_add(1);
    }

    #[inline]
    pub(crate) fn sent(&mut self, now: Moment) {
        // This call's result will say more than its look did.
        (self.touched_at, self.looks) = (now, self.looks.saturating_sub(1));
    }

    /// Takes in how call `number` ended. `is_probe` says that what was known before it is old.
    #[inline]
    pub(crate) fn ended(&mut self, number: u64, ending: Ending, is_probe: bool, now: Moment) {
        let fault = match ending {
            Ending::Served(_) => 0.0,
            Ending::Declined => 0.5,
            Ending::Failed(_) => 1.0,
        };
        self.faults = self.faults(now) * (1.0 - WEIGHT) + fault * WEIGHT;
        (self.faults_at, self.looks) = (now, 0);
        // Slow answers to older calls keep coming after a fault begins, and timeouts after it ends.
        let is_news = number >= self.newest;
        self.newest = self.newest.max(number);
        if let Ending::Served(took) = ending {
            self.latency.add(took.as_secs_f64(), is_probe);
        }
        match ending {
            Ending::Failed(failure) => {
                self.successes = 0;
                if is_news || failure.kind == FailureKind::BrokenBody {
                    self.failed(failure, now);
                }
            }
            // Any answer shows that a silence was only slowness.
            _ if is_news || self.is_silent() => {
                (self.successes, self.failures) = (self.successes.saturating_add(1), 0);
            }
            _ => {}
        }
    }

    fn failed(&mut self, failure: Failure, now: Moment) {
        let least = if failure.kind == FailureKind::Ordinary { 1 } else { DOWN };
        self.failures = (self.failures + 1).clamp(least, MOST_FAILURES);
        (self.last_failure, self.touched_at) = (failure, now);
    }

    pub(crate) fn pause(&mut self, pause: Pause) {
        self.pause = Some(pause);
    }

    /// How much longer `caller` should stay away. After `most`, one call may ask again, so that one
    /// bad header cannot take an endpoint away for good.
    #[inline]
    pub(crate) fn paused_for(&self, caller: KeyHash, most: Duration, now: Moment) -> Duration {
        let pause = self.pause.filter(|it| it.caller == caller && now.since(it.since) < most);
        pause.map_or(Duration::ZERO, |it| it.length.saturating_sub(now.since(it.since)))
    }

    #[inline]
    pub(crate) fn faults(&self, now: Moment) -> f64 {
        if self.faults == 0.0 {
            return 0.0;
        }
        let seconds = now.since(self.faults_at).as_secs_f64();
        let halvings = (f64::from(self.looks) / HALF_LIFE_IN_LOOKS)
            .clamp(seconds / LONGEST_HALF_LIFE, seconds / HALF_LIFE);
        let faded = self.faults * (-halvings).exp2();
        if faded < NEGLIGIBLE { 0.0 } else { faded }
    }

    #[inline]
    pub(crate) fn failures(&self) -> u8 {
        self.failures
    }

    #[inline]
    pub(crate) fn is_down(&self) -> bool {
        self.failures >= DOWN
    }

    #[inline]
    pub(crate) fn is_silent(&self) -> bool {
        self.is_down() && self.last_failure.kind == FailureKind::Silence
    }

    #[inline]
    pub(crate) fn breaks_bodies(&self) -> bool {
        self.is_down() && self.last_failure.kind == FailureKind::BrokenBody
    }

    #[inline]
    pub(crate) fn is_sound(&self) -> bool {
        self.successes >= SOUND
    }

    /// Whether a call would be lost if it failed as the last one did.
    pub(crate) fn is_costly(&self, can_move_on: bool) -> bool {
        !can_move_on && !self.last_failure.is_harmless
    }

    #[inline]
    pub(crate) fn idle_for(&self, now: Moment) -> Duration {
        now.since(self.touched_at)
    }

    /// Whether it is time to see if it is still down.
    pub(crate) fn wants_probe(&self, can_move_on: bool, now: Moment) -> bool {
        let doubled = (FIRST_PROBE * (1 << self.failures.saturating_sub(DOWN))).min(QUICK_PROBES);
        let gap = doubled * if self.is_costly(can_move_on) { COSTLY } else { 1 };
        self.idle_for(now) >= gap.max(self.last_failure.took * SLOW_PROBES).min(LONGEST_GAP)
    }

    /// Whether its latency is too old to go by. Failures are not checked so, since they fade.
    #[inline]
    pub(crate) fn is_stale(&self, now: Moment) -> bool {
        let gap = (self.latency.mean * f64::from(REMEASURE))
            .clamp(FIRST_PROBE.as_secs_f64(), LONGEST_GAP.as_secs_f64());
        self.idle_for(now).as_secs_f64() >= gap && self.faults(now) == 0.0
    }

    /// The usual latency in seconds. The first call alone does not show it, as that had to connect.
    #[inline]
    pub(crate) fn usual(&self) -> Option<f64> {
        (self.latency.samples > 1).then_some(self.latency.mean)
    }

    /// A latency in seconds that hardly any call exceeds.
    #[inline]
    pub(crate) fn longest(&self) -> Option<f64> {
        self.usual().map(|mean| 4.0 * (mean + self.latency.deviation))
    }
}

impl Latency {
    #[inline]
    fn add(&mut self, seconds: f64, is_probe: bool) {
        // A probe that is quick shows that what made the endpoint slow is over.
        if self.samples < 2 || (is_probe && seconds < self.mean / 2.0) {
            *self = Self { mean: seconds, deviation: 0.0, samples: (self.samples + 1).min(2) };
            return;
        }
        let (error, weight) = (seconds - self.mean, if is_probe { 0.5 } else { WEIGHT });
        self.mean += error * weight;
        self.deviation += (error.abs() - self.deviation) * WEIGHT;
    }
}

#[cfg(test)]
mod tests;
