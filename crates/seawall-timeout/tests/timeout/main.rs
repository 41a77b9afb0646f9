//! The timeout layer, on paused time.

mod abandoning;
mod body;
mod cooperative;
mod uploads;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Request, Response};
use seawall_core::{Body, BoxError, Error};
use seawall_timeout::{TimeoutConfig, TimeoutLayer};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneService};

type Reply = Result<Response<Body>, Error>;
type Handler = BoxCloneService<Request<()>, Response<Body>, Error>;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn handler<F: Future<Output = Reply> + Send + 'static>(
    work: impl Fn() -> F + Clone + Send + 'static,
) -> Handler {
    BoxCloneService::new(service_fn(move |_| work()))
}

fn ok() -> Reply {
    Ok(Response::new(Body::empty()))
}

fn taking(millis: u64) -> Handler {
    handler(move || async move {
        sleep(ms(millis)).await;
        ok()
    })
}

fn wrapped(layer: &TimeoutLayer, inner: Handler) -> Handler {
    BoxCloneService::new(layer.layer(inner))
}

/// The result of one call, and the milliseconds it took.
async fn timed(layer: &TimeoutLayer, inner: Handler) -> (Result<Response<Body>, Error>, u128) {
    let start = Instant::now();
    (layer.layer(inner).oneshot(Request::new(())).await, start.elapsed().as_millis())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl ToString) {
        self.0.lock().unwrap().push(line.to_string());
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn layer(&self, config: TimeoutConfig) -> TimeoutLayer {
        let log = self.clone();
        let listen = move |event: &seawall_core::Event<'_>| {
            let (name, detail) = event.kind.labels();
            log.push(format!("{name} {detail}"));
        };
        config.on_event(listen).build().unwrap()
    }
}
