use std::{
    sync::{Arc, Mutex},
    task::Poll,
    time::Duration,
};

use futures_util::future::BoxFuture;
use seawall_bulkhead::{BulkheadConfig, BulkheadLayer};
use seawall_core::{Body, BoxError, Error, ErrorKind, Overrides, Priority};
use tokio::{sync::oneshot, task::JoinHandle, time::sleep};
use tower::{Layer, Service, ServiceExt, service_fn};

pub(crate) type Response = http::Response<Body>;
type Reply = Result<Response, BoxError>;

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) fn fixed(limit: usize, queue: usize) -> BulkheadConfig {
    BulkheadConfig::default().limit(limit).queue(queue)
}

/// Starts a call to `path` that the upstream answers after `takes` seconds.
pub(crate) fn spawn_call(layer: &BulkheadLayer, path: &str, takes: f64) -> JoinHandle<bool> {
    let upstream = service_fn(move |_| async move {
        if takes > 0.0 {
            sleep(secs(takes)).await;
        }
        Ok::<_, std::convert::Infallible>(Response::default())
    });
    let call = layer.layer(upstream).oneshot(http::Request::get(path).body(()).unwrap());
    tokio::spawn(async { call.await.is_ok() })
}

/// How many of these calls get their answer.
pub(crate) async fn served(calls: Vec<JoinHandle<bool>>) -> usize {
    let results = futures_util::future::join_all(calls).await;
    results.into_iter().filter(|result| *result.as_ref().unwrap()).count()
}

/// A bulkhead around an upstream whose every reply the test gives.
pub(crate) struct Rig {
    pub(crate) layer: BulkheadLayer,
}

/// A call that has been made and not answered.
pub(crate) struct Pending {
    pub(crate) future: BoxFuture<'static, Result<Response, Error>>,
    reply: oneshot::Sender<Reply>,
    was_sent: Arc<Mutex<bool>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Running,
    Queued,
    Refused,
}

impl Pending {
    /// Polls the call, which must not have been refused before.
    pub(crate) async fn stage(&mut self) -> Stage {
        match futures_util::poll!(&mut self.future) {
            Poll::Pending if *self.was_sent.lock().unwrap() => Stage::Running,
            Poll::Pending => Stage::Queued,
            Poll::Ready(result) => {
                assert_eq!(result.unwrap_err().kind(), ErrorKind::BulkheadFull);
                Stage::Refused
            }
        }
    }

    pub(crate) async fn reply(self, reply: Reply) -> Result<Response, Error> {
        let _ = self.reply.send(reply);
        self.future.await
    }

    pub(crate) async fn succeed(self) {
        self.reply(Ok(Response::default())).await.unwrap();
    }
}

impl Rig {
    pub(crate) fn new(config: BulkheadConfig) -> Self {
        Self { layer: config.build().unwrap() }
    }

    pub(crate) fn send(&self, request: http::request::Builder) -> Pending {
        let (reply, replied) = oneshot::channel::<Reply>();
        let was_sent = Arc::new(Mutex::new(false));
        let sent = was_sent.clone();
        let upstream = service_fn(move |request: http::Request<oneshot::Receiver<Reply>>| {
            *sent.lock().unwrap() = true;
            async { request.into_body().await.expect("the upstream panics") }
        });
        let future = Box::pin(self.layer.layer(upstream).call(request.body(replied).unwrap()));
        Pending { future, reply, was_sent }
    }

    pub(crate) fn start(&self) -> Pending {
        self.send(http::Request::builder())
    }

    pub(crate) fn start_as(&self, priority: Priority) -> Pending {
        self.send(http::Request::builder().extension(Overrides::new().priority(priority)))
    }

    pub(crate) fn start_many(&self, calls: usize) -> Vec<Pending> {
        (0..calls).map(|_| self.start()).collect()
    }

    /// The calls that are running, and those that are queued.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let snapshot = self.layer.snapshot();
        (snapshot.running, snapshot.queued)
    }
}
