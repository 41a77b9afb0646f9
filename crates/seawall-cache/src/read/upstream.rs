use std::marker::PhantomData;

use http::{Request, Response};
use seawall_core::{Body, Deferred, Error, Inner, IntoAnswer, ReplayBody};

/// The inner service, behind a trait that spares the code of a miss its long bounds.
pub(crate) trait Upstream: Send + 'static {
    fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<Self>;
}

pub(crate) struct InnerUpstream<S, B>(Deferred<S>, PhantomData<fn(B)>);

impl<S: Clone, B> InnerUpstream<S, B> {
    pub(crate) fn new(inner: &S) -> Self {
        Self(Deferred::new(inner), PhantomData)
    }
}

impl<S, B> Upstream for InnerUpstream<S, B>
where
    S: Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>, Future: Send>
        + Send
        + 'static,
    B: ReplayBody,
{
    fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<S, B> {
        self.0.call(request.map(B::rebuild))
    }
}
