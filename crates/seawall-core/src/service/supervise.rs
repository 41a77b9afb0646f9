//! What is the same for every call that a layer refuses or keeps waiting.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Poll, ready},
    time::Duration,
};

use super::admit::Admission;
use crate::{
    error::{Error, ErrorKind},
    observe::Observer,
    request::Call,
    util::{BoxFuture, OriginId},
};

impl<P: 'static> Admission<P> {
    /// Ends a wait when `observer`'s layer is shut down, and [announces](Observer::announce) any
    /// refusal with the origin of `request`. A call that is admitted pays nothing for this.
    #[inline]
    #[must_use]
    pub fn supervised(self, observer: &Observer, request: &impl Call) -> Self {
        self.supervised_with_grace(observer, request, Duration::ZERO)
    }

    /// As [`supervised`](Self::supervised), but a wait may go on for `grace` during a shutdown.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn supervised_with_grace(
        self,
        observer: &Observer,
        request: &impl Call,
        grace: Duration,
    ) -> Self {
        match self {
            Self::Admitted(_) => self,
            _ => self.supervise(observer, request, grace),
        }
    }

    #[cold]
    fn supervise(self, observer: &Observer, request: &impl Call, grace: Duration) -> Self {
        let origin = OriginId::of(request);
        match self {
            Self::Admitted(_) => self,
            Self::Refused(refusal) => Self::Refused(observer.announce(origin, refusal)),
            Self::Waiting(permit) => {
                Self::Waiting(Box::pin(wait(permit, observer.clone(), origin, grace)))
            }
        }
    }
}

async fn wait<P>(
    mut permit: BoxFuture<Result<P, Error>>,
    observer: Observer,
    origin: OriginId,
    grace: Duration,
) -> Result<P, Error> {
    let mut shutdown = pin!(async {
        observer.shutdown.clone().begun().await;
        if !grace.is_zero() {
            tokio::time::sleep(grace).await;
        }
    });
    let admitted = poll_fn(|cx| match permit.as_mut().poll(cx) {
        Poll::Pending => {
            ready!(shutdown.as_mut().poll(cx));
            Poll::Ready(Err(observer.refusal(ErrorKind::ShuttingDown, None)))
        }
        ready => ready,
    });
    // An error without a layer's name is no refusal of this one's.
    admitted
        .await
        .map_err(|it| if it.layer().is_some() { observer.announce(origin, it) } else { it })
}
