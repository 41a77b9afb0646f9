use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project_lite::pin_project;
use seawall_core::{AnswerOf, Dispatch, Error, Inner, KeyHash, Outcome, Shared, deadline};
use tower_service::Service;

use crate::{limiter::Limiter, queue::Admission};

/// The limit that learns from the call's outcome, if it is adaptive.
type Adapts = Option<(Shared<Limiter>, KeyHash)>;

pin_project! {
    /// The future of [`RateLimit`](crate::RateLimit).
    pub struct ResponseFuture<S: Service<R>, R> {
        #[pin]
        call: Dispatch<S, R>,
        // Boxed so that a wait does not make every future large.
        waiting: Option<Box<Waiting<S, R>>>,
        adapts: Adapts,
    }
}

struct Waiting<S, R> {
    limiter: Shared<Limiter>,
    admission: Admission,
    inner: S,
    request: R,
}

impl<S: Service<R>, R> ResponseFuture<S, R> {
    #[inline]
    pub(crate) fn new(call: Dispatch<S, R>, adapts: Adapts) -> Self {
        Self { call, waiting: None, adapts }
    }

    pub(crate) fn waiting(
        limiter: Shared<Limiter>,
        admission: Admission,
        inner: S,
        request: R,
        adapts: Adapts,
    ) -> Self {
        let waiting = Some(Box::new(Waiting { limiter, admission, inner, request }));
        Self { call: Dispatch::idle(), waiting, adapts }
    }
}

impl<S: Inner<R>, R> Waiting<S, R> {
    fn start(mut self, admitted: Result<(), Error>) -> Dispatch<S, R> {
        match admitted {
            // A timer or a store can be later than it promised.
            Ok(()) if deadline::has_passed() => {
                Dispatch::failed(self.limiter.refuse(Duration::ZERO))
            }
            Ok(()) => Dispatch::new(&mut self.inner, self.request),
            Err(refusal) => Dispatch::failed(refusal),
        }
    }
}

impl<S: Inner<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<AnswerOf<S, R>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(waiting) = this.waiting {
            let admitted = ready!(waiting.admission.as_mut().poll(cx));
            if let Some(waiting) = this.waiting.take() {
                this.call.set(waiting.start(admitted));
            }
        }
        let result = ready!(this.call.poll(cx));
        if let Some((limiter, key)) = this.adapts {
            limiter.adapt(*key, Outcome::of(&result));
        }
        Poll::Ready(result)
    }
}

impl<S: Service<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("waiting", &self.waiting.is_some()).finish()
    }
}
