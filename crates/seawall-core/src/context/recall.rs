//! Takes back an attempt that is waiting for one endpoint, so that it can go to another.
//!
//! Dropping the attempt would do that too. But the layer in which it waits ends it with a refusal,
//! and only that proves that the request was not sent.

use super::CONTEXT;
use crate::util::OnDrop;

/// Runs `poll` on an attempt that has just been noted as held up, so that it is refused.
pub fn recall<T>(poll: impl FnOnce() -> T) -> T {
    let set = |is_recalled| CONTEXT.with(|context| context.is_recalled.set(is_recalled));
    set(true);
    let _leave = OnDrop(|| set(false));
    poll()
}

pub(crate) fn is_recalled() -> bool {
    CONTEXT.with(|context| context.is_recalled.get())
}
