use http::Extensions;

use crate::{Body, BoxError, Outcome, Plain};

/// What an inner service may answer with.
#[diagnostic::on_unimplemented(
    message = "Seawall's layers do not know the response type `{Self}`",
    note = "they take an `http::Response` whose body is `http_body::Body + Send + 'static`",
    note = "for a service that is not HTTP, use `pipeline.plain()` or `seawall::PlainLayer`"
)]
pub trait IntoAnswer: 'static {
    /// What the layers make of it.
    type Answer: Answer;

    /// Converts it.
    fn into_answer(self) -> Self::Answer;
}

/// What a layer answers with: an `http::Response<Body>`, or a [`Plain`] value.
pub trait Answer: IntoAnswer<Answer = Self> + Sized + Send + 'static {
    /// The answer, to be judged.
    fn outcome(&self) -> Outcome<'_>;

    /// The response, if this is HTTP.
    fn http_mut(&mut self) -> Option<&mut http::Response<Body>> {
        None
    }

    /// The response, if this is HTTP and its body is not [settled](Body::is_settled).
    #[inline]
    fn streaming(&mut self) -> Option<&mut http::Response<Body>> {
        self.http_mut().filter(|response| !response.body().is_settled())
    }
}

impl<B> IntoAnswer for http::Response<B>
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Answer = http::Response<Body>;

    #[inline]
    fn into_answer(self) -> Self::Answer {
        self.map(Body::new)
    }
}

impl Answer for http::Response<Body> {
    #[inline]
    fn outcome(&self) -> Outcome<'_> {
        Outcome::Response(self)
    }

    #[inline]
    fn http_mut(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}

impl<T: Send + 'static> IntoAnswer for Plain<T> {
    type Answer = Self;

    fn into_answer(self) -> Self {
        self
    }
}

impl<T: Send + 'static> Answer for Plain<T> {
    fn outcome(&self) -> Outcome<'_> {
        Outcome::Value(&self.value)
    }
}

/// Marks a response that a client reached by following redirects. It belongs to another URL than the
/// one asked for, so a cache must not store it.
#[derive(Clone, Copy, Debug)]
pub struct Redirected;

/// How a response came about. Read it with `Report::of(response.extensions())`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many attempts were made; 0 if the cache answered without one.
    pub attempts: u32,
    /// Who answered.
    pub source: Source,
}

/// Who answered a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The inner service.
    Upstream,
    /// The cache.
    Cache,
    /// A fallback.
    Fallback,
}

impl Report {
    /// The report on the response with these extensions.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().copied().unwrap_or(Self::new(1, Source::Upstream))
    }

    /// A report to insert in a response's extensions. One attempt at the upstream needs none.
    pub fn new(attempts: u32, source: Source) -> Self {
        Self { attempts, source }
    }
}
