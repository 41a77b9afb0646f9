use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use seawall_circuit_breaker::{CircuitBreakerConfig, CircuitBreakerLayer};
use seawall_core::{Body, BoxError, CircuitState, Error, ErrorKind};
use tokio::sync::oneshot;
use tower::{Layer, Service, service_fn};

pub(crate) type Response = http::Response<Body>;
pub(crate) type Reply = Result<Response, BoxError>;
type Future = futures_util::future::BoxFuture<'static, Result<Response, Error>>;

pub(crate) const TICK: Duration = Duration::from_millis(1);

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::advance(secs(seconds)).await;
}

/// Opens on one failure, for a second.
pub(crate) fn hair_trigger() -> CircuitBreakerConfig {
    CircuitBreakerConfig::default().consecutive_failures(1).open_for(secs(1.0))
}

pub(crate) fn response(status: u16) -> Response {
    http::Response::builder().status(status).body(Body::empty()).unwrap()
}

/// A breaker around an upstream whose every reply the test gives.
pub(crate) struct Rig {
    pub(crate) layer: CircuitBreakerLayer,
    events: Arc<Mutex<Vec<(&'static str, &'static str)>>>,
}

/// A call that has been made and not answered.
pub(crate) struct Pending {
    pub(crate) future: Future,
    reply: oneshot::Sender<Reply>,
}

impl Pending {
    /// Polls the call, and says whether it reached the upstream and is waiting there.
    pub(crate) async fn is_admitted(&mut self) -> bool {
        futures_util::poll!(&mut self.future).is_pending()
    }

    pub(crate) async fn reply(self, reply: Reply) -> Result<Response, Error> {
        let _ = self.reply.send(reply);
        self.future.await
    }

    pub(crate) async fn answer(self, status: u16) -> Result<Response, Error> {
        self.reply(Ok(response(status))).await
    }
}

impl Rig {
    pub(crate) fn new(config: CircuitBreakerConfig) -> Self {
        let events = Arc::<Mutex<Vec<_>>>::default();
        let log = events.clone();
        let config = config.on_event(move |event| log.lock().unwrap().push(event.kind.labels()));
        Self { layer: config.build().unwrap(), events }
    }

    /// A rig whose circuit has just opened.
    pub(crate) async fn opened(config: CircuitBreakerConfig) -> Self {
        let rig = Self::new(config);
        while rig.state() == CircuitState::Closed {
            rig.calls(1, 500).await;
        }
        rig
    }

    pub(crate) fn start_at(&self, uri: &str) -> Pending {
        let (reply, replied) = oneshot::channel::<Reply>();
        let request = http::Request::get(uri).body(replied).unwrap();
        let upstream = service_fn(|request: http::Request<oneshot::Receiver<Reply>>| async {
            request.into_body().await.expect("the upstream panics")
        });
        Pending { future: Box::pin(self.layer.layer(upstream).call(request)), reply }
    }

    pub(crate) fn start(&self) -> Pending {
        self.start_at("/")
    }

    /// Makes calls that must all reach the upstream.
    pub(crate) async fn calls(&self, count: usize, status: u16) {
        for _ in 0..count {
            assert_eq!(self.start().answer(status).await.unwrap().status(), status);
        }
    }

    /// Makes a call that must be refused at once, and gives its `retry_after`.
    pub(crate) async fn refused(&self) -> Option<Duration> {
        let began = tokio::time::Instant::now();
        let error = self.start().answer(200).await.unwrap_err();
        assert_eq!((error.kind(), began.elapsed()), (ErrorKind::CircuitOpen, Duration::ZERO));
        error.retry_after()
    }

    /// Lets time pass, with probes that get no answer. The last goes at the very end.
    pub(crate) async fn stay_down(&self, seconds: f64) {
        for _ in 0..100 {
            pass(seconds / 100.0).await;
            drop(self.start());
        }
    }

    pub(crate) fn state(&self) -> CircuitState {
        self.layer.handle().state()
    }

    /// The details of the events of one kind.
    pub(crate) fn events(&self, kind: &str) -> Vec<&'static str> {
        let events = self.events.lock().unwrap();
        events.iter().filter(|event| event.0 == kind).map(|event| event.1).collect()
    }

    /// Checks that exactly `failures` more open the circuit.
    pub(crate) async fn assert_opens_after(&self, failures: usize) {
        self.calls(failures - 1, 500).await;
        assert_eq!(self.state(), CircuitState::Closed);
        self.calls(1, 500).await;
        assert_eq!(self.state(), CircuitState::Open);
    }
}
