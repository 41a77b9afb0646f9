use std::sync::Arc;

use super::{CONTEXT, Deadline, DeadlineScope, Position, attempt, cancellation, cutoff};
use crate::util::OnDrop;

/// The deadline, token and attempt of a call, for work that is polled somewhere else.
#[derive(Debug)]
pub struct Captured {
    scope: DeadlineScope,
    attempt: u32,
    signs: Option<Arc<cutoff::Signs>>,
}

impl Captured {
    /// Captures the context of the call in progress.
    pub fn current() -> Self {
        let deadline = Deadline::current();
        let mut scope = DeadlineScope::of(deadline);
        scope.token = deadline.is_set().then(cancellation);
        Self { scope, attempt: attempt(), signs: cutoff::current_signs() }
    }

    /// Runs `work` with the captured context in force.
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let outer = Position::current();
        let publish = |position| CONTEXT.with(|context| context.position.set(position));
        publish(Position { attempt: self.attempt, ..outer });
        let _leave = OnDrop(|| publish(outer));
        let work = || cutoff::with_signs(&mut self.signs, work);
        if self.scope.token.is_some() { self.scope.enter(work) } else { work() }
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // Cancelling the token is up to the timeout that it came from.
        self.scope.take_token();
    }
}
