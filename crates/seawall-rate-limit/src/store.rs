use std::{fmt, pin::Pin, sync::Arc, time::Duration};

use seawall_core::BoxError;

/// The future of [`RateStore::take`].
pub type Taking<'a> = Pin<Box<dyn Future<Output = Result<Decision, BoxError>> + Send + 'a>>;

/// Where several processes keep one rate limit. `seawall-redis` has one.
pub trait RateStore: Send + Sync + 'static {
    /// Takes a token atomically, if there is one.
    ///
    /// The call waits for this, so it must fail soon when the store is slow. An error or a panic
    /// leaves the decision to this process's own limit.
    fn take<'a>(&'a self, claim: Claim<'a>) -> Taking<'a>;
}

impl<T: RateStore + ?Sized> RateStore for Arc<T> {
    fn take<'a>(&'a self, claim: Claim<'a>) -> Taking<'a> {
        T::take(self, claim)
    }
}

/// A request for one token from a bucket, which is full if it has never been seen.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Claim<'a> {
    /// The limit: its pipeline's name, a slash, and its own name.
    pub limit: &'a str,
    /// The call's key. It may be a credential, so store only a digest of it.
    pub key: Option<&'a str>,
    /// The time in which the bucket gains a token.
    pub interval: Duration,
    /// How many tokens the bucket holds.
    pub burst: u32,
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("limit", &self.limit).finish_non_exhaustive()
    }
}

/// The answer to a [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// A token was taken.
    Admit,
    /// Nothing was taken, and the next token is this far off.
    Wait(Duration),
}
