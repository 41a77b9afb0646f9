//! A read's trip to the second tier and the upstream, and what is made of the result.

use std::{sync::Arc, time::Duration};

use http::{Method, Response, StatusCode};
use seawall_core::{Body, CacheEvent, Error, ErrorKind, Health, Outcome, Report, Source};
use tokio::time::Instant;

use crate::{
    draft::{self, Trip},
    entry::Entry,
    miss::{Landing, Lead, Read},
    resource::Resource,
    rules::{
        freshness::{Failure, Fitness},
        storing, validators,
    },
    status,
    store::Found,
    upstream::Upstream,
};

impl Read {
    pub(crate) async fn fetch(
        self,
        mut upstream: impl Upstream,
        found: Option<Found>,
        lead: Option<Lead>,
    ) -> Result<Response<Body>, Error> {
        let name = Resource::of((&self.request).into()).name();
        let ticket = self.layer.state().store.ticket(self.caller.resource, name);
        // What was found before there was a ticket may have been invalidated since.
        let mut found = found.and_then(|_| self.layer.find(&self.caller, self.request.headers()));
        let mut trip = Trip { layer: self.layer.clone(), ticket, lead, visit: None };

        if let Some(shared) = self.visit_tier(&mut trip, found.as_ref()).await {
            if self.fitness(&shared) == Fitness::Fresh {
                trip.land(Landing::Again);
                self.layer.emit(CacheEvent::Hit);
                return Ok(self.answer(&shared, status::hit()));
            }
            found = Some(shared);
        }

        let forward = self.reason(found.as_ref());
        loop {
            let mut request = self.request.clone().map(|()| Body::empty());
            let asked_about =
                found.as_ref().filter(|found| validators::exist(&found.entry.headers));
            if let Some(found) = asked_about {
                validators::ask_about(&found.entry.headers, request.headers_mut());
            }
            let sent = Instant::now();
            let result = upstream.send(request).await;
            let delay = sent.elapsed();

            let failure = self.failure(&result);
            if let Some(failure) = failure {
                let outcome = Outcome::of(&result);
                let usable = found.as_ref().filter(|_| !trip.ticket.is_void());
                if let Some(mut stale) = self.stand_in(usable, failure, outcome.status()) {
                    trip.land(Landing::Failed(failure));
                    stale.extensions_mut().insert(Report::new(outcome.attempts(), Source::Cache));
                    return Ok(stale);
                }
            }
            let is_not_modified =
                result.as_ref().is_ok_and(|response| response.status() == StatusCode::NOT_MODIFIED);
            if let (Some(stored), Ok(response), true) = (asked_about, &result, is_not_modified) {
                if validators::confirms(response.headers(), &stored.entry.headers)
                    && let Some(entry) = self.updated(stored, response, delay)
                {
                    self.layer.emit(CacheEvent::Revalidated);
                    let status = forward.status(Some(StatusCode::NOT_MODIFIED), None);
                    let mut answer = entry.answer((&self.request).into(), Instant::now(), status);
                    let attempts = Report::of(response.extensions()).attempts;
                    answer.extensions_mut().insert(Report::new(attempts, Source::Cache));
                    self.freshen(trip, stored, &entry);
                    return Ok(answer);
                }
                // The 304 is about something that we do not have, so ask as the caller did.
                trip.ticket.discard(stored);
                found = None;
                continue;
            }

            self.layer.emit(CacheEvent::Miss);
            let mut response = result
                .inspect_err(|_| trip.land(failure.map_or(Landing::Alone, Landing::Failed)))?;
            let superseded = found.as_ref().filter(|_| failure.is_none());
            let stored = self.keep(trip, superseded, &mut response, delay);
            return Ok(forward.mark(response, stored));
        }
    }

    /// The second tier's response, if that is newer than `found`. It is copied to memory.
    async fn visit_tier(&self, trip: &mut Trip, found: Option<&Found>) -> Option<Found> {
        let core = &self.layer.core;
        let remote = core.remote.as_ref().filter(|_| self.caller.portable)?;
        let variant =
            |selector: &_| core.keying.variant(&self.caller, selector, self.request.headers());
        let (visit, shared) = remote.load(&self.layer, &trip.ticket.name, variant).await?;
        trip.visit = Some(visit);
        let (selector, shared) = shared?;
        let now = Instant::now();
        let is_newer = found.is_none_or(|found| shared.entry.age(now) < found.entry.age(now));
        (is_newer && trip.ticket.put(&selector, shared.clone())).then_some(shared)
    }

    fn failure(&self, result: &Result<Response<Body>, Error>) -> Option<Failure> {
        let kind = match result {
            Ok(response) => response.extensions().get().copied(),
            Err(error) => Some(error.kind()),
        };
        match kind {
            Some(
                ErrorKind::Rejected | ErrorKind::RequestTooLarge | ErrorKind::ResponseTooLarge,
            ) => None,
            Some(_) => Some(Failure::Unreachable),
            None => {
                let verdict = self.layer.core.observer.verdict(Outcome::of(result));
                (verdict.health == Health::Failure).then_some(Failure::Answered)
            }
        }
    }

    /// `stored` with the headers of `response`, including those for this caller alone.
    fn updated(&self, stored: &Found, response: &Response<Body>, delay: Duration) -> Option<Entry> {
        let old: &Arc<Entry> = &stored.entry;
        let headers = storing::updated(&old.headers, response.headers())?;
        let entry =
            draft::arrival(old.status, old.version, headers, delay, &self.layer.core.config);
        Some(Entry { body: old.body.clone(), ..entry })
    }

    fn freshen(&self, trip: Trip, stored: &Found, entry: &Entry) {
        let ticket = trip.ticket.clone();
        if let Some(draft) = trip.draft(&self.caller, self.request.headers(), entry) {
            draft.commit(entry.body.clone());
        }
        ticket.discard(stored);
    }

    /// Lets `response` take the place of `stored`, and says whether it is being stored.
    fn keep(
        &self,
        trip: Trip,
        stored: Option<&Found>,
        response: &mut Response<Body>,
        delay: Duration,
    ) -> bool {
        let is_head = self.request.method() == Method::HEAD;
        let is_upstreams = Report::of(response.extensions()).source != Source::Fallback;
        if let Some(stored) = stored.filter(|_| is_upstreams) {
            if is_head
                && response.status() == stored.entry.status
                && validators::head_confirms(response.headers(), &stored.entry.headers)
                && let Some(entry) = self.updated(stored, response, delay)
            {
                self.freshen(trip, stored, &entry);
                return false;
            }
            // These say nothing of the resource.
            if !matches!(response.status().as_u16(), 304 | 408 | 416 | 429) {
                trip.ticket.discard(stored);
            }
        }
        !is_head && trip.store(&self.caller, self.request.headers(), response, delay)
    }
}
