//! Tells a cache that work may have stopped early, so that its result may be partial.

use std::{
    cell::Cell,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;

use super::{CONTEXT, CancellationToken, has_passed};
use crate::util::OnDrop;

/// What the layers inside the watched work have reported.
///
/// It travels with the deadline, into nested pipelines and to other threads, because a result that
/// was built from a partial one is partial too.
#[derive(Debug, Default)]
pub(super) struct Signs {
    /// A timeout has let a late result through.
    is_late: AtomicBool,
    /// A part of the work needed its caller, which had left.
    lost_caller: AtomicBool,
}

/// Whether some work was told to stop before it had finished, by a timeout around it or inside it.
#[derive(Debug, Default)]
pub struct Cutoff {
    is_late: bool,
    lost_caller: bool,
    /// The token of the timeout around the work, if anything asked for it.
    token: Option<CancellationToken>,
}

impl Cutoff {
    /// Starts work, whose future then gives its output with what happened to it.
    pub fn watch<F: Future>(start: impl FnOnce() -> F) -> Watched<F> {
        let mut signs = Some(Arc::default());
        let work = with_signs(&mut signs, start);
        Watched { work, signs, token: peek_token() }
    }

    /// Whether the work ended after its deadline, or its token has been cancelled. A response's body
    /// may still hold the token, so ask again when the body ends.
    pub fn has_happened(&self) -> bool {
        self.is_late || self.lost_caller()
    }

    /// Whether the work was stopped by its caller's leaving, while there was still time. Its result
    /// then says nothing about the upstream.
    pub fn lost_caller(&self) -> bool {
        let is_cancelled = self.token.as_ref().is_some_and(CancellationToken::is_cancelled);
        self.lost_caller || (is_cancelled && !self.is_late)
    }

    /// Reports that the work in progress cannot go on without its caller, which has left.
    pub fn note_lost_caller() {
        if let Some(signs) = current_signs() {
            signs.lost_caller.store(true, SeqCst);
        }
    }
}

pin_project! {
    /// The future of [`Cutoff::watch`].
    #[derive(Debug)]
    pub struct Watched<F> {
        #[pin]
        work: F,
        signs: Option<Arc<Signs>>,
        token: Option<CancellationToken>,
    }
}

impl<F: Future> Future for Watched<F> {
    type Output = (F::Output, Cutoff);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = with_signs(this.signs, || this.work.poll(cx));
        // Work that never took the token cannot stop for it, and may be worth storing after its
        // caller has left.
        if this.token.is_none() {
            *this.token = peek_token();
        }
        let output = ready!(polled);
        let signs = this.signs.take().unwrap_or_default();
        let cutoff = Cutoff {
            is_late: signs.is_late.load(SeqCst) || has_passed(),
            lost_caller: signs.lost_caller.load(SeqCst),
            token: this.token.take(),
        };
        note(|| cutoff.has_happened());
        Poll::Ready((output, cutoff))
    }
}

/// Tells the innermost [`Cutoff`] of a late result. With none, `is_late` is not run, which spares
/// a call without a cache a reading of the clock.
#[inline]
pub(super) fn note(is_late: impl FnOnce() -> bool) {
    if let Some(signs) = CONTEXT.with(|context| context.cutoff.take()) {
        note_in(signs, is_late);
    }
}

#[inline(never)]
fn note_in(signs: Arc<Signs>, is_late: impl FnOnce() -> bool) {
    if is_late() {
        signs.is_late.store(true, SeqCst);
    }
    CONTEXT.with(|context| context.cutoff.set(Some(signs)));
}

#[inline]
pub(super) fn current_signs() -> Option<Arc<Signs>> {
    CONTEXT.with(|context| peek(&context.cutoff))
}

/// Runs `work` with `signs` published. Meanwhile `signs` keeps those that were published before.
pub(super) fn with_signs<T>(signs: &mut Option<Arc<Signs>>, work: impl FnOnce() -> T) -> T {
    let signs = Cell::from_mut(signs);
    let swap = || CONTEXT.with(|context| context.cutoff.swap(signs));
    swap();
    let _leave = OnDrop(swap);
    work()
}

/// The innermost timeout's token, if some work has asked for it.
fn peek_token() -> Option<CancellationToken> {
    CONTEXT.with(|context| peek(&context.token))
}

#[inline]
fn peek<T: Clone>(cell: &Cell<Option<T>>) -> Option<T> {
    let value = cell.take()?;
    cell.set(Some(value.clone()));
    Some(value)
}
