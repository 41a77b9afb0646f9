//! The strict service that the layer under test wraps.

use std::{
    collections::VecDeque,
    fmt, io,
    panic::resume_unwind,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{Request, Response, StatusCode, header::CACHE_CONTROL};
use http_body::{Body as _, Frame};
use http_body_util::StreamBody;
use seawall_core::{Body, BoxError};
use tokio::time::sleep;
use tower::Service;

use crate::{Frames, Piece, read};

/// An error that no layer can know, and so must pass on as it is.
#[derive(Debug, PartialEq, Eq)]
pub struct UpstreamError;

impl fmt::Display for UpstreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the upstream's own error")
    }
}

impl std::error::Error for UpstreamError {}

/// What the upstream does with one attempt.
#[derive(Clone, Debug)]
pub(crate) enum Reply {
    /// A 200 with this `Cache-Control` and body.
    Ok(&'static str, Frames),
    /// A 200 after long enough to be hedged.
    Slow,
    /// This status and `Cache-Control`, with no wait.
    AtOnce(StatusCode, &'static str),
    Hang,
    /// A 503, after reading this many frames of the request.
    Unavailable(usize),
    Reset,
    Error,
    NeverReady,
    ReadyError,
    Panic(Site),
}

/// Where the upstream panics. It is also the panic's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Ready,
    Call,
    Future,
    Body,
}

impl Reply {
    pub(crate) fn ok(cache_control: &'static str) -> Self {
        Self::Ok(cache_control, Frames::streaming(&["o", "k"]))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    /// Once these run out, every attempt gets `usual`, or else succeeds.
    pub(crate) script: VecDeque<Reply>,
    pub(crate) usual: Option<Reply>,
    /// Whether each instance is pending once before it is ready.
    pub(crate) is_reluctant: bool,
    pub(crate) unready_calls: usize,
    /// Has a clone for every reservation, call and body that is alive.
    alive: Arc<()>,
    /// The exact length that the latest request's body announced.
    pub(crate) last_length: Option<u64>,
    /// The request bodies that were read to their end.
    pub(crate) received: Vec<Result<Vec<Piece>, String>>,
}

/// The service that the contract puts beneath a layer. Its clones start unready.
#[derive(Debug, Default)]
pub struct Upstream {
    log: Arc<Mutex<Log>>,
    reservation: Option<Arc<()>>,
    is_ready: bool,
}

impl Upstream {
    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many reservations, calls and bodies are alive.
    pub(crate) fn in_use(&self) -> usize {
        Arc::strong_count(&self.log().alive) - 1
    }

    async fn answer(
        self,
        reply: Reply,
        mut body: Body,
        guard: Arc<()>,
    ) -> Result<Response<Body>, BoxError> {
        if let Reply::Unavailable(frames) = reply {
            http_body_util::BodyStream::new(&mut body).take(frames).count().await;
        } else {
            let received = read(body).await;
            self.log().received.push(received);
        }
        match reply {
            Reply::AtOnce(..) => tokio::task::coop::consume_budget().await,
            Reply::Slow => sleep(Duration::from_millis(1500)).await,
            _ => sleep(Duration::from_millis(10)).await,
        }
        let respond = |status, cache_control, body| {
            Ok(Response::builder()
                .status(status)
                .header(CACHE_CONTROL, cache_control)
                .body(body)?)
        };
        let stream = |frames: Frames| Body::new(frames.body_holding(guard.clone()));
        match reply {
            Reply::Ok(cache_control, frames) => {
                respond(StatusCode::OK, cache_control, stream(frames))
            }
            Reply::AtOnce(status, cache_control) => respond(status, cache_control, "ok".into()),
            Reply::Slow => {
                respond(StatusCode::OK, "no-store", stream(Frames::streaming(&["o", "k"])))
            }
            Reply::Unavailable(_) => respond(
                StatusCode::SERVICE_UNAVAILABLE,
                "no-store",
                stream(Frames::streaming(&["down"])),
            ),
            Reply::Hang | Reply::NeverReady => std::future::pending().await,
            Reply::Reset => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
            Reply::Error | Reply::ReadyError => Err(UpstreamError.into()),
            Reply::Panic(Site::Body) => {
                let poll = |_: &mut Context<'_>| -> Poll<Option<io::Result<Frame<bytes::Bytes>>>> {
                    Site::Body.panic()
                };
                respond(
                    StatusCode::OK,
                    "no-store",
                    Body::new(StreamBody::new(stream::poll_fn(poll))),
                )
            }
            Reply::Panic(site) => site.panic(),
        }
    }
}

impl Site {
    /// Unwinds without running the panic hook, which would fill the test's output.
    fn panic(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

impl Clone for Upstream {
    fn clone(&self) -> Self {
        Self { log: self.log.clone(), reservation: None, is_ready: false }
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let reservation = self.log().alive.clone();
        let is_first = self.reservation.replace(reservation).is_none();
        let mut log = self.log();
        match log.script.front() {
            _ if is_first && log.is_reluctant => cx.waker().wake_by_ref(),
            Some(Reply::NeverReady) => {}
            Some(Reply::ReadyError) => return Poll::Ready(Err(UpstreamError.into())),
            Some(Reply::Panic(Site::Ready)) => {
                log.script.pop_front();
                Site::Ready.panic();
            }
            _ => {
                drop(log);
                self.is_ready = true;
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Pending
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let was_ready = std::mem::take(&mut self.is_ready);
        let guard = self.reservation.take().unwrap_or_default();
        self.log().unready_calls += usize::from(!was_ready);
        self.log().last_length = request.body().size_hint().exact();
        let reply = self.log().script.pop_front();
        let reply =
            reply.or_else(|| self.log().usual.clone()).unwrap_or_else(|| Reply::ok("no-store"));
        if let Reply::Panic(site @ Site::Call) = reply {
            site.panic();
        }
        self.clone().answer(reply, request.into_body(), guard).boxed()
    }
}
