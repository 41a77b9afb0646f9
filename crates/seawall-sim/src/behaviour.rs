use std::time::Duration;

use fastrand::Rng;
use http::StatusCode;

use crate::{body::Paced, upstream::RateLimit};

/// How the upstream treats the attempts that reach it. By default it answers 200 in 20 ms.
///
/// A latency is a mean unless it is made [`exact`](Self::exact): each attempt draws its own, evenly
/// from half to one and a half times that.
#[derive(Clone, Debug)]
#[must_use]
pub struct Behaviour {
    pub(crate) latency: Duration,
    /// The first rule that picks an attempt decides what becomes of it.
    rules: Vec<(Pick, Effect)>,
    is_exact: bool,
    slowdown: Option<fn(usize) -> f64>,
    shedding: Option<(usize, StatusCode)>,
    stream: Option<Paced>,
    pub(crate) rate_limit: Option<RateLimit>,
    pub(crate) needs_worker: bool,
    pub(crate) routes: Vec<(&'static str, Behaviour)>,
}

/// Which attempts something happens to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pick {
    /// Every attempt.
    All,
    /// This share of attempts, from 0 to 1, at random. A second attempt may fare better.
    Share(f64),
    /// Every attempt at every nth URL. A second attempt fares no better.
    EveryNthUrl(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Reply(Reply),
    Take(Duration),
}

/// What becomes of one attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reply {
    Status(StatusCode),
    Throttled { retry_after: u64 },
    Reset,
    Silence,
}

/// What the upstream means to do with one attempt, once it starts work.
pub(crate) struct Plan {
    pub(crate) reply: Reply,
    pub(crate) work: Duration,
    /// The most attempts in progress at which the reply stands, and the status that replaces it.
    pub(crate) shedding: Option<(usize, StatusCode)>,
    /// The body, if the reply is a 200.
    pub(crate) stream: Option<Paced>,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self::answering_in(Duration::from_millis(20))
    }
}

impl Behaviour {
    /// Answers 200. An answer, good or bad, takes `latency`.
    pub fn answering_in(latency: Duration) -> Self {
        Self {
            latency,
            rules: Vec::new(),
            is_exact: false,
            slowdown: None,
            shedding: None,
            stream: None,
            rate_limit: None,
            needs_worker: true,
            routes: Vec::new(),
        }
    }

    /// Makes every attempt take just the latency given, with no spread.
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Answers some attempts with `status`.
    pub fn failing(self, pick: Pick, status: StatusCode) -> Self {
        self.rule(pick, Effect::Reply(Reply::Status(status)))
    }

    /// Fails some attempts with an I/O error of kind `ConnectionReset`.
    pub fn resetting(self, pick: Pick) -> Self {
        self.rule(pick, Effect::Reply(Reply::Reset))
    }

    /// Never answers some attempts.
    pub fn hanging(self, pick: Pick) -> Self {
        self.rule(pick, Effect::Reply(Reply::Silence))
    }

    /// Takes `latency` over some attempts.
    pub fn slow(self, pick: Pick, latency: Duration) -> Self {
        self.rule(pick, Effect::Take(latency))
    }

    /// Admits `per_second` attempts from a bucket that holds one second's worth and starts full.
    /// The rest get 429 with `Retry-After: 1`.
    ///
    /// # Panics
    /// If `per_second` is not a number, 0 or more.
    pub fn throttled(self, per_second: f64) -> Self {
        assert!(per_second.is_finite() && per_second >= 0.0, "per_second must be 0 or more");
        Self { rate_limit: Some(RateLimit::Bucket { per_second }), ..self }
    }

    /// Admits the first `attempts` in each `period`, in place of a [throttle](Self::throttled). The
    /// rest get 429, with the seconds until the next period as their `Retry-After`.
    ///
    /// # Panics
    /// If `period` is zero.
    pub fn quota(self, attempts: u32, period: Duration) -> Self {
        assert!(!period.is_zero(), "a quota's period must be more than zero");
        Self { rate_limit: Some(RateLimit::Quota { attempts, period }), ..self }
    }

    /// Multiplies an attempt's latency by `factor` of the number in progress at its node when work
    /// on it is scheduled, itself included.
    pub fn slowing_with_load(self, factor: fn(usize) -> f64) -> Self {
        Self { slowdown: Some(factor), ..self }
    }

    /// Answers `status` if over `in_progress` attempts are at the node when the answer is due.
    pub fn failing_above(self, in_progress: usize, status: StatusCode) -> Self {
        Self { shedding: Some((in_progress, status)), ..self }
    }

    /// Follows the head of each 200 with `chunks` of 1 KiB, exactly `gap` apart.
    pub fn streaming(self, chunks: u32, gap: Duration) -> Self {
        Self { stream: Some(Paced::new(chunks, gap)), ..self }
    }

    /// Skips the queue for [workers](crate::Scenario::workers), as a health check or an idle poll
    /// does.
    pub fn without_worker(self) -> Self {
        Self { needs_worker: false, ..self }
    }

    /// Treats one route by `behaviour` and by nothing else that is set here. `path` is spelt as in
    /// the [`Traffic`](crate::Traffic), with its `#`.
    ///
    /// # Panics
    /// If `behaviour` has routes of its own.
    pub fn route(mut self, path: &'static str, behaviour: Self) -> Self {
        assert!(behaviour.routes.is_empty(), "the behaviour of `{path}` cannot have routes");
        self.routes.push((path, behaviour));
        self
    }

    /// The behaviour that applies to `route`, and the route again if that behaviour is its own.
    pub(crate) fn for_route(&self, route: Option<&'static str>) -> (Option<&'static str>, &Self) {
        let own = self.routes.iter().rfind(|(path, _)| Some(*path) == route);
        own.map_or((None, self), |(_, behaviour)| (route, behaviour))
    }

    fn rule(mut self, pick: Pick, effect: Effect) -> Self {
        match pick {
            Pick::All => {}
            Pick::Share(share) => assert!((0.0..=1.0).contains(&share), "a share is from 0 to 1"),
            Pick::EveryNthUrl(n) => assert!(n > 0, "EveryNthUrl must be at least 1"),
        }
        self.rules.push((pick, effect));
        self
    }

    /// What becomes of an attempt at URL number `url`, which is one of `in_progress`.
    pub(crate) fn plan(&self, url: usize, in_progress: usize, dice: &mut Rng) -> Plan {
        let spread = if self.is_exact { 1.0 } else { 0.5 + dice.f64() };
        let slowdown = self.slowdown.map_or(1.0, |factor| factor(in_progress));
        let rule = self.rules.iter().find(|(pick, _)| match *pick {
            Pick::All => true,
            Pick::Share(share) => dice.f64() < share,
            Pick::EveryNthUrl(n) => url.is_multiple_of(n),
        });
        let (reply, latency) = match rule {
            Some(&(_, Effect::Reply(reply))) => (reply, self.latency),
            Some(&(_, Effect::Take(latency))) => (Reply::Status(StatusCode::OK), latency),
            None => (Reply::Status(StatusCode::OK), self.latency),
        };
        let work = latency.mul_f64(spread * slowdown);
        Plan { reply, work, shedding: self.shedding, stream: self.stream.clone() }
    }
}
