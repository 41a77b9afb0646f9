use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use seawall_core::{ErrorKind, Overrides, context::DeadlineScope};
use seawall_fallback::FallbackLayer;
use tokio::net::TcpListener;
use tower::{Layer, ServiceBuilder, ServiceExt, limit::ConcurrencyLimit};

use super::*;

/// Answers with the request's body. It panics if it is called without being readied.
fn echo() -> Upstream {
    let echo = service_fn(async |request: Request<Body>| Ok(Response::new(request.into_body())));
    Upstream::new(ConcurrencyLimit::new(echo, 1))
}

fn stream(chunks: &'static [&'static str]) -> Body {
    let frames = chunks.iter().map(|&chunk| Ok::<_, Error>(Frame::data(Bytes::from(chunk))));
    Body::new(StreamBody::new(stream::iter(frames)))
}

/// What the caller reads, which must be the same for the generic and the type-erased layer.
async fn answer(
    config: FallbackConfig,
    primary: Upstream,
    request: fn() -> Request<Body>,
) -> String {
    let generic = FallbackLayer::new(echo()).with_config(config.clone()).unwrap();
    let erased = config.service(echo()).build().unwrap();
    let read = async |reply: Reply| match reply {
        Ok(response) => text(response).await,
        Err(error) => error.kind().as_str().into(),
    };
    let first = read(generic.layer(primary.clone()).oneshot(request()).await).await;
    assert_eq!(read(erased.layer(primary).oneshot(request()).await).await, first);
    first
}

#[tokio::test]
async fn a_write_that_may_have_happened_is_not_sent_again() {
    let (config, events) = observed();
    let cases: [(fn() -> Reply, _); 4] = [
        (|| status(503), "primary"),
        (|| Err(Error::new(io::Error::from(io::ErrorKind::ConnectionReset))), "inner"),
        (|| Err(ErrorKind::Timeout.into()), "timeout"),
        (|| Err(Error::from(ErrorKind::CircuitOpen).with_attempts(1)), "circuit_open"),
    ];
    for (reply, expected) in cases {
        assert_eq!(answer(config.clone(), upstream(reply), || post("order")).await, expected);
    }
    assert_eq!(events(), ["not_idempotent"; 8]);
}

#[tokio::test]
async fn a_write_that_never_left_goes_to_the_backup() {
    let replies: [fn() -> Reply; 2] = [
        || Err(Error::new(io::Error::from(io::ErrorKind::ConnectionRefused)).secondhand(false)),
        || Err(ErrorKind::BulkheadFull.into()),
    ];
    for reply in replies {
        let config = FallbackConfig::default();
        assert_eq!(answer(config, upstream(reply), || post("order")).await, "order");
    }
}

#[tokio::test]
async fn a_request_can_declare_itself_safe_or_unsafe() {
    let (config, down) = (FallbackConfig::default, || upstream(|| status(503)));
    let keyed = || Request::post("/").header("idempotency-key", "1").body("a".into()).unwrap();
    assert_eq!(answer(config(), down(), keyed).await, "a");
    let once =
        || Request::put("/").extension(Overrides::new().retry(false)).body("a".into()).unwrap();
    assert_eq!(answer(config(), down(), once).await, "primary");
}

#[tokio::test]
async fn a_stream_is_replayed_up_to_the_limit_and_no_further() {
    let (config, events) = observed();
    let put = || Request::put("/").body(stream(&["ab", "cd"])).unwrap();
    let down = || upstream(|| status(503));
    assert_eq!(answer(config.clone().replay_limit(3), down(), put).await, "primary");
    assert_eq!(events(), ["body_not_replayable"; 2]);
    assert_eq!(answer(config.replay_limit(4), down(), put).await, "abcd");
}

#[tokio::test]
async fn the_backups_own_failure_goes_to_the_caller() {
    let (config, events) = observed();
    let backup = upstream(|| Err(ErrorKind::CircuitOpen.into()));
    let service = config.service(backup).build().unwrap().layer(upstream(|| status(500)));
    let error = service.oneshot(Request::default()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::CircuitOpen, 1));
    assert_eq!(events(), ["500 Internal Server Error"]);
}

#[tokio::test]
async fn the_failed_response_is_dropped_before_the_backup_is_called() {
    let permit = Arc::new(());
    let held = Arc::downgrade(&permit);
    let seen = held.clone();
    let primary = upstream(move || {
        let permit = held.upgrade();
        let body = stream(&["down"]).map_frame(move |frame| (frame, permit.is_some()).0);
        Ok(Response::builder().status(503).body(Body::new(body)).unwrap())
    });
    let backup = service_fn(move |_| {
        assert_eq!(seen.strong_count(), 1);
        async { status(200) }
    });
    let response = FallbackLayer::new(backup).layer(primary).oneshot(Request::default()).await;
    assert_eq!(response.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn the_backup_is_not_called_after_the_deadline() {
    let (config, events) = observed();
    let service = config.service(echo()).build().unwrap().layer(upstream(|| status(503)));
    let (mut limit, call) =
        DeadlineScope::start(Duration::ZERO, || service.oneshot(Request::default()));
    let mut call = std::pin::pin!(call);
    let response = std::future::poll_fn(|cx| limit.enter(|| call.as_mut().poll(cx))).await;
    assert_eq!(response.unwrap().status(), 503);
    assert_eq!(events(), ["deadline"]);
}

#[tokio::test]
async fn a_post_to_a_closed_port_reaches_a_second_server_through_hyper() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spare = format!("http://{}/", listener.local_addr().unwrap());
    let app = axum::Router::new().fallback(async |body: String| body);
    tokio::spawn(axum::serve(listener, app).into_future());
    // Bound but not listening, so connections are refused and nobody else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();

    let client = Client::builder(TokioExecutor::new()).build_http();
    let backup = client.clone().map_request(move |mut request: Request<_>| {
        *request.uri_mut() = spare.parse().unwrap();
        request
    });
    let service = ServiceBuilder::new().layer(FallbackLayer::new(backup)).service(client);
    let request = Request::post(format!("http://{}/", closed.local_addr().unwrap()));
    let request = request.body(Full::new(Bytes::from("order"))).unwrap();
    let response = tokio::spawn(async move { service.oneshot(request).await }).await.unwrap();
    assert_eq!(text(response.unwrap()).await, "order");
}
