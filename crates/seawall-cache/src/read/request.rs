use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header::RANGE};
use seawall_core::{
    __private::{Shared, TransportTimeout},
    Body, CacheEvent, Call,
};
use tokio::time::Instant;

use crate::{
    key::{Digest, Digester, RequestKey},
    rules::{
        Directives, Failure, Fitness, Forward, Selector, credentials::is_credential, validators,
    },
    state::State,
    store::Found,
};

/// A `GET` or a `HEAD` that the cache may answer.
pub(crate) struct Read {
    pub(crate) state: Shared<State>,
    pub(crate) request: Request<()>,
    pub(crate) key: RequestKey,
    pub(crate) asked: Directives,
    pub(crate) started: Instant,
    /// When the timeout beneath would end, had it started with the request. Is set by waiting.
    pub(crate) deadline: Option<Instant>,
}

impl Read {
    /// The key under which requests that are likely to get the same response wait for one call.
    /// `None` if this request's response would be of no use to others, or theirs to it.
    pub(super) fn load_key(&self, found: Option<&Found>) -> Option<Digest> {
        let headers = self.request.headers();
        let can_validate = found.is_some_and(|found| validators::exist(&found.entry.headers));
        if self.request.method() == Method::HEAD
            || self.asked.no_cache
            || self.asked.max_age.is_some_and(|most| most.is_zero())
            || (validators::is_conditional(headers) && !can_validate)
        {
            return None;
        }
        let variant = found.map(|found| found.variant).unwrap_or_else(|| {
            let (index, unknown) = (self.state.store.index(self.key.resource), Selector::default());
            let selector = index.as_ref().and_then(|index| index.selectors.first());
            self.state.keys.variant(&self.key, selector.unwrap_or(&unknown), headers)
        });
        let identified = headers.iter().any(|(name, value)| is_credential(name, value));
        let mut load = Digester::local();
        load.part(self.key.resource.bytes()).part(variant.bytes()).part([identified.into()]);
        Some(load.optional(headers.get(RANGE)).finish())
    }

    /// The duration of the timeout beneath the cache, as far as that is known.
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.request
            .overrides()
            .and_then(|asked| asked.timeout)
            .or(self.state.config.timeout_beneath)
    }

    /// The most time that the timeouts beneath would give a call that starts now.
    pub(super) fn time_left(&self) -> Duration {
        let whole = self.timeout().unwrap_or(Duration::MAX).saturating_sub(self.started.elapsed());
        let attempt = self.request.overrides().and_then(|asked| asked.attempt_timeout);
        let transport = self.request.extensions().get().map(|&TransportTimeout(time)| time);
        attempt.into_iter().chain(transport).fold(whole, Duration::min)
    }

    pub(super) fn find(&self) -> Option<Found> {
        self.state.find(&self.key, self.request.headers())
    }

    pub(super) fn fitness(&self, found: &Found) -> Fitness {
        let age = found.entry.age(Instant::now());
        found.entry.freshness.fitness(age, &self.asked, &self.state.config)
    }

    /// Why the request goes to the upstream, for `Cache-Status`.
    pub(super) fn reason(&self, found: Option<&Found>) -> Forward {
        let Some(Found { entry, .. }) = found else { return Forward::Miss };
        let is_fresh = entry.age(Instant::now()) < entry.freshness.lifetime(&self.state.config);
        if is_fresh { Forward::Request } else { Forward::Stale }
    }

    pub(super) fn answer(&self, found: &Found, status: HeaderValue) -> Response<Body> {
        found.entry.answer((&self.request).into(), Instant::now(), status)
    }

    /// The stored response in place of a failure, if it allows that.
    pub(super) fn stand_in(
        &self,
        found: Option<&Found>,
        failure: Failure,
        upstream: Option<StatusCode>,
    ) -> Option<Response<Body>> {
        let found = found.filter(|Found { entry, .. }| {
            entry.freshness.covers(
                failure,
                entry.age(Instant::now()),
                &self.asked,
                &self.state.config,
            )
        })?;
        self.state.emit(CacheEvent::Stale);
        Some(self.answer(
            found,
            self.reason(Some(found)).status(upstream, Some("detail=stale-if-error")),
        ))
    }
}
