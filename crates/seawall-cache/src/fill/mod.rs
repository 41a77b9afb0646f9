//! Takes a response from the upstream into the cache, while it streams to its caller.

mod buffer;
mod fetch;
mod pending;
mod pipe;
mod pump;

use bytes::Bytes;
use http::{HeaderMap, Response, header::CONTENT_LENGTH};
use http_body::Body as _;
use seawall_core::{Body, ErrorKind, Health, Outcome, Redirected, Report, Source};

pub(crate) use self::{fetch::Fetch, pending::PendingEntry};
use crate::{key::RequestKey, loads::LeaderResult, rules::fields, store::Entry};

/// What a fill costs beside its entry: its task and its bookkeeping.
const FILL_OVERHEAD: usize = 2048;

/// The room that a body of unknown length starts with. With none, a crowd of fills would all start,
/// and all run out of room.
const FIRST_ROOM: usize = 16 * 1024;

/// Starts storing `response`, whose head is `entry`, and says whether it did.
pub(crate) fn store(
    mut fetch: Fetch,
    key: &RequestKey,
    request: &HeaderMap,
    entry: &Entry,
    response: &mut Response<Body>,
) -> bool {
    let is_from_a_layer = Report::of(response.extensions()).source == Source::Fallback
        || response.extensions().get::<ErrorKind>().is_some();
    let health = fetch.state.observer.verdict(Outcome::Response(response)).health;
    // A failure is kept only if the upstream itself says for how long.
    let is_wanted = health == Health::Success || entry.freshness.is_stated();
    if is_from_a_layer || !is_wanted || fetch.cutoff.has_happened() {
        fetch.finish(LeaderResult::CallAlone);
        return false;
    }
    if response.extensions().get::<Redirected>().is_some() {
        fetch.finish(LeaderResult::Unshared);
        return false;
    }
    PendingEntry::new(fetch, key, request, entry)
        .is_some_and(|pending| store_body(pending, response.body_mut()))
}

/// Stores a complete `body` now, or puts a body in its place that is stored as it arrives.
fn store_body(mut pending: PendingEntry, body: &mut Body) -> bool {
    let (limit, budget) =
        (pending.fetch.state.config.body_limit(), &pending.fetch.state.store.budget);
    let declared =
        || fields::single(&pending.entry.headers, &CONTENT_LENGTH).and_then(fields::number);
    let len = body.size_hint().exact().or_else(declared);
    let len = len.map(|len| usize::try_from(len).unwrap_or(usize::MAX));
    let room = len.unwrap_or(FIRST_ROOM.min(limit));
    if room > limit {
        pending.fetch.finish(LeaderResult::Unshared);
        return false;
    }
    if budget.has_room(room) {
        if let Some(bytes) = body.as_bytes() {
            // These bytes may be a slice of something much larger.
            let bytes = budget.bodies.track(Bytes::copy_from_slice(bytes));
            return pending.commit(bytes);
        }
        let cost = room.saturating_add(pending.entry.weight() + FILL_OVERHEAD);
        if let Some(claim) = budget.transit.claim(cost) {
            *body = pump::start(std::mem::take(body), room, len.is_some(), claim, pending);
            return true;
        }
    }
    pending.fetch.finish(LeaderResult::CallAlone);
    false
}
