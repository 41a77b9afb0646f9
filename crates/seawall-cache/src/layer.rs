use std::{fmt, time::Duration};

use http::{Uri, uri::InvalidUri};
use seawall_core::{__private::Shared, ConfigError, Hooks, Settings};

use crate::{config::CacheConfig, key::resource, state::State, tier::Invalidation};

/// Caches HTTP responses as RFC 9111 says. Clones share one cache.
///
/// [`default`](Self::default) follows the responses' own headers, and [`CacheConfig`] has the settings.
///
/// ```
/// use http::{Request, Response};
/// use seawall_cache::CacheLayer;
/// use seawall_core::{Body, Report, Source};
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cache = CacheLayer::default();
/// let catalog = cache.layer(service_fn(async |_: Request<()>| {
///     Response::builder().header("cache-control", "max-age=60").body(Body::from("42 items"))
/// }));
///
/// catalog.clone().oneshot(Request::get("/items").body(())?).await?;
/// let again = catalog.clone().oneshot(Request::get("/items").body(())?).await?;
/// assert_eq!(Report::of(again.extensions()).source, Source::Cache);
///
/// cache.purge("/items")?;
/// let after_purge = catalog.oneshot(Request::get("/items").body(())?).await?;
/// assert_eq!(Report::of(after_purge.extensions()).source, Source::Upstream);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct CacheLayer(pub(crate) Shared<State>);

/// The live figures of a [`CacheLayer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheSnapshot {
    /// The configured bound, in bytes.
    pub capacity: usize,
    /// The bytes that stored responses hold, bookkeeping included.
    pub stored_bytes: usize,
    /// The bytes set aside for bodies that are arriving, or on their way to the second tier.
    pub transit_bytes: usize,
    /// The loads that other callers can wait for.
    pub flights: usize,
    /// The invalidations that the second tier has not yet confirmed.
    pub pending_invalidations: usize,
}

impl CacheLayer {
    /// A cache that keeps a successful response for `ttl` if its headers do not say how long.
    pub fn new(ttl: Duration) -> Self {
        CacheConfig::default().ttl(ttl).assemble(&Hooks::default(), None)
    }

    /// Removes every caller's responses for `url`, here at once and in the second tier and other
    /// instances soon after. A read that is under way stores nothing.
    ///
    /// A path such as `/items/7?full=1` is purged on every host, which takes a scan of the cache.
    pub fn purge(&self, url: &str) -> Result<(), InvalidUri> {
        self.0.invalidate(resource::exactly(&url.parse()?));
        Ok(())
    }

    /// As [`purge`](Self::purge), for a path and all below it, on every host. It goes by whole
    /// segments: `/items` covers `/items?page=2` and `/items/7`, but not `/items-old`.
    pub fn purge_prefix(&self, path: &str) -> Result<(), InvalidUri> {
        self.0.invalidate(resource::below(path.parse::<Uri>()?.path()));
        Ok(())
    }

    /// Invalidates every stored response, as [`purge`](Self::purge) does for one URL.
    pub fn purge_all(&self) {
        self.0.invalidate(Invalidation::everything());
    }

    /// Returns the cache's size and pending work as they are now.
    pub fn snapshot(&self) -> CacheSnapshot {
        CacheSnapshot {
            capacity: self.0.config.capacity.0,
            stored_bytes: self.0.store.bytes(),
            transit_bytes: self.0.store.budget.transit.used(),
            flights: self.0.loads.in_progress.len(),
            pending_invalidations: self.0.remote.as_ref().map_or(0, |remote| remote.pending()),
        }
    }
}

/// Follows the responses' own headers.
impl Default for CacheLayer {
    fn default() -> Self {
        CacheConfig::default().assemble(&Hooks::default(), None)
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheLayer").field("config", &self.0.config).finish_non_exhaustive()
    }
}

seawall_core::hooks!(CacheConfig => CacheLayer);

impl Settings for CacheConfig {
    type Layer = CacheLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        self.check()
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&CacheLayer>) -> CacheLayer {
        CacheLayer(Shared::new(State::new(self, pipeline, previous.map(|layer| &*layer.0))))
    }
}
