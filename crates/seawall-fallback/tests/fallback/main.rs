//! The fallback, as its users see it.

mod backup;
mod coverage;
mod substitutes;

use std::sync::{Arc, Mutex};

use http::{Request, Response};
use http_body_util::BodyExt;
use seawall_core::{Body, Error};
use seawall_fallback::FallbackConfig;
use tower::{service_fn, util::BoxCloneSyncService};

type Upstream = BoxCloneSyncService<Request<Body>, Response<Body>, Error>;
type Reply = Result<Response<Body>, Error>;

fn status(status: u16) -> Reply {
    Ok(Response::builder().status(status).body("primary".into()).unwrap())
}

/// Reads the request, and gives what `reply` makes.
fn upstream(reply: impl Fn() -> Reply + Clone + Send + Sync + 'static) -> Upstream {
    Upstream::new(service_fn(move |request: Request<Body>| {
        let reply = reply.clone();
        async move { request.into_body().collect().await.and_then(|_| reply()) }
    }))
}

fn post(body: impl Into<Body>) -> Request<Body> {
    Request::post("/orders").body(body.into()).unwrap()
}

async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

/// Settings that log each event, with a fallback's cause or the reason for giving up.
fn observed() -> (FallbackConfig, impl Fn() -> Vec<String>) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    let config = FallbackConfig::default().on_event(move |event| {
        log.lock().unwrap().push(match event.kind {
            seawall_core::EventKind::Fallback { cause } => cause.to_string(),
            other => other.labels().1.into(),
        });
    });
    (config, move || events.lock().unwrap().clone())
}
