use http::{Extensions, HeaderMap, HeaderName, Method, Uri, request::Parts};

use crate::request::Overrides;

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// What the layers need to know about a request.
#[diagnostic::on_unimplemented(
    message = "Seawall's layers do not know the request type `{Self}`",
    note = "they take an `http::Request`; for any other type, use `pipeline.plain()` or `seawall::PlainLayer`"
)]
pub trait Call: Sized {
    /// The head, if this is an HTTP request.
    fn head(&self) -> Option<Head<'_>> {
        None
    }

    /// Exchanges the head with `parts`, if this is an HTTP request.
    fn swap_head(&mut self, _parts: &mut Parts) {}

    /// Whether making this call twice does no more than making it once.
    fn is_idempotent(&self) -> bool;

    /// What this call asks the layers to do differently.
    #[inline]
    fn overrides(&self) -> Option<&Overrides> {
        self.head()?.extensions.get()
    }

    /// Whether this call asks for a single attempt, whatever becomes of it.
    #[inline]
    fn is_sent_once(&self) -> bool {
        self.overrides().is_some_and(|overrides| overrides.retry == Some(false))
    }
}

/// The head of an HTTP request, whatever its body.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Head<'a> {
    /// The request's method.
    pub method: &'a Method,
    /// The request's URI.
    pub uri: &'a Uri,
    /// The request's headers.
    pub headers: &'a HeaderMap,
    /// The request's extensions, such as [`Overrides`].
    pub extensions: &'a Extensions,
}

impl<'a, B> From<&'a http::Request<B>> for Head<'a> {
    #[inline]
    fn from(request: &'a http::Request<B>) -> Self {
        let (method, uri) = (request.method(), request.uri());
        Self { method, uri, headers: request.headers(), extensions: request.extensions() }
    }
}

impl std::fmt::Debug for Head<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Head").field("method", self.method).finish_non_exhaustive()
    }
}

impl<B> Call for http::Request<B> {
    #[inline]
    fn head(&self) -> Option<Head<'_>> {
        Some(self.into())
    }

    fn swap_head(&mut self, parts: &mut Parts) {
        use std::mem::swap;
        swap(self.method_mut(), &mut parts.method);
        swap(self.uri_mut(), &mut parts.uri);
        swap(self.version_mut(), &mut parts.version);
        swap(self.headers_mut(), &mut parts.headers);
        swap(self.extensions_mut(), &mut parts.extensions);
    }

    #[inline]
    fn is_idempotent(&self) -> bool {
        self.overrides().and_then(|overrides| overrides.retry).unwrap_or_else(|| {
            self.method().is_idempotent()
                || self.headers().get(IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
        })
    }
}

/// A request or an answer that is not HTTP, on its way through the layers.
#[derive(Clone, Debug)]
pub struct Plain<T> {
    /// The request or the answer.
    pub value: T,
    /// Whether the request is safe to repeat. Means nothing on an answer.
    pub idempotent: bool,
}

impl<T> Plain<T> {
    /// An answer, or a request that is not safe to repeat.
    pub fn new(value: T) -> Self {
        Self { value, idempotent: false }
    }
}

impl<T> Call for Plain<T> {
    fn is_idempotent(&self) -> bool {
        self.idempotent
    }
}
