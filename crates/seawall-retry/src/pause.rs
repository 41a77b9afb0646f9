//! What happens between two attempts.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use http::{StatusCode, request::Parts};
use seawall_core::{Answer, BoxError, Error, attempts::drain, deadline::after, settings::Callback};
use tokio::time::{Instant, sleep_until};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub(crate) type Prepare =
    dyn Fn(Parts, NextAttempt) -> BoxFuture<Result<Parts, BoxError>> + Send + Sync;

/// The attempt that [`before_retry`](crate::RetryConfig::before_retry) prepares.
#[derive(Clone)]
#[non_exhaustive]
pub struct NextAttempt {
    /// Its number, from 2.
    pub number: u32,
    /// The status of the attempt before it, if that got a response.
    pub last_status: Option<StatusCode>,
    /// The request's body, unless that is a stream.
    pub body: Option<Bytes>,
}

impl std::fmt::Debug for NextAttempt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NextAttempt").field("number", &self.number).finish_non_exhaustive()
    }
}

pub(crate) struct Paused<A> {
    /// The failed result, if it could be kept.
    pub(crate) last: Option<Result<A, Error>>,
    pub(crate) head: Option<Result<Box<Parts>, BoxError>>,
}

/// What few pauses need is boxed, since every call that waits to be retried holds one of these.
pub(crate) async fn pause<A: Answer>(
    mut failed: Result<A, Error>,
    wait: Duration,
    prepare: Option<Box<(Callback<Prepare>, Parts, NextAttempt)>>,
) -> Paused<A> {
    let until = after(Instant::now(), wait);
    let is_streaming = failed.as_mut().is_ok_and(|answer| answer.streaming().is_some());
    let last = match failed {
        Ok(answer) if is_streaming => Box::pin(drain(answer, wait)).await.map(Ok),
        failed => Some(failed),
    };
    if wait.is_zero() {
        tokio::task::yield_now().await;
    } else {
        sleep_until(until).await;
    }
    let head = match prepare.map(|it| it.0(it.1, it.2)) {
        Some(preparing) => Some(preparing.await.map(Box::new)),
        None => None,
    };
    Paused { last, head }
}
