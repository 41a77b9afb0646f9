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
    pub(crate) head: Option<Result<Parts, BoxError>>,
}

pub(crate) async fn pause<A: Answer>(
    failed: Result<A, Error>,
    wait: Duration,
    prepare: Option<(Callback<Prepare>, Parts, NextAttempt)>,
) -> Paused<A> {
    let until = after(Instant::now(), wait);
    let last = match failed {
        Ok(answer) => drain(answer, wait).await.map(Ok),
        Err(error) => Some(Err(error)),
    };
    if wait.is_zero() {
        tokio::task::yield_now().await;
    } else {
        sleep_until(until).await;
    }
    let head = match prepare {
        Some((prepare, head, next)) => Some(prepare(head, next).await),
        None => None,
    };
    Paused { last, head }
}
