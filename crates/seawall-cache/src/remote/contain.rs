//! Keeps a tier's panics and hangs from the call that asked it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    time::Duration,
};

use futures_util::FutureExt;
use seawall_core::BoxError;
use tokio::time::timeout;

/// A panic's own message stays out of the error, since it may hold anything.
pub(super) const PANICKED: &str = "the tier panicked";

/// Runs `call` for at most `limit`, and turns a hang or a panic into an error.
pub(super) async fn contain<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let mut owner = QuietDrop(None);
    let call = AssertUnwindSafe(owner.0.insert(Box::pin(call))).catch_unwind();
    let ended = timeout(limit, call).await.map_err(|_| format!("no answer within {limit:?}"))?;
    ended.map_err(|_| PANICKED)?
}

/// Owns a future whose destructor may panic.
struct QuietDrop<F>(Option<Pin<Box<F>>>);

impl<F> Drop for QuietDrop<F> {
    fn drop(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(self.0.take())));
    }
}
