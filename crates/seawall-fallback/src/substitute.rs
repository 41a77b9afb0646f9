//! What can answer in place of a failure.

use std::{
    fmt,
    future::{Ready, ready},
    pin::Pin,
    sync::Arc,
};

use seawall_core::{
    Answer, AnswerOf, BoxError, Dispatch, Error, GiveUp, Inner, IntoAnswer, Plain, Replay,
    config::Callback, context,
};

use crate::Failure;

pub(crate) type Answering<A> = Pin<Box<dyn Future<Output = Result<A, Error>> + Send>>;
pub(crate) type Function<R, A> = Callback<dyn Fn(R, Failure) -> Answering<A> + Send + Sync>;

/// What sort of thing a substitute is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A fixed HTTP response that says that the call worked.
    Success,
    /// Any other fixed answer.
    Value,
    /// The user's function, which gets the request even if its body is lost.
    Function,
    /// A second service, which gets the request only if that may be sent again.
    Service,
}

/// Something that answers requests of type `R` in place of a failure.
///
/// The constructors of [`FallbackLayer`](crate::FallbackLayer) make each kind.
pub trait Substitute<R> {
    /// What it answers with.
    type Answer;
    /// What it keeps of the request while the inner service has it.
    type Saved;
    /// What it needs of the request in order to answer.
    type Request;
    /// Its answer.
    type Future: Future<Output = Result<Self::Answer, Error>>;

    /// What sort of thing it is.
    fn kind(&self) -> Kind;

    /// Keeps what it needs of `request`, with up to `limit` bytes of a streaming body.
    fn save(&self, request: &mut R, limit: usize) -> Self::Saved;

    /// Gets the request back, or says why the caller must have the failure after all.
    fn restore(&self, saved: Self::Saved, can_resend: bool) -> Result<Self::Request, GiveUp>;

    /// Starts to answer.
    fn answer(&self, request: Self::Request, failure: Failure) -> Self::Future;
}

/// The request for a second service, if it may have it.
pub(crate) fn resend<R: Replay>(saved: &R::Saved, can_resend: bool) -> Result<R, GiveUp> {
    if !can_resend {
        Err(GiveUp::NotIdempotent)
    } else if context::has_passed() {
        Err(GiveUp::Deadline)
    } else {
        R::restore(saved).ok_or(GiveUp::BodyNotReplayable)
    }
}

/// Erases a user's function. Its future is boxed, which only a failed call pays for.
pub(crate) fn erase<R, F, T, A>(
    function: impl Fn(R, Failure) -> F + Send + Sync + 'static,
    convert: fn(T) -> A,
) -> Function<R, A>
where
    F: Future<Output = Result<T, BoxError>> + Send + 'static,
    T: 'static,
    A: 'static,
{
    Callback(Arc::new(move |request, failure| {
        let answer = function(request, failure);
        Box::pin(async move { answer.await.map(convert).map_err(Error::new) })
    }))
}

/// A substitute that sends the request to a second service.
#[derive(Clone)]
pub struct Backup<S>(pub(crate) S);

impl<S: Inner<R>, R: Replay> Substitute<R> for Backup<S> {
    type Answer = AnswerOf<S, R>;
    type Saved = R::Saved;
    type Request = R;
    type Future = Dispatch<S, R>;

    fn kind(&self) -> Kind {
        Kind::Service
    }

    fn save(&self, request: &mut R, limit: usize) -> R::Saved {
        request.save(limit)
    }

    fn restore(&self, saved: R::Saved, can_resend: bool) -> Result<R, GiveUp> {
        resend(&saved, can_resend)
    }

    fn answer(&self, request: R, _failure: Failure) -> Self::Future {
        Dispatch::new(&mut self.0.clone(), request)
    }
}

/// A substitute that answers each failure with a clone of one value.
#[derive(Clone)]
pub struct Value<T>(pub(crate) T);

impl<T: IntoAnswer + Clone, R> Substitute<R> for Value<T> {
    type Answer = T::Answer;
    type Saved = ();
    type Request = ();
    type Future = Ready<Result<T::Answer, Error>>;

    fn kind(&self) -> Kind {
        let status = self.0.clone().into_answer().outcome().status();
        if status.is_some_and(|it| it.as_u16() < 400) { Kind::Success } else { Kind::Value }
    }

    fn save(&self, _request: &mut R, _limit: usize) {}

    fn restore(&self, (): (), _can_resend: bool) -> Result<(), GiveUp> {
        Ok(())
    }

    fn answer(&self, (): (), _failure: Failure) -> Self::Future {
        ready(Ok(self.0.clone().into_answer()))
    }
}

/// An async function from a request `T` that is not HTTP, and the failure, to a `U`.
pub struct PlainFn<T, U>(pub(crate) Function<T, Plain<U>>);

impl<T: Clone, U> Substitute<Plain<T>> for PlainFn<T, U> {
    type Answer = Plain<U>;
    type Saved = T;
    type Request = T;
    type Future = Answering<Plain<U>>;

    fn kind(&self) -> Kind {
        Kind::Function
    }

    fn save(&self, request: &mut Plain<T>, _limit: usize) -> T {
        request.value.clone()
    }

    fn restore(&self, saved: T, _can_resend: bool) -> Result<T, GiveUp> {
        Ok(saved)
    }

    fn answer(&self, request: T, failure: Failure) -> Self::Future {
        (self.0)(request, failure)
    }
}

impl<T, U> Clone for PlainFn<T, U> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

macro_rules! opaque {
    ($($name:ident<$($parameter:ident),*>),*) => {$(
        impl<$($parameter),*> fmt::Debug for $name<$($parameter),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}

opaque!(Backup<S>, Value<T>, PlainFn<T, U>);
