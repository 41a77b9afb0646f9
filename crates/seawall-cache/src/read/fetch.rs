//! Asks the second tier and then the upstream, and decides what to answer and what to store.

use std::time::Duration;

use http::{Method, Response, StatusCode};
use seawall_core::{
    Body, CacheEvent, Error, ErrorKind, Health, OriginId, Outcome, Redirected, Report, Source,
    TimeoutPhase,
    context::{self, Cutoff, DeadlineScope},
};
use tokio::{task::coop::consume_budget, time::Instant};

use super::{request::Read, upstream::Upstream};
use crate::{
    fill::{self, Fetch, PendingEntry},
    key::Resource,
    loads::{Leader, LeaderResult},
    rules::{Failure, Fitness, Forward, cache_status, redirect, storing, validators},
    store::{Entry, Found, Ticket},
};

impl Read {
    pub(super) async fn fetch(
        self,
        mut upstream: impl Upstream,
        found: Option<Found>,
        leader: Option<Leader>,
    ) -> Result<Response<Body>, Error> {
        let name = Resource::of((&self.request).into()).name();
        let ticket = Ticket::new(&self.state.store, self.key.resource, name);
        // What was found before there was a ticket may have been invalidated since.
        let mut found = found.and_then(|_| self.find());
        let mut fetch = Fetch::new(self.state.clone(), ticket, leader);

        if let Some(shared) = self.ask_tier(&mut fetch, found.as_ref()).await {
            if self.fitness(&shared) == Fitness::Fresh {
                fetch.finish(LeaderResult::LookAgain);
                self.state.emit(CacheEvent::Hit);
                return Ok(self.answer(&shared, cache_status::hit()));
            }
            found = Some(shared);
        }

        let forward = self.reason(found.as_ref());
        loop {
            let validated = found.as_ref().filter(|found| validators::exist(&found.entry.headers));
            let sent = Instant::now();
            let mut result;
            (result, fetch.cutoff) = self.send(&mut upstream, validated).await;
            if let Ok(response) = &mut result {
                redirect::mark(response.extensions_mut(), self.request.uri());
            }
            let not_modified = result
                .as_ref()
                .ok()
                .filter(|response| response.status() == StatusCode::NOT_MODIFIED);
            let Some((stored, response)) = validated.zip(not_modified) else {
                return self.conclude(fetch, found, forward, result, sent.elapsed());
            };
            if validators::confirms(response.headers(), &stored.entry.headers)
                && let Some(entry) = self.updated(stored, response, sent.elapsed())
            {
                self.state.emit(CacheEvent::Revalidated);
                let status = forward.status(Some(StatusCode::NOT_MODIFIED), None);
                let answer = entry.answer((&self.request).into(), Instant::now(), status);
                fetch.superseded = found;
                self.freshen(fetch, &entry);
                return Ok(after_attempts(answer, &result));
            }
            // The 304 is about something that we do not have, so ask as the caller did.
            fetch.ticket.discard(stored);
            found = None;
        }
    }

    /// Asks the upstream, within what is left of the time after any wait.
    async fn send(
        &self,
        upstream: &mut impl Upstream,
        validated: Option<&Found>,
    ) -> (Result<Response<Body>, Error>, Cutoff) {
        let time_out = || {
            let (origin, after) = (OriginId::of(&self.request), self.started.elapsed());
            let error = self.state.observer.time_out_at(origin, after, TimeoutPhase::Head);
            (Err(error), Cutoff::default())
        };
        if context::has_passed() || self.deadline.is_some_and(|end| Instant::now() >= end) {
            consume_budget().await;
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
        mut fetch: Fetch,
        found: Option<Found>,
        forward: Forward,
        result: Result<Response<Body>, Error>,
        delay: Duration,
    ) -> Result<Response<Body>, Error> {
        let failure = self.failure(&result);
        if let Some(failure) = failure
            && !fetch.ticket.is_void()
            && let Some(stale) =
                self.stand_in(found.as_ref(), failure, Outcome::of(&result).status())
        {
            fetch.finish(LeaderResult::Failed(failure));
            return Ok(after_attempts(stale, &result));
        }
        self.state.emit(CacheEvent::Miss);
        let mut response = result.inspect_err(|_| {
            fetch.finish(failure.map_or(LeaderResult::CallAlone, LeaderResult::Failed))
        })?;
        // A failure, a fallback or an answer about the request says nothing of the stored response.
        let is_news = failure.is_none()
            && !fetch.cutoff.has_happened()
            && Report::of(response.extensions()).source != Source::Fallback
            && !matches!(response.status().as_u16(), 304 | 408 | 416 | 429);
        fetch.superseded = found.filter(|_| is_news);
        if self.request.method() == Method::HEAD {
            self.learn_from_head(fetch, &response, delay);
            return Ok(forward.mark(response, false));
        }
        let entry = Entry::head_of(&response, delay, &self.state.config);
        let stored = fill::store(fetch, &self.key, self.request.headers(), &entry, &mut response);
        Ok(forward.mark(response, stored))
    }

    /// The second tier's response, if that is newer than `found`. It is copied to memory.
    async fn ask_tier(&self, fetch: &mut Fetch, found: Option<&Found>) -> Option<Found> {
        let state = &self.state;
        let remote = state.remote.as_ref().filter(|_| self.key.portable)?;
        let variant =
            |selector: &_| state.keys.variant(&self.key, selector, self.request.headers());
        let (lookup, shared) = remote
            .load(
                &state.config,
                &state.observer,
                &fetch.ticket.name,
                (&self.request).into(),
                variant,
            )
            .await?;
        fetch.tier = Some(lookup);
        let (selector, shared) = shared?;
        let now = Instant::now();
        let is_newer = found.is_none_or(|found| shared.entry.age(now) < found.entry.age(now));
        (is_newer && fetch.ticket.put(&selector, shared.clone(), None)).then_some(shared)
    }

    /// How the upstream failed, if it did. A fault of the request or of its size is no failure.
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
                let verdict = self.state.observer.verdict(Outcome::of(result));
                (verdict.health == Health::Failure).then_some(Failure::Answered)
            }
        }
    }

    /// `stored` with the headers of `response`, including those for this caller alone. `None` if
    /// `response` is from another URL.
    fn updated(&self, stored: &Found, response: &Response<Body>, delay: Duration) -> Option<Entry> {
        let old = response.extensions().get::<Redirected>().is_none().then_some(&stored.entry)?;
        let headers = storing::updated(&old.headers, response.headers())?;
        let entry = Entry::arriving(old.status, old.version, headers, delay, &self.state.config);
        Some(Entry { body: old.body.clone(), ..entry })
    }

    /// Stores `entry`, which is a stored response with newer headers.
    fn freshen(&self, fetch: Fetch, entry: &Entry) {
        if let Some(pending) = PendingEntry::new(fetch, &self.key, self.request.headers(), entry) {
            pending.commit(entry.body.clone());
        }
    }

    /// A response to `HEAD` is not stored, but it confirms or supersedes the one that is.
    fn learn_from_head(&self, mut fetch: Fetch, response: &Response<Body>, delay: Duration) {
        let confirmed = fetch.superseded.as_ref().filter(|Found { entry, .. }| {
            response.status() == entry.status
                && validators::head_confirms(response.headers(), &entry.headers)
        });
        match confirmed.and_then(|stored| self.updated(stored, response, delay)) {
            Some(entry) => self.freshen(fetch, &entry),
            None => fetch.finish(LeaderResult::CallAlone),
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
