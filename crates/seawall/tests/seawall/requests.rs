use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use seawall::{
    Body, BoxError, ErrorKind, FallbackConfig, Mock, Overrides, Pipeline, PipelineConfig, Report,
    RequestLayer, RetryConfig, Source,
};
use tower::{Layer, Service, ServiceExt, service_fn, util::MapRequestLayer};

use crate::support::*;

fn with<T: Clone + Send + Sync + 'static>(extension: T) -> Request<Body> {
    Request::get("/").extension(extension).body(Body::empty()).unwrap()
}

/// A body of unknown length.
fn stream(len: usize) -> Body {
    let frames = (0..len).map(|_| Ok::<_, Infallible>(Frame::data(Bytes::from("x"))));
    Body::new(StreamBody::new(futures_util::stream::iter(frames)))
}

#[tokio::test(start_paused = true)]
async fn hooks_run_once_for_a_call_however_it_ends() {
    let seen = Seen::new();
    let (before, after) = (seen.clone(), seen.clone());
    let config = PipelineConfig::default()
        .retry(RetryConfig::default().retries(2).delay(secs(1)).jitter(false))
        .before(move |head| {
            before.push("before".to_owned());
            head.headers.insert("x-signed", 1.into());
            if head.uri == "/forbidden" { Err(std::fmt::Error.into()) } else { Ok(()) }
        })
        .after(|_| panic!("a hook that panics disturbs nothing"))
        .after(move |call| {
            let attempts = call.outcome.map(|outcome| outcome.attempts());
            after.push(format!("{} {attempts:?} {:?}", call.uri.unwrap(), call.elapsed));
        });
    let pipeline = config.build().unwrap();
    let upstream = |request: Request<Body>| async move {
        assert!(request.headers().contains_key("x-signed"));
        status(503)
    };

    send(&pipeline, get("/a"), upstream).await.unwrap();
    assert_eq!(seen.take(), ["before", "/a Some(3) 3s"]);

    let refused = send(&pipeline, get("/forbidden"), upstream).await.unwrap_err();
    assert_eq!((refused.kind(), refused.layer()), (ErrorKind::Rejected, Some("before")));
    assert!(refused.downcast_ref::<std::fmt::Error>().is_some());
    assert_eq!(seen.take(), ["before", "/forbidden Some(0) 0ns"]);

    tokio::time::timeout(secs(2), send(&pipeline, get("/left"), upstream)).await.unwrap_err();
    assert_eq!(seen.take(), ["before", "/left None 2s"]);
}

#[tokio::test(start_paused = true)]
async fn each_listener_sees_its_layers_name_and_the_pipelines() {
    let seen = Seen::new();
    let listener = || {
        let seen = seen.clone();
        move |event: &seawall::Event<'_>| {
            seen.push(format!("{}/{}", event.pipeline.unwrap(), event.layer));
        }
    };
    let config = Pipeline::builder()
        .name("wrap")
        .fallback(FallbackConfig::default().name("outer").on_event(listener()))
        .retry(RetryConfig::default().retries(1).name("inner").on_event(listener()));
    call(&config.build().unwrap(), 500, secs(0)).await.unwrap();
    assert_eq!(seen.take(), ["wrap/inner", "wrap/inner", "wrap/outer"]);
}

#[tokio::test(start_paused = true)]
async fn overrides_change_one_request() {
    let pipeline = pipeline("timeout = '10s'\nretry = { retries = 1 }\ncache = { ttl = '1h' }");
    let report = async |overrides, code| {
        let upstream = move |_| async move {
            tokio::time::sleep(secs(1)).await;
            status(code)
        };
        send(&pipeline, with::<Overrides>(overrides), upstream)
            .await
            .map(|it| Report::of(it.extensions()))
    };
    let plain = Overrides::new();
    assert_eq!(report(plain, 503).await.unwrap().attempts, 2);
    assert_eq!(report(plain.retry(false), 503).await.unwrap().attempts, 1);
    assert!(report(plain.timeout(millis(5)), 200).await.unwrap_err().is_timeout());
    report(plain, 200).await.unwrap();
    assert_eq!(report(plain, 200).await.unwrap().source, Source::Cache);
    assert_eq!(report(plain.bypass_cache(), 200).await.unwrap().source, Source::Upstream);
}

#[tokio::test(start_paused = true)]
async fn a_mock_answers_each_attempt_and_is_never_cached() {
    let pipeline = pipeline("retry = {}\ncache = { ttl = '1h' }");
    let mock = Mock::new(|_| status(if seawall::attempt() < 3 { 503 } else { 203 }));
    let response = send(&pipeline, with(mock), |_| async { status(418) }).await.unwrap();
    assert_eq!((response.status().as_u16(), Report::of(response.extensions()).attempts), (203, 3));
    assert_eq!(call(&pipeline, 200, secs(0)).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_layer_sees_the_call_once_and_may_change_its_body() {
    let seen = Seen::new();
    let (layer, upstream) = (seen.clone(), seen.clone());
    let layer = RequestLayer::new(MapRequestLayer::new(move |request: Request<Body>| {
        layer.push(Bytes::from("layer"));
        request.map(|_| stream(3))
    }));
    let service = pipeline("retry = { retries = 1 }").layer(service_fn(
        move |request: Request<Full<Bytes>>| {
            let upstream = upstream.clone();
            async move {
                upstream.push(request.collect().await?.to_bytes());
                status(503)
            }
        },
    ));
    service.oneshot(with(layer).map(|_| Full::default())).await.unwrap();
    assert_eq!(seen.take(), ["layer", "xxx", "xxx"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_above_its_limit_is_refused_and_not_retried() {
    let pipeline = pipeline("retry = {}\nmax_request_size = 4");
    // As a handler does, this turns a body that fails into a status of its own.
    let upstream =
        |request: Request<Body>| async { status(request.collect().await.map_or(400, |_| 200)) };
    let put = async |body| send(&pipeline, Request::put("/").body(body).unwrap(), upstream).await;
    for body in ["1234".into(), stream(4)] {
        assert_eq!(put(body).await.unwrap().status(), 200);
    }
    for (body, attempts) in [("12345".into(), 0), (stream(5), 1)] {
        let error = put(body).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::RequestTooLarge, attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_above_its_limit_fails_at_once_or_where_it_passes_it() {
    let pipeline = pipeline("retry = {}\nmax_response_size = 4");
    let fetch = async |body: fn() -> Body| {
        send(&pipeline, get("/"), move |_| async move { Ok(Response::new(body())) }).await
    };
    assert!(fetch(|| "1234".into()).await.unwrap().collect().await.is_ok());
    assert!(fetch(|| stream(4)).await.unwrap().collect().await.is_ok());
    let error = fetch(|| "12345".into()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::ResponseTooLarge, 1));
    let error = fetch(|| stream(5)).await.unwrap().collect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResponseTooLarge);
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_gets_504_unless_another_status_is_chosen() {
    let hung = service_fn(|_| std::future::pending::<Result<Response<Body>, BoxError>>());
    let layer = Pipeline::server().respond();
    assert_eq!(layer.layer(hung).oneshot(get("/")).await.unwrap().status(), 504);
    let layer = layer.status(|_| http::StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(layer.layer(hung).oneshot(get("/")).await.unwrap().status(), 503);
}

#[tokio::test]
async fn a_calls_future_stays_small() {
    let upstream = service_fn(|_| -> futures_util::future::BoxFuture<'static, _> {
        Box::pin(async { status(200) })
    });
    let size = size_of_val(&Pipeline::standard().layer(upstream).call(get("/")));
    assert!(size <= 832, "{size} bytes");
}
