use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project_lite::pin_project;
use seawall_core::Error;

pin_project! {
    /// The future `F` of a service `S` that does nothing with a request but refuse or forward it.
    pub(crate) struct PassOn<S, F> {
        #[pin]
        future: F,
        service: PhantomData<fn() -> S>,
    }
}

impl<S, F> PassOn<S, F> {
    #[inline]
    pub(crate) fn new(future: F) -> Self {
        Self { future, service: PhantomData }
    }
}

impl<S, F: Future<Output = Result<T, Error>>, T> Future for PassOn<S, F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.project().future.poll(cx).map_err(Error::passed_on_by::<S>)
    }
}
