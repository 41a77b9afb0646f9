//! The context of the call in progress: its deadline, its cancellation token and its attempt.
//!
//! A layer publishes the context while it calls or polls the service beneath it, and takes it back
//! afterwards. Nothing is added to the request, so this allocates nothing and also serves calls that
//! are not HTTP. A task that the callee spawns is outside the context: read [`deadline`] or
//! [`cancellation`] first, and move them in.

mod caller;
mod captured;
mod cutoff;
mod deadline;
mod detached;
mod itinerary;
mod recall;

use std::{cell::Cell, mem::ManuallyDrop, sync::Arc, time::Duration};

use tokio::time::Instant;
pub use tokio_util::sync::CancellationToken;

use self::caller::Position;
#[doc(hidden)]
pub use self::{
    caller::{Above, Caller, Notes, note_awaited},
    captured::Captured,
    cutoff::{Cutoff, Watched},
    deadline::{Deadline, DeadlineScope},
    detached::{Detached, DetachedTracker},
    itinerary::{EndpointId, Itinerary, Prospect, SharedItinerary},
    recall::recall,
};
pub(crate) use self::{
    caller::{Phase, Scope},
    recall::is_recalled,
};
use crate::util::Moment;

struct Context {
    deadline: Cell<Deadline>,
    /// When the innermost timeout began, while it is calling its inner service; otherwise zero.
    called_at: Cell<Moment>,
    /// The innermost timeout's token. It is made when the work first asks for it.
    token: Cell<Option<CancellationToken>>,
    /// Where a timeout reports a late result, while a cache watches the work.
    cutoff: Cell<Option<Arc<cutoff::Signs>>>,
    position: Cell<Position>,
    /// What the layers beneath the innermost one have told it during this call or poll.
    notes: Cell<Option<Box<Notes>>>,
    is_recalled: Cell<bool>,
}

thread_local! {
    // Whoever publishes a value takes it back, so there is nothing to drop when the thread ends.
    static CONTEXT: ManuallyDrop<Context> = const {
        ManuallyDrop::new(Context {
            deadline: Cell::new(Deadline::NONE),
            called_at: Cell::new(Moment::ZERO),
            token: Cell::new(None),
            cutoff: Cell::new(None),
            position: Cell::new(Position::OUTSIDE),
            notes: Cell::new(None),
            is_recalled: Cell::new(false),
        })
    };
}

/// Copies a field of the context, by way of `value`.
///
/// If `with` returned the copy, its spare bits would be checked for an error that cannot happen. That
/// check can panic, so the compiler would keep a copy of every request and future in reach of it.
#[inline]
fn read<T: Copy>(field: impl FnOnce(&Context) -> &Cell<T>, mut value: T) -> T {
    CONTEXT.with(|context| value = field(context).get());
    value
}

/// When the call in progress must have its answer, if a timeout encloses it.
#[inline]
pub fn deadline() -> Option<Instant> {
    Some(Deadline::current()).filter(Deadline::is_set).map(|deadline| deadline.at.into())
}

/// When a call reached the layer whose `call` is running.
///
/// Beneath a timeout this is that timeout's reading of the clock, which saves some 25 ns a layer. It
/// is early by whatever the layers in between took, so no deadline may be counted from it.
#[doc(hidden)]
#[inline]
pub fn arrival() -> Moment {
    match CONTEXT.with(|context| context.called_at.get()) {
        Moment::ZERO => Moment::now(),
        called_at => called_at,
    }
}

/// How long the call in progress has left, if a timeout encloses it.
pub fn time_left() -> Option<Duration> {
    deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

/// Whether the call in progress is out of time, so that no attempt may start.
pub fn has_passed() -> bool {
    time_left().is_some_and(|left| left.is_zero())
}

/// A token that is cancelled when the call in progress passes its deadline or is dropped, or when
/// its response body fails or is dropped unfinished. Outside a timeout it is never cancelled.
pub fn cancellation() -> CancellationToken {
    if !Deadline::current().is_set() {
        return CancellationToken::new();
    }
    CONTEXT.with(|context| {
        let token = context.token.take().unwrap_or_default();
        context.token.set(Some(token.clone()));
        token
    })
}

/// Which attempt of the call is in progress, from 1.
#[inline]
pub fn attempt() -> u32 {
    CONTEXT.with(|context| context.position.get().attempt)
}
