//! Metrics. Every label is a name from the settings or one of a fixed set, so traffic adds no series.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body::Frame;
use metrics::{Counter, Histogram, counter, histogram};
use seawall_core::{
    __private::grpc,
    Body, Error, ErrorKind, Event, Hooks, Outcome,
    body::{End, Watcher},
    config::Callback,
};

use super::report::{Meter, Metered};

const CANCELLED: &str = "cancelled";

/// One pipeline's handles. Each is registered on first use, and then found without a lock.
#[derive(Debug)]
pub(crate) struct Meters {
    pipeline: String,
    duration: OnceLock<Histogram>,
    calls: boxcar::Vec<(&'static str, Counter)>,
    events: boxcar::Vec<(Box<str>, (&'static str, &'static str), Counter)>,
}

impl Meters {
    /// Makes meters that hear the events of the pipeline with these hooks. The pipeline must give
    /// each call's result to the returned [`Meter`].
    pub(crate) fn attach(hooks: &mut Hooks) -> Meter {
        let meters = Arc::new(Self {
            pipeline: hooks.shown_name().unwrap_or_default().to_owned(),
            duration: OnceLock::new(),
            calls: boxcar::Vec::new(),
            events: boxcar::Vec::new(),
        });
        let for_events = meters.clone();
        hooks.listen(move |event| for_events.event(event));
        Callback(Arc::new(move |elapsed, result| meters.call(elapsed, result)))
    }

    fn call(self: &Arc<Self>, elapsed: Duration, result: Option<Metered<'_>>) {
        let pipeline = || self.pipeline.clone();
        let duration = || histogram!("seawall_call_duration_seconds", "pipeline" => pipeline());
        self.duration.get_or_init(duration).record(elapsed.as_secs_f64());
        match result {
            None => self.count(CANCELLED),
            Some(Metered::Response(response)) if has_status_in_trailers(response) => {
                response.body_mut().watch(GrpcCall { meters: self.clone(), code: None });
            }
            Some(Metered::Response(response)) if may_yet_fail(response) => {
                let head = label(Outcome::Response(response));
                response.body_mut().watch(StreamingCall { meters: self.clone(), head });
            }
            Some(Metered::Response(response)) => self.count(label(Outcome::Response(response))),
            Some(Metered::Other(outcome)) => self.count(label(outcome)),
        }
    }

    fn count(&self, outcome: &'static str) {
        if let Some((_, (_, counter))) = self.calls.iter().find(|(_, known)| known.0 == outcome) {
            return counter.increment(1);
        }
        let counter = counter!("seawall_calls_total", "pipeline" => self.pipeline.clone(), "outcome" => outcome);
        counter.increment(1);
        self.calls.push((outcome, counter));
    }

    fn event(&self, event: &Event<'_>) {
        let labels = event.kind.labels();
        let found =
            self.events.iter().find(|(_, known)| known.1 == labels && *known.0 == *event.layer);
        if let Some((_, (.., counter))) = found {
            return counter.increment(1);
        }
        let counter = counter!(
            "seawall_events_total",
            "pipeline" => self.pipeline.clone(),
            "layer" => event.layer.to_owned(),
            "event" => labels.0,
            "detail" => labels.1,
        );
        counter.increment(1);
        self.events.push((event.layer.into(), labels, counter));
    }
}

fn has_status_in_trailers(response: &Response<Body>) -> bool {
    let headers = response.headers();
    // gRPC-Web has its status inside the body.
    let is_web = || headers[CONTENT_TYPE].as_bytes().starts_with(b"application/grpc-web");
    response.status() == StatusCode::OK
        && grpc::is_grpc(headers)
        && !is_web()
        && grpc::code(headers).is_none()
}

fn may_yet_fail(response: &Response<Body>) -> bool {
    response.status() < StatusCode::BAD_REQUEST && response.body().as_bytes().is_none()
}

/// Counts a call when its body ends, since one whose body breaks has failed.
struct StreamingCall {
    meters: Arc<Meters>,
    head: &'static str,
}

impl Watcher for StreamingCall {
    fn end(self: Box<Self>, end: End<'_>) {
        self.meters.count(match end {
            // Many callers read only the head.
            End::Complete | End::Dropped => self.head,
            End::Failed(error) if error.kind() == ErrorKind::Inner && !error.is_timeout() => {
                "broken_body"
            }
            End::Failed(error) => label(Outcome::Error(error)),
        });
    }
}

/// Counts a gRPC call when its stream ends, since only then is its status known.
struct GrpcCall {
    meters: Arc<Meters>,
    code: Option<u8>,
}

impl Watcher for GrpcCall {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        self.code = frame.trailers_ref().and_then(grpc::code);
        Ok(())
    }

    fn end(self: Box<Self>, end: End<'_>) {
        self.meters.count(match end {
            End::Complete => grpc_label(self.code.unwrap_or(grpc::UNKNOWN)),
            End::Failed(error) => label(Outcome::Error(error)),
            End::Dropped => CANCELLED,
        });
    }
}

fn grpc_label(code: u8) -> &'static str {
    if code == grpc::OK { "2xx" } else { grpc::label(code) }
}

fn label(outcome: Outcome<'_>) -> &'static str {
    match outcome {
        Outcome::Value(_) => "ok",
        Outcome::Error(error) if error.is_timeout() => "timeout",
        Outcome::Error(error) => error.kind().as_str(),
        Outcome::Response(response) if response.status() == StatusCode::OK => {
            grpc_label(grpc::code(response.headers()).unwrap_or(grpc::OK))
        }
        Outcome::Response(response) => {
            let class = usize::from(response.status().as_u16() / 100 - 1);
            ["1xx", "2xx", "3xx", "4xx", "5xx"].get(class).unwrap_or(&"5xx")
        }
    }
}
