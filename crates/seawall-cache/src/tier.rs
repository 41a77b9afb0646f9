//! A second tier behind memory, shared by many instances. Implement [`Tier`] to supply one.

use std::{fmt, pin::Pin, sync::Weak, time::Duration};

use bytes::Bytes;
use seawall_core::BoxError;

/// The result of a call to a [`Tier`].
pub type TierFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send + 'a>>;

/// A store of bytes that several instances of a cache share, and that carries their invalidations to
/// one another.
///
/// # What the cache gives it
///
/// - Keys are at most 512 characters of `0-9a-f`, `/`, `.` and `:`. They are made of SHA-256 hashes,
///   and hold no URL, header or credential. Put them in a namespace of your own.
/// - Values are opaque and carry a format version. One that cannot be read is a miss, so a tier need
///   not check them. They hold response headers and bodies, and nothing from a request.
/// - A resource is two or more records: an index, and a response under a longer key for each variant.
///   So a lookup is one `get` for a miss and usually two for a hit, and a store is two `put`s. Any
///   record may be evicted at any time. Invalidating the index's key makes the others unreachable.
///
/// # Failure
///
/// Any method may fail, hang or panic, and any future may be dropped. The cache waits for `get` no
/// longer than `tier_timeout`, and runs the others in the background under a timeout. After a failure
/// it emits `StoreFailed` with the error's text, and leaves the tier alone for a second. So do not
/// emit that event, retry or queue yourself. A failed `invalidate` is repeated until it succeeds, and
/// until then this instance neither reads nor writes the keys that it covers.
///
/// # An invalidation is never undone
///
/// An instance may read from the upstream, another may then change the resource and invalidate it,
/// and the first may `put` what it read after that. [`Lookup::fence`] prevents this: `put` must store
/// nothing if an invalidation that covers its key took effect after the `get` that gave its fence.
///
/// One way: keep a clock on the server that never goes back, such as a counter. `get` returns its
/// reading. `invalidate` advances it and records the new reading, under the key for [`FENCE_LIFE`] or
/// longer, or for a prefix in one record for all prefixes. `put` stores only if neither record is
/// above its fence. Each of these steps is atomic. Dropping a `put` that could have been stored is
/// always allowed.
pub trait Tier: Send + Sync + 'static {
    /// Reads `key`. The fence must be read atomically with the value, or before it.
    fn get<'a>(&'a self, key: &'a str) -> TierFuture<'a, Lookup>;

    /// Stores `value` under `key` for at most `ttl`, which is from a second to 30 days, unless an
    /// invalidation has covered `key` since `fence` was read. A `put` dropped for that reason is `Ok`.
    ///
    /// `fence` comes from a `get` less than [`FENCE_LIFE`] ago, of this key or of its index's.
    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Bytes,
        ttl: Duration,
        fence: u64,
    ) -> TierFuture<'a, ()>;

    /// Fences off `put`s, makes what `invalidation` covers unreadable, and then tells every
    /// instance's [`Listener`], in that order. It must be safe to repeat. It may take up to 30 seconds.
    ///
    /// An instance that is told first could copy the old value to memory again.
    fn invalidate<'a>(&'a self, invalidation: &'a Invalidation) -> TierFuture<'a, ()>;

    /// Passes invalidations to `listener` until it [is closed](Listener::is_closed): those of every
    /// other instance, and of every other cache on this `Tier` value. Its own may be passed too.
    ///
    /// Each cache calls this once, when it is built. That may be outside a tokio runtime; `get` and
    /// the others are always called inside one, so a tier can put off connecting until then. It must
    /// not block.
    fn subscribe(&self, listener: Listener);
}

/// The longest that the cache uses a fence. A slower read is stored in memory only.
pub const FENCE_LIFE: Duration = Duration::from_secs(300);

/// What [`Tier::get`] found.
#[derive(Clone)]
pub struct Lookup {
    /// The value, if there is one.
    pub value: Option<Bytes>,
    /// The moment of the read, among the tier's invalidations. A fence read after an invalidation
    /// differs from every fence read before it, for as long as any older record survives.
    pub fence: u64,
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup").field("fence", &self.fence).finish_non_exhaustive()
    }
}

/// Keys whose values must no longer be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invalidation {
    /// This key. Every write through the cache makes one, so it should be cheap.
    Key(String),
    /// Every key that starts with this, which may be empty. These are rare.
    Prefix(String),
}

impl Invalidation {
    pub(crate) fn everything() -> Self {
        Self::Prefix(String::new())
    }

    /// Whether this invalidation covers `key`.
    pub fn covers(&self, key: &str) -> bool {
        match self {
            Self::Key(exact) => key == exact,
            Self::Prefix(prefix) => key.starts_with(prefix),
        }
    }
}

/// One cache's memory, as a [`Tier`] sees it. It does not keep the cache alive.
///
/// Its methods run no user code and never wait for I/O. All but an [`Invalidation::Key`] scan the
/// cache.
#[derive(Clone, Debug)]
pub struct Listener(pub(crate) Weak<Invalidate>);

/// Drops what an invalidation covers from one cache's memory.
pub(crate) type Invalidate = dyn Fn(&Invalidation) + Send + Sync;

impl Listener {
    /// Drops what `invalidation` covers from memory, and voids the reads of it that are under way.
    pub fn invalidate(&self, invalidation: &Invalidation) {
        if let Some(invalidate) = self.0.upgrade() {
            invalidate(invalidation);
        }
    }

    /// Drops everything from memory. Call it when invalidations may have been missed: each time that
    /// a subscription is in place after a time without one, and for a message that cannot be read.
    pub fn missed(&self) {
        self.invalidate(&Invalidation::everything());
    }

    /// Whether the cache is gone, so that the listener can be dropped.
    pub fn is_closed(&self) -> bool {
        self.0.strong_count() == 0
    }
}
