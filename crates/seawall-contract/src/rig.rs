//! Runs one scenario on a new layer, and checks what must hold after any.

use std::{fmt, time::Duration};

use futures_util::{FutureExt, future::LocalBoxFuture};
use http::{Request, Response, StatusCode};
use seawall_core::{Body, BoxError, Error};
use tokio::{
    runtime::{Builder, Handle},
    time::{sleep, timeout},
};
use tower::{Layer, Service, ServiceExt, util::BoxCloneService};

use crate::{Piece, Upstream, read, upstream::Reply};

/// Longer than any work that a layer may leave running.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) type Subject = BoxCloneService<Request<Body>, Response<Body>, Error>;

/// The clauses that a layer must keep. Each method checks one, and panics if it is broken.
///
/// After every scenario, no unready service may have been called, nothing of the inner service and
/// no task may be left, and another call must succeed.
pub struct Contract(Box<dyn Fn(Upstream) -> Subject>);

impl Contract {
    /// The contract for the layers that `layer` makes.
    pub fn new<L, S, B>(layer: impl Fn() -> L + 'static) -> Self
    where
        L: Layer<Upstream, Service = S>,
        S: Service<Request<Body>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
        S::Error: Into<BoxError>,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        Self(Box::new(move |upstream| {
            let service = layer().layer(upstream).map_response(|response| response.map(Body::new));
            service.map_err(Error::new).boxed_clone()
        }))
    }

    /// Runs `scenario` twice: over an upstream that is ready at once, and one that is not.
    pub(crate) fn run(
        &self,
        name: impl fmt::Debug,
        script: &[Reply],
        scenario: impl AsyncFn(&Rig),
    ) {
        for is_reluctant in [false, true] {
            let name = format!("{name:?}, with {script:?} (pending before ready: {is_reluctant})");
            let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.expect("a runtime starts").block_on(async {
                let upstream = Upstream::default();
                upstream.log().script.extend(script.iter().cloned());
                upstream.log().is_reluctant = is_reluctant;
                let rig = Rig { service: self.0(upstream.clone()), upstream, name };
                let finished =
                    timeout(24 * HOUR, scenario(&rig).then(|()| rig.check_recovery())).await;
                assert!(finished.is_ok(), "a call hung: {rig}");
            });
        }
    }
}

impl fmt::Debug for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Contract").finish_non_exhaustive()
    }
}

/// The layer under test, around its upstream.
pub(crate) struct Rig {
    pub(crate) service: Subject,
    pub(crate) upstream: Upstream,
    name: String,
}

pub(crate) type Exchange = Result<(StatusCode, Vec<Piece>), Error>;

impl Rig {
    /// Sends `request` through a clone, and reads the whole response.
    pub(crate) fn send(&self, request: Request<Body>) -> LocalBoxFuture<'_, Exchange> {
        let response = self.service.clone().oneshot(request);
        async { Ok(self.read(response.await?).await) }.boxed_local()
    }

    pub(crate) async fn read(&self, response: Response<Body>) -> (StatusCode, Vec<Piece>) {
        let status = response.status();
        (status, read(response.into_body()).await.unwrap_or_else(|lie| panic!("{lie}: {self}")))
    }

    #[track_caller]
    pub(crate) fn assert_ok(&self, exchange: Exchange) {
        let exchange = exchange.unwrap_or_else(|error| panic!("a call failed ({error}): {self}"));
        let expected = (StatusCode::OK, vec![Piece::Data("ok".into())]);
        assert_eq!((exchange.0, joined(&exchange.1)), expected, "{self}");
    }

    async fn check_recovery(&self) {
        sleep(HOUR).await;
        assert_eq!(self.upstream.in_use(), 0, "a reservation, call or body was kept: {self}");
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 0, "a task was left: {self}");
        self.upstream.log().script.clear();
        self.upstream.log().usual = None;
        self.assert_ok(self.send(get("/after")).await);
        assert_eq!(self.upstream.log().unready_calls, 0, "an unready service was called: {self}");
    }
}

impl fmt::Display for Rig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

pub(crate) fn get(path: &str) -> Request<Body> {
    Request::get(format!("http://upstream.test{path}")).body(Body::empty()).expect("a valid path")
}

/// `pieces` with their data as one frame, as a stored or replayed body may have it.
pub(crate) fn joined(pieces: &[Piece]) -> Vec<Piece> {
    let mut joined = Vec::new();
    for piece in pieces {
        match (joined.last_mut(), piece) {
            (Some(Piece::Data(data)), Piece::Data(more)) => {
                *data = [&data[..], more].concat().into();
            }
            _ => joined.push(piece.clone()),
        }
    }
    joined
}
