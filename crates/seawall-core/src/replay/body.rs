use std::mem;

use bytes::Bytes;
use http_body_util::{
    BodyExt, Empty, Full,
    combinators::{BoxBody, UnsyncBoxBody},
};

use crate::{
    body::Body,
    error::{BoxError, Error},
};

/// A request body that can be taken apart and built again, so that the request can be resent while
/// the inner service keeps its own body type.
#[diagnostic::on_unimplemented(
    message = "a request body of type `{Self}` cannot be sent a second time",
    label = "Retry, Hedge, Fallback and Pipeline need to rebuild this body",
    note = "convert the body first: `request.map(seawall::Body::new)`",
    note = "in another library's client, such as kube's, use `pipeline.for_library()`",
    note = "for axum's, reqwest's or tonic's body, turn on the feature `axum`, `reqwest` or `tonic`"
)]
pub trait ReplayBody: Sized + Send + 'static {
    /// Whether it is known to have no content, which spares taking it apart.
    fn is_empty(&self) -> bool {
        false
    }

    /// Takes the content out.
    fn take(&mut self) -> Body;

    /// Builds a body with this content. If [`take`](Self::take) only gives bodies that are all in
    /// memory, then so is `content`.
    fn rebuild(content: Body) -> Self;
}

macro_rules! replay_body {
    ($($(#[$attr:meta])* $body:ty: $is_empty:expr, $take:expr, $rebuild:expr;)*) => {$(
        $(#[$attr])*
        impl ReplayBody for $body {
            #[inline]
            fn is_empty(&self) -> bool {
                $is_empty(self)
            }

            #[inline]
            fn take(&mut self) -> Body {
                $take(mem::take(self))
            }

            #[inline]
            fn rebuild(content: Body) -> Self {
                $rebuild(content)
            }
        }
    )*};
}

#[inline]
fn has_ended(body: &impl http_body::Body) -> bool {
    body.is_end_stream()
}

replay_body! {
    Body: |body: &Body| body.as_bytes().is_some_and(Bytes::is_empty), |body| body, |body| body;
    (): |_| true, |()| Body::empty(), drop;
    Empty<Bytes>: |_| true, |_| Body::empty(), |_| Empty::new();
    Full<Bytes>: has_ended, Body::new, |body: Body| Full::new(body.into_bytes());
    Bytes: Bytes::is_empty, Body::from, Body::into_bytes;
    Vec<u8>: Vec::is_empty, Body::from, |body: Body| body.into_bytes().into();
    String: String::is_empty, Body::from, |body: Body| String::from_utf8_lossy(&body.into_bytes()).into_owned();
    #[cfg(feature = "axum")]
    axum::body::Body: has_ended, Body::new, axum::body::Body::new;
    #[cfg(feature = "tonic")]
    tonic::body::Body: has_ended, Body::new, tonic::body::Body::new;
    // reqwest follows a 307 only with a body that it was given as bytes.
    #[cfg(feature = "reqwest")]
    reqwest::Body: |body: &reqwest::Body| body.as_bytes() == Some(&[]), Body::new, |body: Body| match body.as_bytes() {
        Some(_) => body.into_bytes().into(),
        None => reqwest::Body::wrap(body),
    };
}

macro_rules! boxed_body {
    ($($boxed:ident),*) => {$(
        impl<E> ReplayBody for $boxed<Bytes, E>
        where
            E: From<Error> + Into<BoxError> + 'static,
        {
            fn take(&mut self) -> Body {
                Body::new(mem::take(self))
            }

            fn rebuild(content: Body) -> Self {
                Self::new(content.map_err(E::from))
            }
        }
    )*};
}

boxed_body!(BoxBody, UnsyncBoxBody);
