//! Lets a `'static` pipeline run work that borrows: its attempts are handed back to the caller's task.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt, future::Map, stream::FuturesUnordered};
use seawall_core::{
    Error, Verdict,
    context::{Captured, Cutoff},
};
use tokio::sync::{
    mpsc,
    oneshot::{self, error::RecvError},
};
use tower_service::Service;
use tracing::Span;

/// An attempt that the pipeline wants made.
struct Job<R, A> {
    request: R,
    reply: oneshot::Sender<Result<A, Error>>,
    context: Captured,
    span: Span,
}

/// The service at the bottom of the pipeline. Its queue holds at most the attempts of one call.
pub(crate) struct Relay<R, A>(mpsc::UnboundedSender<Box<Job<R, A>>>);

impl<R, A> Clone for Relay<R, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R, A: Send + 'static> Service<R> for Relay<R, A> {
    type Response = A;
    type Error = Error;
    type Future = Map<
        oneshot::Receiver<Result<A, Error>>,
        fn(Result<Result<A, Error>, RecvError>) -> Result<A, Error>,
    >;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (reply, replied) = oneshot::channel();
        let job = Job { request, reply, context: Captured::current(), span: Span::current() };
        let _ = self.0.send(Box::new(job));
        replied.map(|replied| {
            replied.unwrap_or_else(|_| {
                // A cache may have kept the call alive for other callers. One of them must take over.
                Cutoff::note_lost_caller();
                let left = Error::new("the caller that would make this attempt has left");
                Err(left.with_verdict(Verdict::IGNORE))
            })
        })
    }
}

/// Runs the future that `call` makes from a relay, and `attempt` for each request that reaches it.
pub(crate) async fn relay<R, A, C, F>(
    call: impl FnOnce(Relay<R, A>) -> C,
    mut attempt: impl FnMut(R) -> F,
) -> C::Output
where
    C: Future,
    F: Future<Output = Result<A, Error>>,
{
    let (sender, mut jobs) = mpsc::unbounded_channel();
    let mut call = pin!(call(Relay(sender)));
    let mut running = FuturesUnordered::new();
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = call.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            while let Poll::Ready(Some(job)) = jobs.poll_recv(cx) {
                let Job { request, reply, mut context, span } = *job;
                if !reply.is_closed() {
                    // Unboxed, large work would be copied across the stack several times over.
                    let work = span.in_scope(|| context.enter(|| Box::pin(attempt(request))));
                    running.push(run(work, reply, context, span));
                }
            }
            if running.poll_next_unpin(cx) != Poll::Ready(Some(())) {
                return Poll::Pending;
            }
        }
    })
    .await
}

/// Runs `work` until it ends or the pipeline drops the attempt.
async fn run<F: Future>(
    mut work: Pin<Box<F>>,
    mut reply: oneshot::Sender<F::Output>,
    mut context: Captured,
    span: Span,
) {
    let output = poll_fn(|cx| match reply.poll_closed(cx) {
        Poll::Ready(()) => Poll::Ready(None),
        Poll::Pending => span.in_scope(|| context.enter(|| work.as_mut().poll(cx))).map(Some),
    });
    if let Some(output) = output.await {
        let _ = reply.send(output);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    async fn after(seconds: u64) -> Result<u64, Error> {
        sleep(Duration::from_secs(seconds)).await;
        Ok(seconds)
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_that_overlap_run_together() {
        let began = Instant::now();
        let call = |mut relay: Relay<_, _>| join_all([2, 3, 1].map(|seconds| relay.call(seconds)));
        let answers = relay(call, after).await.into_iter().map(Result::unwrap);
        assert!(answers.eq([2, 3, 1]));
        assert_eq!(began.elapsed(), Duration::from_secs(3));
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_from_another_task_wakes_the_caller() {
        let began = Instant::now();
        let call = |mut relay: Relay<_, _>| {
            tokio::spawn(async move {
                let first = relay.call(1).await?;
                relay.call(first).await
            })
        };
        let answer = timeout(Duration::from_secs(60), relay(call, after)).await;
        assert_eq!(answer.unwrap().unwrap().unwrap(), 1);
        assert_eq!(began.elapsed(), Duration::from_secs(2));
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_fail_once_the_caller_has_left() {
        let call = |mut relay: Relay<_, _>| std::future::ready((relay.call(1), relay));
        let (queued, mut kept) = relay(call, after).await;
        for attempt in [queued, kept.call(1)] {
            timeout(Duration::from_secs(60), attempt).await.unwrap().unwrap_err();
        }
    }
}
