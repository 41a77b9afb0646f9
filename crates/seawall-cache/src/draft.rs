//! A response on its way into the cache.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, Version, header::CONTENT_LENGTH};
use http_body::Body as _;
use seawall_core::{
    Body, CacheEvent, ErrorKind, Health, Outcome, Redirected, Report, Source, context::Cutoff,
};
use tokio::time::Instant;

use crate::{
    CacheConfig, CacheLayer,
    digest::Digest,
    entry::{Entry, storable_headers},
    fill,
    miss::{Landing, Lead},
    rules::{
        fields,
        freshness::{self, Terms},
        language, storing,
    },
    store::{Found, Ticket},
    tier::remote::Visit,
    variant::{Caller, Selector},
};

/// What a fill costs beside its entry: its task and its bookkeeping.
const FILL_OVERHEAD: usize = 2048;

/// The room that a body of unknown length starts with. With none, a crowd of fills would all start,
/// and all run out of room.
const FIRST_ROOM: usize = 16 * 1024;

/// One trip to the upstream whose result may be stored.
pub(crate) struct Trip {
    pub(crate) layer: CacheLayer,
    pub(crate) ticket: Arc<Ticket>,
    pub(crate) lead: Option<Lead>,
    pub(crate) visit: Option<Visit>,
    /// The stored response that the upstream's replaces. It stays in use until that is complete.
    pub(crate) superseded: Option<Found>,
    /// Whether the upstream was told to stop, so that what it gave may be partial.
    pub(crate) cutoff: Cutoff,
}

/// A response that may be stored once its body is complete.
pub(crate) struct Draft {
    trip: Trip,
    entry: Entry,
    selector: Selector,
    variant: Digest,
    alias: Option<Digest>,
}

/// An entry with no body yet, for a response that has just arrived, `delay` after it was asked for.
pub(crate) fn arrival(
    status: StatusCode,
    version: Version,
    mut headers: HeaderMap,
    delay: Duration,
    config: &CacheConfig,
) -> Entry {
    let wall = SystemTime::now();
    storing::date_stamp(&mut headers, wall);
    let age = freshness::initial_age(&headers, delay, wall);
    let terms = Terms::of(status, &headers, age, config.private);
    Entry {
        serial: 0,
        status,
        version,
        headers,
        body: Bytes::new(),
        terms,
        arrived: Instant::now(),
    }
}

impl Trip {
    pub(crate) fn new(layer: CacheLayer, ticket: Arc<Ticket>, lead: Option<Lead>) -> Self {
        Self { layer, ticket, lead, visit: None, superseded: None, cutoff: Cutoff::default() }
    }

    /// Tells the waiters, if any, how the trip went.
    pub(crate) fn land(&mut self, landing: Landing) {
        if let Some(old) = self.superseded.take() {
            self.ticket.discard(&old);
        }
        if let Some(lead) = self.lead.take() {
            self.layer.state().unshared.note(lead.key(), landing);
            lead.land(landing);
        }
    }

    /// A draft of `entry`, if it may be stored.
    pub(crate) fn draft(
        mut self,
        caller: &Caller,
        request: &HeaderMap,
        entry: &Entry,
    ) -> Option<Draft> {
        let core = &self.layer.core;
        let Some(selector) =
            storing::audience(request, entry.status, &entry.headers, &entry.terms, &core.config)
        else {
            self.land(Landing::Unshared);
            return None;
        };
        let variant = core.keying.variant(caller, &selector, request);
        let language = language::served(request, &entry.headers);
        let alias = core.keying.alias(caller, &selector, request, language);
        let entry =
            Entry { headers: storable_headers(&entry.headers), body: Bytes::new(), ..*entry };
        Some(Draft { trip: self, entry, selector, variant, alias })
    }

