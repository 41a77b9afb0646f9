use crate::{body::Body, error::BoxError, request::Plain, response::Outcome};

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
