use std::time::Duration;

use fastrand::Rng;
use http::StatusCode;

/// How the upstream treats the attempts that reach it. By default it answers 200 in 20 ms.
///
/// Every time is a mean: each attempt draws its own, evenly from half to one and a half times that.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Behaviour {
    pub(crate) latency: Duration,
    /// The first rule that picks an attempt decides what becomes of it.
    rules: Vec<(Pick, Effect)>,
    pub(crate) throttle: Option<f64>,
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
    Throttled,
    Reset,
    Silence,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self::answering_in(Duration::from_millis(20))
    }
}

impl Behaviour {
    /// Answers 200. An answer, good or bad, takes `latency`.
    pub fn answering_in(latency: Duration) -> Self {
        Self { latency, rules: Vec::new(), throttle: None }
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
        Self { throttle: Some(per_second), ..self }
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

    /// What becomes of an attempt at URL number `url`, and how long that takes.
    pub(crate) fn decide(&self, url: usize, dice: &mut Rng) -> (Reply, Duration) {
        let spread = 0.5 + dice.f64();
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
        (reply, latency.mul_f64(spread))
    }
}