    /// Starts storing `response`, and says whether it did.
    pub(crate) fn store(
        mut self,
        caller: &Caller,
        request: &HeaderMap,
        response: &mut Response<Body>,
        delay: Duration,
    ) -> bool {
        let core = &self.layer.core;
        let headers = response.headers().clone();
        let entry = arrival(response.status(), response.version(), headers, delay, &core.config);
        let is_ours = Report::of(response.extensions()).source == Source::Fallback
            || response.extensions().get::<ErrorKind>().is_some();
        let is_success =
            core.observer.verdict(Outcome::Response(response)).health == Health::Success;
        // Only the upstream's own word makes a failure worth keeping.
        let is_wanted = is_success || entry.terms.is_stated();
        if is_ours || !is_wanted || self.cutoff.has_happened() {
            self.land(Landing::Alone);
            return false;
        }
        if response.extensions().get::<Redirected>().is_some() {
            self.land(Landing::Unshared);
            return false;
        }
        self.draft(caller, request, &entry).is_some_and(|draft| draft.fill(response.body_mut()))
    }
}

impl Draft {
    pub(crate) fn config(&self) -> &CacheConfig {
        &self.trip.layer.core.config
    }

    pub(crate) fn has_room(&self, more: usize) -> bool {
        self.trip.layer.state().has_room(more)
    }

    /// Counts `body` against the capacity until the cache and every caller have let go of it.
    pub(crate) fn track(&self, body: Bytes) -> Bytes {
        self.trip.layer.state().bodies.track(body)
    }

    pub(crate) fn release(&mut self, landing: Landing) {
        self.trip.land(landing);
    }

    /// Gives up on a body that broke or may be partial, and keeps the response that it would have replaced.
    pub(crate) fn abandon(&mut self) {
        self.trip.superseded = None;
        self.trip.land(Landing::Again);
    }

    pub(crate) fn deserted(&self) -> Option<impl Future<Output = ()> + use<>> {
        self.trip.lead.as_ref().map(Lead::deserted)
    }

    fn fill(mut self, body: &mut Body) -> bool {
        let declared =
            || fields::single(&self.entry.headers, &CONTENT_LENGTH).and_then(fields::number);
        let len = body.size_hint().exact().or_else(declared);
        let len = len.map(|len| usize::try_from(len).unwrap_or(usize::MAX));
        if len.is_some_and(|len| len > self.config().body_limit()) {
            self.release(Landing::Unshared);
            return false;
        }
        let room = len.unwrap_or(FIRST_ROOM.min(self.config().body_limit()));
        if !self.has_room(room) {
            self.release(Landing::Alone);
            return false;
        }
        if let Some(bytes) = body.as_bytes() {
            // These bytes may be a slice of something much larger.
            let bytes = self.track(Bytes::copy_from_slice(bytes));
            return self.commit(bytes);
        }
        let cost = room.saturating_add(self.entry.weight() + FILL_OVERHEAD);
        let Some(claim) = self.trip.layer.state().transit.claim(cost) else {
            self.release(Landing::Alone);
            return false;
        };
        *body = fill::start(std::mem::take(body), room, len.is_some(), claim, self);
        true
    }

    /// Stores the entry with `body`, and says whether it did.
    pub(crate) fn commit(mut self, body: Bytes) -> bool {
        if self.trip.cutoff.has_happened() {
            self.abandon();
            return false;
        }
        let Self { mut trip, entry, selector, variant, alias } = self;
        let Some(entry) = entry.complete(body) else {
            trip.land(Landing::Unshared);
            return false;
        };
        let is_fresh = entry.age(Instant::now()) < entry.terms.lifetime(&trip.layer.core.config);
        let found = Found { variant, entry: Arc::new(entry) };
        let stored = trip.ticket.put(&selector, found.clone(), alias);
        trip.land(if is_fresh { Landing::Again } else { Landing::Unshared });
        if stored {
            if let Some(visit) = trip.visit.take() {
                visit.save(&trip.layer, trip.ticket, &selector, &found);
            }
            trip.layer.emit(CacheEvent::Stored);
        }
        stored
    }
}
