//! Keeps one call's attempts and abandoned work from reaching another call.
//!
//! The layers of one stack call each other from `call`. A pipeline that a handler starts is called
//! while the handler is being *polled*. So a layer belongs to the same call as the layers around it
//! only if it was called while one of them was calling.

use super::{CONTEXT, DetachedTracker, SharedItinerary};
use crate::util::{Moment, OriginId};

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) attempt: u32,
    pub(super) phase: Phase,
    pub(super) above: Above,
}

impl Position {
    pub(super) const OUTSIDE: Self =
        Self { attempt: 1, phase: Phase::Outside, above: Above::Nothing };

    #[inline]
    pub(super) fn current() -> Self {
        super::read(|context| &context.position, Self::OUTSIDE)
    }
}

/// The nearest layer above that decides how often, or where, a request is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Above {
    /// There is none.
    Nothing,
    /// It would resend, but the request or its settings allow one attempt only.
    SendsOnce,
    /// It has kept the request, to resend it after a failure.
    Retries,
    /// It has kept the request, and may resend it at any moment.
    Hedges,
    /// It has chosen an endpoint, and may have others.
    Endpoints,
}

/// What the innermost layer on this thread is doing with its inner service.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Outside,
    Calling,
    Polling,
}

/// What layers tell those above them before a call has its result.
#[derive(Debug, Default)]
pub struct Notes {
    /// How many attempts a retry has started.
    pub attempts: u32,
    /// Work that may run on after its caller has left.
    pub detached: Vec<DetachedTracker>,
    /// The attempt has outlasted its time and runs on. Only the next layer up is told.
    pub is_overdue: bool,
    /// The attempt is waiting for a permit, and so has not been sent.
    pub is_waiting: bool,
    /// It is waiting or was refused, for a reason that holds only for its origin.
    pub is_held_up: bool,
    /// Where the call has been, if a layer chose its endpoint.
    pub itinerary: Option<SharedItinerary>,
    /// The upstream that the work was waiting for after a deadline had passed, and when that was.
    awaited: Option<(OriginId, Moment)>,
}

impl Notes {
    /// The upstream that the work was still waiting for at `deadline`. One that ran into an earlier
    /// deadline of its own does not count.
    pub fn awaited_at(&self, deadline: Moment) -> Option<OriginId> {
        self.awaited.filter(|&(_, at)| at >= deadline).map(|(origin, _)| origin)
    }

    fn merge(&mut self, other: &Self) {
        self.attempts = self.attempts.max(other.attempts);
        self.detached.extend_from_slice(&other.detached);
        self.is_waiting |= other.is_waiting;
        self.is_held_up |= other.is_held_up;
        if other.itinerary.is_some() {
            self.itinerary.clone_from(&other.itinerary);
        }
        self.awaited = other.awaited.or(self.awaited);
    }
}

/// Whoever called a layer.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub(crate) is_layer: bool,
    /// The attempt that the caller is making.
    pub(crate) attempt: u32,
    /// What the caller, or a layer above it, does about resending.
    pub above: Above,
}

impl Caller {
    /// A caller that is no layer, and so starts a call of its own.
    pub(crate) const OUTSIDE: Self = Self { is_layer: false, attempt: 1, above: Above::Nothing };

    /// The caller of the layer whose `call` is running.
    #[inline]
    pub fn current() -> Self {
        let Position { attempt, phase, above } = Position::current();
        if phase == Phase::Calling {
            Self { is_layer: true, attempt, above }
        } else {
            Self::OUTSIDE
        }
    }

    /// Adds to the notes of the layers above, if they belong to the same call.
    pub fn tell(self, write: impl FnOnce(&mut Notes)) {
        CONTEXT.with(|context| {
            if self.is_layer && context.position.get().phase != Phase::Outside {
                let mut notes = context.notes.take().unwrap_or_default();
                write(&mut notes);
                context.notes.set(Some(notes));
            }
        });
    }

