use std::{
    fmt,
    future::{Ready, poll_fn, ready},
    hash::Hash,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either};
use seawall_core::config::Callback;
use tokio::task::coop::{Coop, cooperative};
use tower_layer::Layer;
use tower_service::Service;

use super::cache::CacheAside;

type KeyFn<R, K> = dyn Fn(&R) -> Option<K> + Send + Sync;

/// Puts a [`CacheAside`] in front of a service from `R` to `V`, whose errors pass unchanged.
///
/// [`CacheAside::keyed_by`] makes one:
///
/// ```
/// use seawall_cache::aside::AsideConfig;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let names = AsideConfig::default().build()?;
/// let load = service_fn(async |id: u64| std::io::Result::Ok(format!("user {id}")));
/// let service = names.keyed_by(|id: &u64| Some(*id)).layer(load);
/// assert_eq!(service.oneshot(7).await?, "user 7");
/// assert_eq!(names.get(&7).as_deref(), Some("user 7"));
/// # Ok(()) }
/// ```
pub struct AsideLayer<R, K, V> {
    cache: CacheAside<K, V>,
    key: Callback<KeyFn<R, K>>,
}

/// A service behind an [`AsideLayer`].
pub struct Aside<S, R, K, V> {
    layer: AsideLayer<R, K, V>,
    inner: S,
}

impl<K, V> CacheAside<K, V> {
    /// This cache as a layer. A request for which `key` gives `None` goes straight through.
    pub fn keyed_by<R>(
        &self,
        key: impl Fn(&R) -> Option<K> + Send + Sync + 'static,
    ) -> AsideLayer<R, K, V> {
        AsideLayer { cache: self.clone(), key: Callback(Arc::new(key)) }
    }
}

impl<S, R, K, V> Layer<S> for AsideLayer<R, K, V> {
    type Service = Aside<S, R, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        Aside { layer: self.clone(), inner }
    }
}

impl<S, R, K, V> Service<R> for Aside<S, R, K, V>
where
    S: Service<R, Response = V, Error: Send + 'static, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    type Response = V;
    type Error = S::Error;
    // A miss is boxed so that its load can outlive its caller. `Coop` makes a loop on hits yield.
    type Future = Coop<Either<Ready<Result<V, S::Error>>, BoxFuture<'static, Result<V, S::Error>>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let key = (self.layer.key)(&request);
        if let Some(value) = key.as_ref().and_then(|key| self.layer.cache.get(key)) {
            return cooperative(Either::Left(ready(Ok(value))));
        }
        let (cache, mut inner) = (self.layer.cache.clone(), self.inner.clone());
        let load = async move {
            poll_fn(|cx| inner.poll_ready(cx)).await?;
            inner.call(request).await
        };
        cooperative(Either::Right(match key {
            Some(key) => Box::pin(async move { cache.get_or_load_owned(key, || load).await }),
            None => Box::pin(load),
        }))
    }
}

impl<R, K, V> Clone for AsideLayer<R, K, V> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), key: self.key.clone() }
    }
}

impl<S: Clone, R, K, V> Clone for Aside<S, R, K, V> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<R, K, V> fmt::Debug for AsideLayer<R, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsideLayer").finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, R, K, V> fmt::Debug for Aside<S, R, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Aside").field("inner", &self.inner).finish_non_exhaustive()
    }
}
