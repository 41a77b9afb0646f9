//! Drives a contender, and checks that each call ends as its row intends.

use std::{
    fmt,
    future::poll_fn,
    hint::black_box,
    io,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use http::{StatusCode, Uri};
use http_body::Body;
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service};
use tracing::{Dispatch, instrument::WithSubscriber};

use super::{
    Load, Request,
    origin::{self, Origin},
};

/// Enough failures to open any of the breakers.
const PRIMING: usize = 200;

/// A layer whose service a task can call.
pub(super) trait Stack: Layer<Origin, Service: Callable> {}

impl<L: Layer<Origin, Service: Callable>> Stack for L {}

pub(super) trait Callable: Clone + Send + 'static {
    /// Calls a clone, as axum does, and reads the body. Gives the status, or `None` after an error.
    fn fetch(self, request: Request) -> impl Future<Output = Option<StatusCode>> + Send;
}

impl<S, B> Callable for S
where
    S: Service<Request, Response = http::Response<B>, Future: Send> + Clone + Send + 'static,
    B: Body + Send,
{
    #[inline]
    async fn fetch(mut self, request: Request) -> Option<StatusCode> {
        poll_fn(|cx| self.poll_ready(cx).map(Result::ok)).await?;
        let (status, body) = {
            let response = self.call(request).await.ok()?;
            (response.status(), response.into_body())
        };
        let mut body = pin!(body);
        while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
            black_box(frame.ok()?);
        }
        Some(status)
    }
}

/// One task's calls.
struct Job {
    request: Request,
    uris: Arc<[Uri]>,
    calls: usize,
}

/// Gives how many calls got a 200, and how many an error.
type Task = Pin<Box<dyn Future<Output = (usize, usize)> + Send>>;
type Start = Box<dyn Fn(Job) -> Task>;

async fn work(service: impl Callable, job: Job) -> (usize, usize) {
    let (mut served, mut refused) = (0, 0);
    for call in 0..job.calls {
        let mut request = job.request.clone();
        origin::mark(&mut request, call);
        if !job.uris.is_empty() {
            *request.uri_mut() = job.uris[call % job.uris.len()].clone();
        }
        let status = service.clone().fetch(request).await;
        served += usize::from(status == Some(StatusCode::OK));
        refused += usize::from(status.is_none());
    }
    (served, refused)
}

/// One way to do a row's job.
pub struct Contender {
    /// What the tables call it.
    pub name: &'static str,
    /// The most that Seawall's overhead may be, as a share of this one's.
    pub target: Option<f64>,
    build: Box<dyn Fn(Origin) -> Start>,
    is_bare: bool,
}

impl Contender {
    pub(super) fn new<L: Stack>(name: &'static str, make: impl Fn() -> L + 'static) -> Self {
        let build = move |origin| -> Start {
            let service = make().layer(origin);
            Box::new(move |job| Box::pin(work(service.clone(), job)))
        };
        Self { name, target: None, build: Box::new(build), is_bare: false }
    }

    /// No layer: what making the request, the inner service and the runtime cost.
    pub(super) fn bare() -> Self {
        Self::bare_with(tower::layer::util::Identity::new)
    }

    /// The same, where a layer that every contender has shapes the responses.
    pub(super) fn bare_with<L: Stack>(make: impl Fn() -> L + 'static) -> Self {
        Self { is_bare: true, ..Self::new("bare", make) }
    }

    pub(super) fn target(self, share: f64) -> Self {
        Self { target: Some(share), ..self }
    }

    /// Builds the contender on a runtime of its own, and warms it up. One thread is a
    /// current-thread runtime; more are a multi-threaded one.
    pub fn rig(&self, load: Load, threads: usize) -> Rig {
        let mut builder =
            if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        let runtime = builder.worker_threads(threads).enable_time().build();
        let runtime = runtime.expect("the runtime starts");
        let origin = match load.origin {
            origin if !self.is_bare => origin,
            Origin::Down | Origin::Silent => Origin::Refusing,
            Origin::Cacheable(_) => Origin::Instant,
            _ => Origin::Healthy,
        };
        let start = runtime.block_on(async { (self.build)(origin) });
        let uris = (0..threads).map(|_| load.uris().into()).collect();
        let is_refusing = matches!(load.origin, Origin::Down | Origin::Silent);
        // tracing remembers the levels that a subscriber wanted, even once that is gone.
        tracing::callsite::rebuild_interest_cache();
        let log = load.is_logged.then(|| tracing_subscriber::fmt().with_writer(io::sink).into());
        let rig = Rig { name: self.name, load, uris, is_refusing, log, start, runtime };
        match origin {
            // The call that fills the bulkhead. It ends with the runtime.
            Origin::Silent => rig.runtime.block_on(async {
                drop(tokio::spawn(rig.task(0, 1)));
                tokio::time::sleep(Duration::from_millis(50)).await;
            }),
            Origin::Down | Origin::Cacheable(_) => drop(rig.runtime.block_on(rig.task(0, PRIMING))),
            _ => {}
        }
        rig.batch();
        rig
    }
}

/// A contender that is ready to be measured.
pub struct Rig {
    name: &'static str,
    load: Load,
    /// One list for each thread.
    uris: Vec<Arc<[Uri]>>,
    is_refusing: bool,
    log: Option<Dispatch>,
    start: Start,
    runtime: Runtime,
}

impl Rig {
    /// Makes one batch of calls on each thread.
    pub fn batch(&self) {
        self.run(self.load.calls);
    }

    /// Has each caller make `calls` calls.
    ///
    /// # Panics
    /// If a call does not end as the row intends, since the wrong path would have been measured.
    pub fn run(&self, calls: usize) {
        let expected = if self.is_refusing { (0, calls) } else { (calls, 0) };
        let batch = async {
            let callers = 0..self.load.callers * self.uris.len();
            let tasks: Vec<_> = callers.map(|caller| self.task(caller, calls)).collect();
            for task in Vec::from_iter(tasks.into_iter().map(tokio::spawn)) {
                let ended = task.await.expect("no call panics");
                assert_eq!(ended, expected, "{}: calls (served, refused)", self.name);
            }
        };
        // Long enough under a profiler too.
        let patience =
            Duration::from_secs(60) + Duration::from_millis((calls * self.load.callers) as u64);
        let ended = self.runtime.block_on(async { tokio::time::timeout(patience, batch).await });
        assert!(ended.is_ok(), "{}: a call never ended", self.name);
    }

    fn task(&self, caller: usize, calls: usize) -> Task {
        let uris = self.uris[caller % self.uris.len()].clone();
        let task = (self.start)(Job { request: self.load.request(caller), uris, calls });
        match &self.log {
            Some(log) => Box::pin(task.with_subscriber(log.clone())),
            None => task,
        }
    }
}

impl fmt::Debug for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Rig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
