//! Lets a `'static` pipeline run work that borrows: its attempts are handed back to the caller's task.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use seawall_core::{Error, Verdict, deadline::Carried};
use tokio::sync::{mpsc, oneshot};
use tower_service::Service;
use tracing::Span;

struct Attempt<R, A> {
    request: R,
    reply: oneshot::Sender<Result<A, Error>>,
    carried: Carried,
    span: Span,
}

/// The service at the bottom of the pipeline. Its queue holds only the attempts of one call.
pub(crate) struct Relay<R, A>(mpsc::UnboundedSender<Attempt<R, A>>);

impl<R, A> Clone for Relay<R, A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R, A: Send + 'static> Service<R> for Relay<R, A> {
    type Response = A;
    type Error = Error;
    type Future = BoxFuture<'static, Result<A, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send(Attempt {
            request,
            reply,
            carried: Carried::capture(),
            span: Span::current(),
        });
        let left = |_| {
            Err(Error::new("the caller that would make this attempt has left")
                .with_verdict(Verdict::IGNORE))
        };
        Box::pin(async move { replied.await.unwrap_or_else(left) })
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
    let (sender, mut attempts) = mpsc::unbounded_channel();
    let mut call = pin!(call(Relay(sender)));
    let mut running = FuturesUnordered::new();
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = call.as_mut().poll(cx) {
                return Poll::Ready(output);
            }
            while let Poll::Ready(Some(next)) = attempts.poll_recv(cx) {
                let Attempt { request, reply, mut carried, span } = next;
                if !reply.is_closed() {
                    let work = span.in_scope(|| carried.enter(|| attempt(request)));
                    running.push(run(work, reply, carried, span));
                }
            }
            if !matches!(running.poll_next_unpin(cx), Poll::Ready(Some(()))) {
                return Poll::Pending;
            }
        }
    })
    .await
}

/// Runs `work` until it ends or the pipeline drops the attempt.
async fn run<F: Future>(
    work: F,
    mut reply: oneshot::Sender<F::Output>,
    mut carried: Carried,
    span: Span,
) {
    let mut work = pin!(work);
    let output = poll_fn(|cx| match reply.poll_closed(cx) {
        Poll::Ready(()) => Poll::Ready(None),
        Poll::Pending => span.in_scope(|| carried.enter(|| work.as_mut().poll(cx))).map(Some),
    });
    if let Some(output) = output.await {
        let _ = reply.send(output);
    }
}
