//! Carries `traceparent` through tracing-opentelemetry, with a span of its own for each attempt.
//!
//! The pipeline calls the service beneath it inside the attempt's span, so that is where the header
//! is written. Add an exporter to the provider to send the spans to a collector.

use std::collections::HashMap;

use http::{HeaderMap, Request, Response};
use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
use seawall::{BoxError, Pipeline};
use tower::ServiceBuilder;
use tracing::{Instrument, Span, instrument::WithSubscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

fn with_traceparent<B>(mut request: Request<B>) -> Request<B> {
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut fields);
    request.headers_mut().extend(HeaderMap::try_from(&fields).unwrap_or_default());
    request
}

/// Makes one call to an upstream that fails twice, and gives the `traceparent` of each attempt.
async fn call() -> Result<Vec<String>, BoxError> {
    let (seen, traceparents) = std::sync::mpsc::channel();
    let upstream = move |request: Request<String>| {
        let sent = seen.send(request.headers()["traceparent"].clone());
        let status = if seawall::attempt() < 3 { 503 } else { 200 };
        async move {
            Ok::<_, BoxError>(
                sent.map(|()| Response::builder().status(status).body(String::new()))??,
            )
        }
    };
    let client = ServiceBuilder::new()
        .layer(Pipeline::standard())
        .map_request(with_traceparent)
        .service_fn(upstream);

    let request = Request::get("http://stock.example/items/7").body(String::new())?;
    client.oneshot(request).instrument(tracing::info_span!("checkout")).await?;
    traceparents.try_iter().map(|value| Ok(value.to_str()?.to_owned())).collect()
}

async fn traced_call() -> Result<Vec<String>, BoxError> {
    let provider = SdkTracerProvider::builder().build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    call().with_subscriber(tracing_subscriber::registry().with(layer)).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    for (attempt, traceparent) in (1..).zip(traced_call().await?) {
        println!("attempt {attempt}: traceparent: {traceparent}");
    }
    Ok(())
}

#[tokio::test]
async fn attempts_share_a_trace_and_each_has_its_own_span() {
    let sent = traced_call().await.unwrap();
    let distinct = |field| {
        let values = sent.iter().map(|traceparent| traceparent.split('-').nth(field));
        values.collect::<std::collections::HashSet<_>>().len()
    };
    assert_eq!((sent.len(), distinct(1), distinct(2)), (3, 1, 3));
}
