use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering},
};

use super::digest::{Digest, Digester};

/// Says whose request this is, where its headers do not. Put it in the request's extensions.
///
/// A response is given only to requests with the same scope, whatever its headers allow. Requests
/// without a scope are a scope of their own.
///
/// ```
/// # use seawall_cache::CacheScope;
/// let request = http::Request::get("/me").extension(CacheScope::named("user 17")).body(());
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CacheScope(pub(crate) Scope);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Unique(u64),
    Named(Digest),
    Unknown,
}

impl CacheScope {
    /// A scope equal only to its copies. Its responses stay in this process.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Scope::Unique(NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// The scope with this name, in any process. Only a hash of the name is kept.
    pub fn named(name: &str) -> Self {
        Self(Scope::Named(Digester::portable().part(name).finish()))
    }

    /// Identity is added beneath the cache, and nobody can tell whose. Such a request is neither
    /// answered from the cache nor stored in it; if it is a write, it still invalidates.
    pub fn unknown() -> Self {
        Self(Scope::Unknown)
    }
}

impl fmt::Debug for CacheScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Scope::Unique(_) => "CacheScope::unique",
            Scope::Named(_) => "CacheScope::named",
            Scope::Unknown => "CacheScope::unknown",
        })
    }
}
