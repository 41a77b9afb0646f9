//! What the layers that make several attempts have in common.

use std::{mem, time::Duration};

use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use crate::{Answer, Body, Error, Report};

const DRAIN_BYTES: usize = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_millis(50);

/// Reads a failed response into memory, which frees its permits and its connection and still lets
/// the caller have it. One that takes over 64 KiB, 50 ms or `within` is dropped.
pub async fn drain<A: Answer>(mut answer: A, within: Duration) -> Option<A> {
    if let Some(response) = answer.streaming() {
        if within.is_zero() {
            return None;
        }
        let body = Limited::new(mem::take(response.body_mut()), DRAIN_BYTES);
        *response.body_mut() =
            Body::new(timeout(within.min(DRAIN_TIME), body.collect()).await.ok()?.ok()?);
    }
    Some(answer)
}

/// Records on a response or an error how many attempts it took.
pub fn counted<A: Answer>(result: Result<A, Error>, attempts: u32) -> Result<A, Error> {
    let mut answer = result.map_err(|error| error.with_attempts(attempts))?;
    if let Some(extensions) = answer.http_mut().map(http::Response::extensions_mut) {
        extensions.insert(Report::new(attempts, Report::of(extensions).source));
    }
    Ok(answer)
}
