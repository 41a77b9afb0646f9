//! How long a response may be used (RFC 9111, section 4.2, and RFC 5861).

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, StatusCode,
    header::{AGE, DATE, EXPIRES, LAST_MODIFIED},
};

use super::{directives::Directives, fields};
use crate::config::CacheConfig;

/// What a response says about its own use. Settings are applied when it is used, so that a reload
/// takes effect on what is already stored.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    lifetime: Lifetime,
    /// How old it was on arrival.
    pub(crate) initial_age: Duration,
    forbids_stale: bool,
    stale_while_revalidate: Option<Duration>,
    stale_if_error: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Lifetime {
    Stated(Duration),
    /// The upstream did not say. The settings' `ttl` is for successes only.
    Unstated {
        takes_ttl: bool,
        heuristic: Duration,
    },
}

/// What a stored response is good for, for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fitness {
    Fresh,
    /// Stale, and the request accepts that.
    Tolerated,
    /// Stale, but good while it is refreshed in the background.
    Refresh,
    /// Good only if the upstream confirms it.
    Validate,
}

/// How the upstream failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It answered with a failure.
    Answered,
    /// It did not answer, or was not asked.
    Unreachable,
}

/// The age of a response that arrived at `arrival`, `delay` after it was asked for.
pub(crate) fn initial_age(headers: &HeaderMap, delay: Duration, arrival: SystemTime) -> Duration {
    let stated = fields::list(headers, &AGE).next().and_then(fields::seconds).unwrap_or_default();
    let apparent = fields::date(headers, &DATE).and_then(|date| arrival.duration_since(date).ok());
    // `Date` has no fractions of a second.
    Duration::from_secs(apparent.unwrap_or_default().as_secs()).max(stated + delay)
}

impl Freshness {
    /// Reads a response's `headers`, which must have a valid `Date`.
    pub(crate) fn of(
        status: StatusCode,
        headers: &HeaderMap,
        initial_age: Duration,
        private: bool,
    ) -> Self {
        let said = Directives::of(headers);
        let s_maxage = said.s_maxage.filter(|_| !private);
        let time = |name| fields::date(headers, name);
        let between = |from, to| time(to)?.duration_since(time(from)?).ok();
        let expires =
            || headers.contains_key(EXPIRES).then(|| between(&DATE, &EXPIRES).unwrap_or_default());
        let lifetime = match s_maxage.or(said.max_age).or_else(expires) {
            _ if said.no_cache => Lifetime::Stated(Duration::ZERO),
            Some(lifetime) => Lifetime::Stated(lifetime),
            None => Lifetime::Unstated {
                takes_ttl: matches!(status.as_u16(), 200 | 203 | 204 | 206 | 301 | 308),
                heuristic: between(&LAST_MODIFIED, &DATE).unwrap_or_default() / 10,
            },
        };
        Self {
            lifetime,
            initial_age,
            forbids_stale: said.no_cache
                || said.must_revalidate
                || (said.proxy_revalidate && !private)
                || s_maxage.is_some(),
            stale_while_revalidate: said.stale_while_revalidate,
            stale_if_error: said.stale_if_error,
        }
    }

    /// Whether the upstream said how long the response is fresh.
    pub(crate) fn is_stated(&self) -> bool {
        matches!(self.lifetime, Lifetime::Stated(_))
    }

    /// The age at which the response turns stale.
    #[inline]
    pub(crate) fn lifetime(&self, config: &CacheConfig) -> Duration {
        match (self.lifetime, config.ttl) {
            (Lifetime::Stated(lifetime), _) => lifetime,
            (Lifetime::Unstated { takes_ttl: true, .. }, Some(ttl)) if !ttl.is_zero() => {
                self.initial_age.saturating_add(ttl)
            }
            (Lifetime::Unstated { .. }, Some(_)) => Duration::ZERO,
            (Lifetime::Unstated { heuristic, .. }, None) => heuristic.min(config.max_heuristic),
        }
    }

    /// A request can stretch a lifetime, but gives none to a response that has none: that one is
    /// shared only because the upstream is asked each time.
    #[inline]
    pub(crate) fn fitness(
        &self,
        age: Duration,
        asked: &Directives,
        config: &CacheConfig,
    ) -> Fitness {
        let lifetime = self.lifetime(config);
        if asked.no_cache
            || asked.max_age.is_some_and(|most| age > most || most.is_zero())
            || asked.min_fresh.is_some_and(|least| lifetime < age.saturating_add(least))
        {
            Fitness::Validate
        } else if age < lifetime {
            Fitness::Fresh
        } else if self.forbids_stale {
            Fitness::Validate
        } else if asked.max_age.is_none() && age - lifetime < self.refresh_window(config) {
            Fitness::Refresh
        } else if !lifetime.is_zero() && asked.max_stale.is_some_and(|most| age - lifetime <= most)
        {
            Fitness::Tolerated
        } else {
            Fitness::Validate
        }
    }

    /// Whether the response may be served in place of `failure`.
    pub(crate) fn covers(
        &self,
        failure: Failure,
        age: Duration,
        asked: &Directives,
        config: &CacheConfig,
    ) -> bool {
        let is_picky = asked.no_cache || asked.max_age.is_some() || asked.min_fresh.is_some();
        let window = match asked.stale_if_error.filter(|_| !self.lifetime(config).is_zero()) {
            Some(window) => window,
            None if is_picky => return false,
            None => self.failure_window(failure, config),
        };
        let window = if self.forbids_stale { Duration::ZERO } else { window };
        age < self.lifetime(config).saturating_add(window)
    }

    /// The age past which the response is of use only with a validator.
    pub(crate) fn useful_until(&self, config: &CacheConfig) -> Duration {
        let window =
            self.failure_window(Failure::Unreachable, config).max(self.refresh_window(config));
        let window = if self.forbids_stale { Duration::ZERO } else { window };
        self.lifetime(config).saturating_add(window)
    }

    fn refresh_window(&self, config: &CacheConfig) -> Duration {
        self.window(self.stale_while_revalidate, config.stale_while_revalidate, config)
    }

    fn failure_window(&self, failure: Failure, config: &CacheConfig) -> Duration {
        let setting = match failure {
            Failure::Answered => config.stale_if_error,
            Failure::Unreachable => config.stale_if_error.max(config.stale_if_unreachable),
        };
        self.window(self.stale_if_error, setting, config)
    }

    /// The settings stretch a lifetime, but give none to a response that has none.
    fn window(
        &self,
        stated: Option<Duration>,
        setting: Duration,
        config: &CacheConfig,
    ) -> Duration {
        stated.unwrap_or(if self.lifetime(config).is_zero() { Duration::ZERO } else { setting })
    }
}
