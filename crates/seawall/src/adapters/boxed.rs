use http::{Request, Response};
use seawall_core::{Body, Error};
use tower::util::BoxCloneSyncService;
use tower_service::Service;

/// Any HTTP service behind any of Seawall's layers, with a type that is short to write.
pub type BoxService<B = Body> = BoxCloneSyncService<Request<B>, Response<Body>, Error>;

/// Hides the type of a service, at the price of an allocation for each clone and each call.
///
/// This also gets round a compiler bug that says an implementation "is not general enough" when a
/// spawned task awaits middleware around a service with `BoxError` in its type.
pub fn boxed<S, B>(service: S) -> BoxService<B>
where
    S: Service<Request<B>, Response = Response<Body>, Error = Error, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
{
    BoxCloneSyncService::new(service)
}
