//! A read's trip to the second tier and the upstream, and what is made of the result.

use std::time::Duration;

use http::{Method, Response, StatusCode};
use seawall_core::{
    Body, CacheEvent, Error, ErrorKind, Health, Outcome, Redirected, Report, Source, TimeoutPhase,
    context::{self, Cutoff, DeadlineScope},
};
use tokio::time::Instant;

use crate::{
    draft::{self, Trip},
    entry::Entry,
    miss::{Landing, Lead, Read},
    redirect,
    resource::Resource,
    rules::{
        freshness::{Failure, Fitness},
        storing, validators,
    },
    status::{self, Forward},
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
        let mut trip = Trip::new(self.layer.clone(), ticket, lead);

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
            let validated = found.as_ref().filter(|found| validators::exist(&found.entry.headers));
            let sent = Instant::now();
            let mut result;
            (result, trip.cutoff) = self.send(&mut upstream, validated).await;
            if let Ok(response) = &mut result {
                redirect::mark(response.extensions_mut(), self.request.uri());
            }
            let not_modified = result
                .as_ref()
                .ok()
                .filter(|response| response.status() == StatusCode::NOT_MODIFIED);
            let Some((stored, response)) = validated.zip(not_modified) else {
                return self.conclude(trip, found, forward, result, sent.elapsed());
            };
            if validators::confirms(response.headers(), &stored.entry.headers)
                && let Some(entry) = self.updated(stored, response, sent.elapsed())
            {
                self.layer.emit(CacheEvent::Revalidated);
                let status = forward.status(Some(StatusCode::NOT_MODIFIED), None);
                let answer = entry.answer((&self.request).into(), Instant::now(), status);
                trip.superseded = found;
                self.freshen(trip, &entry);
                return Ok(after_attempts(answer, &result));
            }
            // The 304 is about something that we do not have, so ask as the caller did.
            trip.ticket.discard(stored);
            found = None;
        }
    }

    /// Asks the upstream, for as long as waiting has left the caller.
    async fn send(
        &self,
        upstream: &mut impl Upstream,
        validated: Option<&Found>,
    ) -> (Result<Response<Body>, Error>, Cutoff) {
        let time_out = || {
            let error =
                self.layer.core.observer.time_out(self.started.elapsed(), TimeoutPhase::Head);
            (Err(error), Cutoff::default())
        };
        if context::has_passed() || self.deadline.is_some_and(|end| Instant::now() >= end) {
            return time_out();
        }
        let mut request = self.request.clone().map(|()| Body::empty());
        if let Some(found) = validated {
            validators::ask_about(&found.entry.headers, request.headers_mut());
        }
        let Some(mut scope) = self.deadline.map(DeadlineScope::until) else {
            return Cutoff::watch(|| upstream.send(request)).await;
        };
        let call = scope.enter(|| Cutoff::watch(|| upstream.send(request)));
        let Some(result) = scope.run(Duration::ZERO, call).await else { return time_out() };
        // The body may hold the token, and would end early if dropping the scope cancelled it.
        scope.take_token();
        result
    }

    /// Answers with `result`, or with `found` if that can stand in for it.
    fn conclude(
        &self,
        mut trip: Trip,
        found: Option<Found>,
        forward: Forward,
        result: Result<Response<Body>, Error>,
        delay: Duration,
    ) -> Result<Response<Body>, Error> {
        let failure = self.failure(&result);
        if let Some(failure) = failure
            && !trip.ticket.is_void()
            && let Some(stale) =
                self.stand_in(found.as_ref(), failure, Outcome::of(&result).status())
        {
            trip.land(Landing::Failed(failure));
            return Ok(after_attempts(stale, &result));
        }
        self.layer.emit(CacheEvent::Miss);
        let mut response =
            result.inspect_err(|_| trip.land(failure.map_or(Landing::Alone, Landing::Failed)))?;
        let is_news = failure.is_none()
            && !trip.cutoff.has_happened()
            && Report::of(response.extensions()).source != Source::Fallback
            && !matches!(response.status().as_u16(), 304 | 408 | 416 | 429);
        trip.superseded = found.filter(|_| is_news);
        if self.request.method() == Method::HEAD {
            self.learn_from_head(trip, &response, delay);
            return Ok(forward.mark(response, false));
        }
        let stored = trip.store(&self.caller, self.request.headers(), &mut response, delay);
        Ok(forward.mark(response, stored))
    }

    /// The second tier's response, if that is newer than `found`. It is copied to memory.
    async fn visit_tier(&self, trip: &mut Trip, found: Option<&Found>) -> Option<Found> {
        let core = &self.layer.core;
        let remote = core.remote.as_ref().filter(|_| self.caller.portable)?;
        let variant =
            |selector: &_| core.keying.variant(&self.caller, selector, self.request.headers());
        let (visit, shared) =
            remote.load(&self.layer, &trip.ticket.name, (&self.request).into(), variant).await?;
        trip.visit = Some(visit);
        let (selector, shared) = shared?;
        let now = Instant::now();
        let is_newer = found.is_none_or(|found| shared.entry.age(now) < found.entry.age(now));
        (is_newer && trip.ticket.put(&selector, shared.clone(), None)).then_some(shared)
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

    /// `stored` with the headers of `response`, including those for this caller alone. `None` if
    /// `response` is from another URL.
    fn updated(&self, stored: &Found, response: &Response<Body>, delay: Duration) -> Option<Entry> {
        let old = response.extensions().get::<Redirected>().is_none().then_some(&stored.entry)?;
        let headers = storing::updated(&old.headers, response.headers())?;
        let entry =
            draft::arrival(old.status, old.version, headers, delay, &self.layer.core.config);
        Some(Entry { body: old.body.clone(), ..entry })
    }

    fn freshen(&self, trip: Trip, entry: &Entry) {
        if let Some(draft) = trip.draft(&self.caller, self.request.headers(), entry) {
            draft.commit(entry.body.clone());
        }
    }

    /// A response to `HEAD` is not stored, but it confirms or supersedes the one that is.
    fn learn_from_head(&self, mut trip: Trip, response: &Response<Body>, delay: Duration) {
        let confirmed = trip.superseded.as_ref().filter(|Found { entry, .. }| {
            response.status() == entry.status
                && validators::head_confirms(response.headers(), &entry.headers)
        });
        match confirmed.and_then(|stored| self.updated(stored, response, delay)) {
            Some(entry) => self.freshen(trip, &entry),
            None => trip.land(Landing::Alone),
        }
    }
}

/// Records in a stored response how many attempts `result` took.
fn after_attempts(
    mut answer: Response<Body>,
    result: &Result<Response<Body>, Error>,
) -> Response<Body> {
    answer.extensions_mut().insert(Report::new(Outcome::of(result).attempts(), Source::Cache));
    answer
}
