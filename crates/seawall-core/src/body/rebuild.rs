use std::mem;

use bytes::Bytes;
use http_body_util::{
    BodyExt, Empty, Full,
    combinators::{BoxBody, UnsyncBoxBody},
};

use super::Body;
use crate::{BoxError, Error};

/// A request body that can be taken apart and built again, so that the request can be resent while
/// the inner service keeps its own body type.
#[diagnostic::on_unimplemented(
    message = "a request body of type `{Self}` cannot be sent a second time",
    label = "Retry, Hedge, Fallback and Pipeline need to rebuild this body",
    note = "convert the body first: `request.map(seawall::Body::new)`",
    note = "for axum's, reqwest's or tonic's body, turn on the feature `axum`, `reqwest` or `tonic`"
)]
pub trait ReplayBody: Sized + Send + 'static {
    /// Takes the content out.
    fn take(&mut self) -> Body;

    /// Builds a body with this content. If [`take`](Self::take) only gives bodies that are all in
    /// memory, then so is `content`.
    fn rebuild(content: Body) -> Self;
}

macro_rules! replay_body {
    ($($(#[$attr:meta])* $body:ty: $take:expr, $rebuild:expr;)*) => {$(
        $(#[$attr])*
        impl ReplayBody for $body {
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
fn bytes(content: Body) -> Bytes {
    match content.0 {
        super::Kind::Whole(bytes) => bytes,
        super::Kind::Stream(_) => Bytes::new(),
    }
}

replay_body! {
    Body: |body| body, |body| body;
    (): |()| Body::empty(), drop;
    Empty<Bytes>: |_| Body::empty(), |_| Empty::new();
    Full<Bytes>: Body::new, |body| Full::new(bytes(body));
    Bytes: Body::from, bytes;
    Vec<u8>: Body::from, |body| bytes(body).into();
    String: Body::from, |body| String::from_utf8_lossy(&bytes(body)).into_owned();
    #[cfg(feature = "axum")]
    axum::body::Body: Body::new, axum::body::Body::new;
    #[cfg(feature = "tonic")]
    tonic::body::Body: Body::new, tonic::body::Body::new;
    // reqwest follows a 307 only with a body that it was given as bytes.
    #[cfg(feature = "reqwest")]
    reqwest::Body: Body::new, |body: Body| match body.as_bytes() {
        Some(_) => bytes(body).into(),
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
