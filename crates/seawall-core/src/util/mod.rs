//! Tools that know nothing of HTTP or of layers.

mod moment;
mod origin_id;
mod shared;
pub mod sync;
mod timer;

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll},
};

pub use self::{
    moment::{Moment, after},
    origin_id::OriginId,
    shared::Shared,
    timer::PooledTimer,
};

/// A future whose type is hidden.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Spends some of the task's budget, and is pending once that is gone. A call that can end without
/// ever waiting does this first, or a loop of such calls would keep other tasks from running.
#[inline]
pub fn cooperate(cx: &mut Context<'_>) -> Poll<()> {
    tokio::task::coop::poll_proceed(cx).map(|budget| budget.made_progress())
}

/// Gives `value` as a `T` if that is its type. The compiler decides which, so this costs nothing.
#[inline]
pub(crate) fn cast<T: 'static, U: 'static>(value: U) -> Result<T, U> {
    let mut slot = Some(value);
    let cast = (&mut slot as &mut dyn Any).downcast_mut::<Option<T>>().and_then(Option::take);
    match (cast, slot) {
        (Some(cast), _) => Ok(cast),
        (None, Some(value)) => Err(value),
        (None, None) => unreachable!("the value is taken only by a cast that succeeds"),
    }
}

/// Runs a closure when it is dropped, which also happens in a panic.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        (self.0)();
    }
}