    /// Passes what the layers beneath `told` on to those above, and adds it to what is `kept`.
    #[cold]
    fn keep(self, kept: Option<Box<Notes>>, told: Box<Notes>) -> Box<Notes> {
        self.tell(|above| above.merge(&told));
        told.awaited.into_iter().for_each(tell_awaited);
        let Some(mut kept) = kept else { return told };
        kept.merge(&told);
        kept.is_overdue |= told.is_overdue;
        kept
    }
}

/// Call this when work is pending on `origin`. If the deadline has passed, a timeout is about to drop
/// the work, and its line in the log then names `origin`.
#[inline]
pub fn note_awaited(origin: impl FnOnce() -> OriginId) {
    if super::has_passed() {
        tell_awaited((origin(), Moment::now()));
    }
}

/// Like the deadline, this note crosses from one call to another, so that a handler's timeout can name
/// the upstream of a call that the handler made. The innermost layer knows best, and tells first.
#[cold]
fn tell_awaited(awaited: (OriginId, Moment)) {
    if awaited.0 != OriginId::NONE {
        Caller { is_layer: true, ..Caller::OUTSIDE }
            .tell(|notes| _ = notes.awaited.get_or_insert(awaited));
    }
}

/// Publishes the attempt to one call of an inner service, and collects the notes that come back.
pub(crate) struct Scope {
    // The caller's fields are spelled out, so that the flag after them makes no future larger.
    is_layer: bool,
    attempt: u32,
    above: Above,
    /// The outermost layer of a call cooperates with the scheduler for all of them.
    pub(crate) must_cooperate: bool,
    pub(crate) notes: Option<Box<Notes>>,
}

impl Scope {
    #[inline]
    pub(crate) fn new(Caller { is_layer, attempt, above }: Caller) -> Self {
        Self { is_layer, attempt, above, must_cooperate: !is_layer, notes: None }
    }

    #[inline]
    fn caller(&self) -> Caller {
        Caller { is_layer: self.is_layer, attempt: self.attempt, above: self.above }
    }

    /// Publishes the attempt until the result is dropped or given to [`leave`](Self::leave).
    #[inline]
    pub(crate) fn enter(&self, phase: Phase) -> Entered {
        let position = Position { attempt: self.attempt, phase, above: self.above };
        let outer = Position::current();
        CONTEXT.with(|context| context.position.set(position));
        Entered { outer, outer_notes: CONTEXT.with(|context| context.notes.take()) }
    }

    /// Takes the attempt back, and keeps what the layers beneath told meanwhile.
    #[inline]
    pub(crate) fn leave(&mut self, entered: Entered) {
        let told = CONTEXT.with(|context| context.notes.take());
        drop(entered);
        if let Some(told) = told {
            self.notes = Some(self.caller().keep(self.notes.take(), told));
        }
    }

    /// Tells the layer above, during a poll, that the attempt is overdue.
    pub(crate) fn tell_overdue(&self) {
        self.caller().tell(|above| above.is_overdue = true);
    }

    /// Runs `work`, which calls the inner service.
    #[inline]
    pub(crate) fn call<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.run(Phase::Calling, work)
    }

    /// Runs `work`, which polls the inner service's future.
    #[inline]
    pub(crate) fn poll<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.run(Phase::Polling, work)
    }

    #[inline]
    fn run<T>(&mut self, phase: Phase, work: impl FnOnce() -> T) -> T {
        let entered = self.enter(phase);
        let output = work();
        self.leave(entered);
        output
    }
}

/// What a [`Scope`] has replaced in the context. Dropping it puts that back, also in a panic.
pub(crate) struct Entered {
    outer: Position,
    outer_notes: Option<Box<Notes>>,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        let (outer, notes) = (self.outer, self.outer_notes.take());
        CONTEXT.with(|context| context.position.set(outer));
        drop(CONTEXT.with(|context| context.notes.replace(notes)));
    }
}
