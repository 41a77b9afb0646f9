//! Turns the Redis client's panics and hangs into errors.

use std::{io, panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;

/// Turns a panic in the Redis client, or beneath it, into an error.
pub(crate) async fn catching<T, E: From<io::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    ended.map_err(|_| io::Error::other("the Redis client panicked"))?
}

/// Fails with an error that names `what` if `work` takes longer than `limit`.
pub(crate) async fn within<T, E: From<io::Error>>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("{what} took over {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}
