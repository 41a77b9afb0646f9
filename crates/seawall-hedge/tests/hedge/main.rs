//! Hedging, as its users see it, in paused time.

mod failures;
mod load;
mod racing;
mod requests;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Request, Response};
use http_body_util::BodyExt;
use seawall_core::{Body, BudgetConfig, Error, ErrorKind, Outcome, context};
use seawall_hedge::{HedgeConfig, HedgeLayer};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, limit::ConcurrencyLimit, service_fn};

type Reply = Result<Response<Body>, Error>;
/// How many milliseconds an attempt takes, and what it gives.
type Step = (u64, fn() -> Reply);

const DAY: u64 = 86_400_000;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn status<const STATUS: u16>() -> Reply {
    Ok(Response::builder().status(STATUS).body(Body::empty()).unwrap())
}

fn refusal() -> Reply {
    Err(ErrorKind::BulkheadFull.into())
}

/// A budget that time does not change, so that its tokens can be counted.
fn steady() -> BudgetConfig {
    BudgetConfig::default().per_second(0.0).half_life(None)
}

fn after(delay: u64) -> HedgeConfig {
    HedgeConfig::default().delay(ms(delay)).budget(steady())
}

fn get() -> Request<Body> {
    Request::default()
}

struct Run {
    reply: Reply,
    /// The milliseconds that the call took, and those at which its attempts started.
    took: u128,
    starts: Vec<u128>,
    events: Vec<String>,
    tokens: Option<u32>,
}

impl Run {
    fn status(&self) -> u16 {
        self.reply.as_ref().unwrap().status().as_u16()
    }

    fn attempts(&self) -> u32 {
        Outcome::of(&self.reply).attempts()
    }
}

async fn run(config: HedgeConfig, request: Request<Body>, steps: &[Step]) -> Run {
    let (events, starts) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    let log = events.clone();
    let config = config.on_event(move |event| {
        let (name, detail) = event.kind.labels();
        log.lock().unwrap().push(if detail.is_empty() { name } else { detail }.to_owned());
    });
    let (layer, began, alive) = (config.build().unwrap(), Instant::now(), Arc::new(()));
    let (steps, log, weak) = (steps.to_vec(), starts.clone(), Arc::downgrade(&alive));
    let upstream = service_fn(move |request: Request<Body>| {
        let mut starts = log.lock().unwrap();
        let ((millis, reply), alive) = (steps[starts.len()], weak.upgrade());
        starts.push(began.elapsed().as_millis());
        async move {
            let _alive = alive;
            request.into_body().collect().await?;
            sleep(ms(millis)).await;
            reply()
        }
    });
    // The limit panics if it is called without being readied.
    let mut service = layer.layer(ConcurrencyLimit::new(upstream, 100));
    let mut call = std::pin::pin!(tower::Service::call(&mut service, request));
    let reply = call.as_mut().await;
    assert_eq!(Arc::strong_count(&alive), 1, "an attempt outlived the call");
    let (starts, events) = (starts.lock().unwrap().clone(), events.lock().unwrap().clone());
    Run {
        reply,
        took: began.elapsed().as_millis(),
        starts,
        events,
        tokens: layer.snapshot().tokens,
    }
}
