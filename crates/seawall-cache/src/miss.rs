//! A read that memory cannot answer at once: who goes to the upstream, and who waits.

use std::time::Duration;

use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE},
};
use http_body_util::BodyExt;
use seawall_core::{
    __private::{
        after,
        sync::atomic::{AtomicU64, Ordering::Relaxed},
    },
    Body, CacheEvent, Call, Error, Report, Source, Verdict,
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    CacheLayer,
    digest::{Digest, Digester},
    flight::{self, MAX_WAITS, Role, Waited, Waiter},
    identity::is_credential,
    rules::{
        directives::Directives,
        freshness::{Failure, Fitness},
        validators,
    },
    status::{self, CACHE_STATUS, Forward},
    store::Found,
    upstream::Upstream,
    variant::{Caller, Selector},
};

/// How long a refresh in the background may take to get the head of its response.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type Lead = flight::Lead<Digest, Landing>;

/// What a leader tells its waiters. They get no response from it: each looks in the cache for
/// itself, so a waiter can be given nothing that a later caller could not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Landing {
    /// Look again, and wait again if need be.
    Again,
    /// Make your own call.
    Alone,
    /// Make your own call, and next time do so at once.
    Unshared,
    Failed(Failure),
}

/// The flights whose last response was no use to their waiters. A newer one may displace an older.
pub(crate) struct Unshared(Box<[AtomicU64]>);

impl Default for Unshared {
    fn default() -> Self {
        Self((0..1024).map(|_| AtomicU64::new(0)).collect())
    }
}

impl Unshared {
    fn place(&self, flight: &Digest) -> &AtomicU64 {
        &self.0[flight.short() as usize % self.0.len()]
    }

    fn contains(&self, flight: &Digest) -> bool {
        self.place(flight).load(Relaxed) == flight.short()
    }

    pub(crate) fn note(&self, flight: &Digest, landing: Landing) {
        match landing {
            Landing::Unshared => self.place(flight).store(flight.short(), Relaxed),
            Landing::Again => {
                _ = self.place(flight).compare_exchange(flight.short(), 0, Relaxed, Relaxed);
            }
            Landing::Alone | Landing::Failed(_) => {}
        }
    }
}

/// A `GET` or a `HEAD` that the cache may answer.
pub(crate) struct Read {
    pub(crate) layer: CacheLayer,
    pub(crate) request: Request<()>,
    pub(crate) caller: Caller,
    pub(crate) asked: Directives,
    pub(crate) started: Instant,
    /// When the call must end, once it has waited and the timeout beneath no longer knows.
    pub(crate) deadline: Option<Instant>,
}

impl Read {
    pub(crate) async fn run(mut self, upstream: impl Upstream) -> Result<Response<Body>, Error> {
        if self.asked.only_if_cached {
            self.layer.emit(CacheEvent::Miss);
            return Ok(not_cached());
        }
        let patience = self.layer.core.config.takeover_after;
        let (mut found, mut lead, mut waits) = (self.find(), None, 0);
        let forward = self.reason(found.as_ref());
        while lead.is_none() && waits < MAX_WAITS {
            let Some(flight) = self.flight(found.as_ref()) else { break };
            let state = self.layer.state();
            let waited = match state.flights.join(flight, patience) {
                Role::Lead(lead) => Waited::Lead(lead),
                Role::Wait(waiter) if !state.unshared.contains(&flight) => self.wait(waiter).await,
                Role::Wait(_) => break,
            };
            // Also for a new leader, since another may have landed just before it joined.
            found = self.find();
            if let Some(found) =
                found.as_ref().filter(|found| self.fitness(found) == Fitness::Fresh)
            {
                self.layer.emit(CacheEvent::Collapsed);
                return Ok(self.answer(found, forward.status(None, Some("collapsed"))));
            }
            match waited {
                Waited::Lead(own) => lead = Some(own),
                Waited::Abandoned | Waited::Landed(Landing::Again) => waits += 1,
                Waited::Landed(Landing::Alone | Landing::Unshared) => break,
                Waited::Landed(Landing::Failed(failure)) => {
                    match self.stand_in(found.as_ref(), failure, None) {
                        Some(stale) => return Ok(stale),
                        None => break,
                    }
                }
            }
        }

        match lead {
            Some(lead) => lead.carry(|lead| self.fetch(upstream, found, Some(lead))).await,
            None => self.fetch(upstream, found, None).await,
        }
    }

