use std::{future::ready, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use seawall_core::{
    Body, BoxError, Dispatch, GiveUp, Inner, IntoAnswer, Overrides, Replay, ReplayBody,
    SavedRequest, config::Callback,
};

use crate::{
    Failure, Substitute,
    substitute::{Answering, Function, Kind, erase, resend},
};

/// A substitute for HTTP requests with any body: a fixed response, a function or a second service.
#[derive(Clone, Debug)]
pub struct Http {
    kind: Kind,
    answer: Function<Request<Body>, Response<Body>>,
}

pub(crate) type HttpAnswer = Answering<Response<Body>>;

impl Http {
    pub(crate) fn fixed(
        status: StatusCode,
        content_type: Option<HeaderValue>,
        body: Bytes,
    ) -> Self {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.extend(content_type.map(|value| (CONTENT_TYPE, value)));
        // A cache further out would otherwise go on serving this after the upstream is back.
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        let function = move |_, _| ready(Ok(response.clone().map(Body::from)));
        let kind = if status.as_u16() < 400 { Kind::Success } else { Kind::Value };
        Self { kind, ..Self::function(function) }
    }

    pub(crate) fn function<F, T>(
        function: impl Fn(Request<Body>, Failure) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
        T: IntoAnswer<Answer = Response<Body>> + 'static,
    {
        Self { kind: Kind::Function, answer: erase(function, T::into_answer) }
    }

    pub(crate) fn service<S>(backup: S) -> Self
    where
        S: Inner<Request<Body>, Future: Send> + Send + Sync + 'static,
        S::Response: IntoAnswer<Answer = Response<Body>>,
    {
        let send = move |request, _| -> Answering<_> {
            Box::pin(Dispatch::new(&mut backup.clone(), request))
        };
        Self { kind: Kind::Service, answer: Callback(Arc::new(send)) }
    }

    pub(crate) fn bounded_by(
        self,
        bound: impl Fn(Option<Overrides>, HttpAnswer) -> HttpAnswer + Send + Sync + 'static,
    ) -> Self {
        let Self { kind, answer } = self;
        let bounded = move |request: Request<Body>, failure| {
            bound(request.extensions().get().copied(), answer(request, failure))
        };
        Self { kind, answer: Callback(Arc::new(bounded)) }
    }
}

impl<B: ReplayBody> Substitute<Request<B>> for Http {
    type Answer = Response<Body>;
    type Saved = Option<SavedRequest>;
    type Request = Request<Body>;
    type Future = Answering<Response<Body>>;

    fn kind(&self) -> Kind {
        self.kind
    }

    #[inline]
    fn save(&self, request: &mut Request<B>, limit: usize) -> Self::Saved {
        matches!(self.kind, Kind::Function | Kind::Service).then(|| request.save(limit))
    }

    fn restore(&self, saved: Self::Saved, can_resend: bool) -> Result<Request<Body>, GiveUp> {
        match saved {
            Some(saved) if self.kind == Kind::Service => resend(&saved, can_resend),
            Some(saved) => Ok(Request::restore_head(&saved)),
            None => Ok(Request::default()),
        }
    }

    fn answer(&self, request: Request<Body>, failure: Failure) -> Self::Future {
        (self.answer)(request, failure)
    }
}
