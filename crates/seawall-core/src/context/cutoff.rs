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

/// Is set once a timeout inside the watched work has let a late result through.
///
/// It travels with the deadline, into nested pipelines and to other threads, because a result that
/// was built from a partial one is partial too.
pub(super) type LateFlag = Arc<AtomicBool>;

/// Whether some work was told to stop before it had finished, by a timeout around it or inside it.
#[derive(Debug, Default)]
pub struct Cutoff {
    is_late: bool,
    /// The token of the timeout around the work, if anything asked for it.
    token: Option<CancellationToken>,
}

impl Cutoff {
    /// Starts work, whose future then gives its output with what happened to it.
    pub fn watch<F: Future>(start: impl FnOnce() -> F) -> Watched<F> {
        let mut flag = Some(LateFlag::default());
        let work = with_flag(&mut flag, start);
        Watched { work, flag, token: peek_token() }
    }

    /// Whether the work ended after its deadline, or its token has been cancelled. A response's body
    /// may still hold the token, so ask again when the body ends.
    pub fn has_happened(&self) -> bool {
        self.is_late || self.token.as_ref().is_some_and(CancellationToken::is_cancelled)
    }
}

pin_project! {
    /// The future of [`Cutoff::watch`].
    #[derive(Debug)]
    pub struct Watched<F> {
        #[pin]
        work: F,
        flag: Option<LateFlag>,
        token: Option<CancellationToken>,
    }
}

impl<F: Future> Future for Watched<F> {
    type Output = (F::Output, Cutoff);

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = with_flag(this.flag, || this.work.poll(cx));
        // Work that never took the token cannot stop for it, and may be worth storing after its
        // caller has left.
        if this.token.is_none() {
            *this.token = peek_token();
        }
        let output = ready!(polled);
        let is_late = this.flag.as_ref().is_some_and(|flag| flag.load(SeqCst)) || has_passed();
        let cutoff = Cutoff { is_late, token: this.token.take() };
        note(|| cutoff.has_happened());
        Poll::Ready((output, cutoff))
    }
}

/// Tells the innermost [`Cutoff`] of a late result. With none, `is_late` is not run, which spares
/// a call without a cache a reading of the clock.
#[inline]
pub(super) fn note(is_late: impl FnOnce() -> bool) {
    if let Some(flag) = current_flag().filter(|_| is_late()) {
        flag.store(true, SeqCst);
    }
}

#[inline]
pub(super) fn current_flag() -> Option<LateFlag> {
    CONTEXT.with(|context| peek(&context.late))
}

/// Runs `work` with `flag` published. Meanwhile `flag` keeps the one that was published before.
pub(super) fn with_flag<T>(flag: &mut Option<LateFlag>, work: impl FnOnce() -> T) -> T {
    let flag = Cell::from_mut(flag);
    let swap = || CONTEXT.with(|context| context.late.swap(flag));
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