    async fn wait(&mut self, waiter: Waiter<Digest, Landing>) -> Waited<Digest, Landing> {
        let config = &self.layer.core.config;
        let wait = waiter.wait(config.takeover_after);
        let Some(limit) = config.timeout_beneath else { return wait.await };
        let limit =
            self.request.overrides().and_then(|overrides| overrides.timeout).unwrap_or(limit);
        let end = *self.deadline.insert(after(self.started, limit));
        timeout_at(end, wait).await.unwrap_or(Waited::Landed(Landing::Failed(Failure::Unreachable)))
    }

    /// Refreshes `found` in the background, unless that is under way or too much else is.
    pub(crate) fn refresh(mut self, upstream: impl Upstream, found: Found) {
        *self.request.method_mut() = Method::GET;
        for name in [IF_MODIFIED_SINCE, IF_NONE_MATCH] {
            self.request.headers_mut().remove(name);
        }
        if found.entry.status != StatusCode::PARTIAL_CONTENT {
            for name in [IF_RANGE, RANGE] {
                self.request.headers_mut().remove(name);
            }
        }
        self.asked = Directives::default();
        let (state, patience) = (self.layer.state(), self.layer.core.config.takeover_after);
        if let Some(flight) = self.flight(Some(&found))
            && let Some(claim) = state.refreshes.claim(1)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Role::Lead(lead) = state.flights.join(flight, patience)
        {
            let limit = self.layer.core.config.body_limit();
            runtime.spawn(timeout(REFRESH_TIMEOUT, async move {
                let _claim = claim;
                if let Ok(response) = self.fetch(upstream, Some(found), Some(lead)).await {
                    drain(response.into_body(), limit).await;
                }
            }));
        }
    }

    /// The flight of the requests that are likely to get the same response. `None` if this one's
    /// response would be no use to others, or theirs none to it.
    fn flight(&self, found: Option<&Found>) -> Option<Digest> {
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
            let (index, unknown) =
                (self.layer.state().store.index(self.caller.resource), Selector::default());
            let selector = index.as_ref().and_then(|index| index.selectors.first());
            self.layer.core.keying.variant(&self.caller, selector.unwrap_or(&unknown), headers)
        });
        let identified = headers.iter().any(|(name, value)| is_credential(name, value));
        let mut flight = Digester::local();
        flight.part(self.caller.resource.bytes()).part(variant.bytes()).part([identified.into()]);
        Some(flight.optional(headers.get(RANGE)).finish())
    }

    fn find(&self) -> Option<Found> {
        self.layer.find(&self.caller, self.request.headers())
    }

    pub(crate) fn fitness(&self, found: &Found) -> Fitness {
        let age = found.entry.age(Instant::now());
        found.entry.terms.fitness(age, &self.asked, &self.layer.core.config)
    }

    pub(crate) fn reason(&self, found: Option<&Found>) -> Forward {
        let Some(Found { entry, .. }) = found else { return Forward::Miss };
        let is_fresh = entry.age(Instant::now()) < entry.terms.lifetime(&self.layer.core.config);
        if is_fresh { Forward::Request } else { Forward::Stale }
    }

    pub(crate) fn answer(&self, found: &Found, status: HeaderValue) -> Response<Body> {
        found.entry.answer((&self.request).into(), Instant::now(), status)
    }

    /// The stored response in place of a failure, if it allows that.
    pub(crate) fn stand_in(
        &self,
        found: Option<&Found>,
        failure: Failure,
        upstream: Option<StatusCode>,
    ) -> Option<Response<Body>> {
        let found = found.filter(|Found { entry, .. }| {
            entry.terms.covers(
                failure,
                entry.age(Instant::now()),
                &self.asked,
                &self.layer.core.config,
            )
        })?;
        self.layer.emit(CacheEvent::Stale);
        Some(self.answer(
            found,
            self.reason(Some(found)).status(upstream, Some("detail=stale-if-error")),
        ))
    }
}

/// Reads a body that nobody wants, so that it gets stored.
async fn drain(mut body: Body, mut limit: usize) {
    while let Some(Ok(frame)) = body.frame().await {
        let Some(left) = limit.checked_sub(frame.data_ref().map_or(0, |data| data.len())) else {
            return;
        };
        limit = left;
    }
}

/// The answer to `only-if-cached` when nothing is.
fn not_cached() -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    response.headers_mut().insert(CACHE_STATUS, status::not_cached());
    response.extensions_mut().insert(Report::new(0, Source::Cache));
    response.extensions_mut().insert(Verdict::IGNORE);
    response
}
