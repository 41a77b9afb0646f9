//! Lets a `'static` pipeline run work that borrows: its attempts are handed back to the caller's task.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures_util::{FutureExt, StreamExt, future::Map, stream::FuturesUnordered};
use seawall_core::{Error, Verdict, deadline::Carried, sync::Mutex};
use tokio::sync::oneshot::{self, error::RecvError};
use tower_service::Service;
use tracing::Span;

struct Attempt<R, A> {
    request: R,
    reply: oneshot::Sender<Result<A, Error>>,
    carried: Carried,
    span: Span,
}

/// The attempts of one call that have yet to start. A channel would set aside room for dozens, and
/// wake the caller's task for those that it has made itself.
struct Queue<R, A> {
    attempts: VecDeque<Attempt<R, A>>,
    /// The caller's, unless it is being polled and so is about to look here.
    waker: Option<Waker>,
    is_closed: bool,
}

/// The service at the bottom of the pipeline.
pub(crate) struct Relay<R, A>(Arc<Mutex<Queue<R, A>>>);

/// The caller's end of the queue. Once it is dropped, attempts fail.
struct Inbox<R, A>(Relay<R, A>);

impl<R, A> Inbox<R, A> {
    /// Promises to call [`next`](Self::next), so that an attempt need wake nobody until then.
    fn attend(&self) {
        let _waker = self.0.0.lock().waker.take();
    }

    /// The next attempt. If there is none, the task is woken when there is.
    fn next(&self, cx: &Context<'_>) -> Option<Attempt<R, A>> {
        let waker = cx.waker().clone();
        let mut queue = self.0.0.lock();
        let next = queue.attempts.pop_front();
        let _unused = if next.is_none() { queue.waker.replace(waker) } else { Some(waker) };
        drop(queue);
        next
    }
}

impl<R, A> Drop for Inbox<R, A> {
    fn drop(&mut self) {
        let mut queue = self.0.0.lock();
        queue.is_closed = true;
        let _left = (mem::take(&mut queue.attempts), queue.waker.take());
        drop(queue);
    }
}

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
        let attempt =
            Attempt { request, reply, carried: Carried::capture(), span: Span::current() };
        let mut queue = self.0.lock();
        if !queue.is_closed {
            queue.attempts.push_back(attempt);
        }
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        replied.map(|replied| {
            let left = || Error::new("the caller that would make this attempt has left");
            replied.unwrap_or_else(|_| Err(left().with_verdict(Verdict::IGNORE)))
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
    let queue = Queue { attempts: VecDeque::with_capacity(1), waker: None, is_closed: false };
    let inbox = Inbox(Relay(Arc::new(Mutex::new(queue))));
    let mut call = pin!(call(inbox.0.clone()));
    // Only attempts that overlap need the set, which allocates.
    let (mut first, mut others) = (pin!(None), None::<FuturesUnordered<_>>);
    poll_fn(|cx| {
        loop {
            inbox.attend();
            if let Poll::Ready(output) = call.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            while let Some(Attempt { request, reply, mut carried, span }) = inbox.next(cx) {
                if !reply.is_closed() {
                    // In line, the work would be in this future several times over, and so on the
                    // stack of whatever awaits it.
                    let work = span.in_scope(|| carried.enter(|| Box::pin(attempt(request))));
                    let work = run(work, reply, carried, span);
                    match first.is_none() {
                        true => first.set(Some(work)),
                        false => others.get_or_insert_default().push(work),
                    }
                }
            }
            if first.as_mut().as_pin_mut().is_some_and(|work| work.poll(cx).is_ready()) {
                first.set(None);
            } else if others.as_mut().map(|others| others.poll_next_unpin(cx))
                != Some(Poll::Ready(Some(())))
            {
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
    mut carried: Carried,
    span: Span,
) {
    let output = poll_fn(|cx| match reply.poll_closed(cx) {
        Poll::Ready(()) => Poll::Ready(None),
        Poll::Pending => span.in_scope(|| carried.enter(|| work.as_mut().poll(cx))).map(Some),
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
