//! Timers bound silence, and leave healthy calls alone.

use std::{convert::Infallible, future::pending, io, time::Duration};

use axum::{Router, routing::post};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, future::join_all, stream};
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall::{
    Body, BodyTimeout, CircuitState, Error, ErrorKind, Mock, Overrides, Pipeline, PipelineConfig,
    Registry, RequestBuilderExt,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep},
};
use tower::{Layer, service_fn};

use crate::support::{
    Seen, attempts, get, millis, origin, raw_origin, request, reqwest_client, secs, serve,
};

const URL: &str = "http://upstream/items";

/// Gives each piece after its gap, and then ends if `ends`.
fn paced(
    pieces: Vec<(Duration, &'static str)>,
    ends: bool,
) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    let pieces = stream::iter(pieces).then(async |(gap, text)| {
        sleep(gap).await;
        Ok(text.into())
    });
    pieces.chain(stream::pending().take(usize::from(!ends)))
}

fn body(pieces: Vec<(Duration, &'static str)>, ends: bool) -> Body {
    Body::new(StreamBody::new(paced(pieces, ends).map(|piece| piece.map(Frame::data))))
}

/// The result of one call, and the seconds that it took.
async fn call<F>(
    pipeline: &Pipeline,
    request: Request<Body>,
    upstream: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
) -> (Result<Response<Body>, Error>, u64)
where
    F: Future<Output = Result<Response<Body>, Error>> + Send + 'static,
{
    let began = Instant::now();
    (pipeline.layer(service_fn(upstream)).oneshot(request).await, began.elapsed().as_secs())
}

async fn read_all(request: Request<Body>) -> Result<Response<Body>, Error> {
    Ok(Response::new(request.into_body().collect().await?.to_bytes().into()))
}

async fn after(seconds: u64) -> Result<Response<Body>, Error> {
    sleep(secs(seconds)).await;
    Ok(Response::new(Body::empty()))
}

fn circuit(pipeline: &Pipeline) -> CircuitState {
    pipeline.circuit_breaker().unwrap().handle().state()
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_makes_progress_goes_on() {
    for pipeline in [Pipeline::standard(), Pipeline::hedged(), Pipeline::server()] {
        for method in [Method::POST, Method::PUT] {
            let upload = request(method, URL, body(vec![(secs(20), "x"); 30], true));
            let (result, took) = call(&pipeline, upload, read_all).await;
            assert_eq!((attempts(&result), result.is_ok(), took), (1, true, 600));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_reads_slowly_is_waited_for_until_it_stops() {
    let upload = request(Method::POST, URL, body(vec![(Duration::ZERO, "x"); 100], true));
    let (result, took) = call(&Pipeline::standard(), upload, async |mut request| {
        for _ in 0..50 {
            request.body_mut().frame().await;
            sleep(secs(2)).await;
        }
        pending().await
    })
    .await;
    assert_eq!((result.unwrap_err().kind(), took), (ErrorKind::Timeout, 98 + 2 + 30));
}

#[tokio::test(start_paused = true)]
async fn a_large_body_in_memory_gets_time_for_its_size() {
    let upload = || request(Method::PUT, URL, vec![0; 4 << 20]);
    let (result, _) = call(&Pipeline::standard(), upload(), |_| after(45)).await;
    assert_eq!((attempts(&result), result.is_ok()), (1, true));
    let (result, took) = call(&Pipeline::standard(), upload(), |_| pending()).await;
    assert_eq!((result.unwrap_err().kind(), took), (ErrorKind::Timeout, 150));
}

#[tokio::test(start_paused = true)]
async fn a_whole_timeout_and_a_requests_own_do_not_wait_for_an_upload() {
    let upload = || request(Method::POST, URL, body(vec![(secs(1), "x"); 100], true));
    let whole = PipelineConfig::standard().edit_timeout(|it| it.body(BodyTimeout::Whole));
    assert_eq!(call(&whole.build().unwrap(), upload(), read_all).await.1, 30);
    let mut stated = upload();
    stated.extensions_mut().insert(Overrides::new().timeout(secs(7)));
    assert_eq!(call(&Pipeline::standard(), stated, read_all).await.1, 7);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_waits_for_the_upload_has_not_stalled() {
    let upload = request(Method::POST, URL, body(vec![(secs(20), "x"); 5], true));
    let (result, _) = call(&Pipeline::standard(), upload, async |request| {
        let all =
            async { request.into_body().collect().await.map(|it| Frame::data(it.to_bytes())) };
        Ok(Response::new(Body::new(StreamBody::new(stream::once(all)))))
    })
    .await;
    assert_eq!(result.unwrap().into_body().collect().await.unwrap().to_bytes(), "xxxxx");
}

#[tokio::test(start_paused = true)]
async fn callers_who_stall_get_408_and_cost_the_upstream_nothing() {
    let hard = PipelineConfig::standard().attempt_timeout(secs(5)).build().unwrap();
    for (pipeline, seconds) in [(Pipeline::standard(), 31), (hard, 6)] {
        call(&pipeline, request(Method::PUT, URL, "x"), read_all).await.0.unwrap();
        let stalled = || request(Method::PUT, URL, body(vec![(secs(1), "x")], false));
        for (result, took) in join_all((0..50).map(|_| call(&pipeline, stalled(), read_all))).await
        {
            let error = result.unwrap_err();
            assert_eq!((error.status().as_u16(), error.attempts(), took), (408, 1, seconds));
        }
        assert_eq!(circuit(&pipeline), CircuitState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_client_stream_may_rest() {
    let mut stream = request(Method::POST, URL, body(vec![(secs(200), "x"); 3], true));
    stream.headers_mut().insert("content-type", "application/grpc".try_into().unwrap());
    let (result, took) = call(&Pipeline::standard(), stream, read_all).await;
    assert_eq!((result.is_ok(), took), (true, 600));
}

#[tokio::test(start_paused = true)]
async fn a_stream_may_rest_between_messages_but_not_within_one() {
    for (kind, piece, seconds) in [
        ("application/json", "{\"type\":\"ADDED\"}\n", 300),
        ("application/x-ndjson", "{}", 300),
        ("application/vnd.kubernetes.protobuf;stream=watch", "k8s", 300),
        ("text/plain; charset=utf-8", "a line of a log\n", 300),
        ("application/json", "{\"type\":", 30),
        ("application/octet-stream", "\n", 30),
    ] {
        let upstream = move |_| async move {
            let stream = body(vec![(Duration::ZERO, piece)], false);
            Response::builder().header("content-type", kind).body(stream).map_err(Error::new)
        };
        let response = call(&Pipeline::standard(), get(URL), upstream).await.0.unwrap();
        let began = Instant::now();
        assert!(response.into_body().collect().await.unwrap_err().is_timeout());
        assert_eq!(began.elapsed(), secs(seconds), "{kind}: {piece}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_answered_within_the_stated_time() {
    let file = "[pipelines.slow]\nextends = 'standard'\ntimeout = '120s'";
    let from_file = Registry::new(&file.parse().unwrap()).unwrap().get("slow").unwrap();
    let in_code = PipelineConfig::standard().timeout(secs(120)).build().unwrap();
    for (pipeline, seconds) in [(Pipeline::standard(), 29), (in_code, 119), (from_file, 119)] {
        for method in [Method::GET, Method::POST] {
            let slow = move |_| after(seconds);
            let (result, took) = call(&pipeline, request(method, URL, ""), slow).await;
            assert_eq!((result.is_ok(), took), (true, seconds));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reqwests_timeout_lengthens_a_presets_and_not_the_users() {
    let client = reqwest_client().build().unwrap();
    let own = PipelineConfig::standard().timeout(secs(30)).build().unwrap();
    for (pipeline, is_answered) in [(Pipeline::standard(), true), (own, false)] {
        let sending = client.post(URL).timeout(secs(180)).send_with(&pipeline);
        let result = sending.with(Mock::from_async(|_| after(170))).await;
        assert_eq!(result.is_ok(), is_answered);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_hangs_gets_another_attempt_beside_it_and_a_write_does_not() {
    for (method, expected) in [(Method::GET, (3, true, 20)), (Method::POST, (1, false, 30))] {
        let seen = Seen::new();
        let log = seen.clone();
        let upstream = move |_| after(if log.push(()) < 3 { 3600 } else { 0 });
        let (result, took) = call(&Pipeline::standard(), request(method, URL, ""), upstream).await;
        assert_eq!((seen.count(), result.is_ok(), took), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_that_the_user_states_ends_the_attempt() {
    let pipeline = PipelineConfig::standard().attempt_timeout(secs(10)).build().unwrap();
    let (result, took) = call(&pipeline, request(Method::POST, URL, ""), |_| after(12)).await;
    assert_eq!((result.unwrap_err().layer(), took), (Some("attempt_timeout"), 10));
}

#[tokio::test(start_paused = true)]
async fn a_route_that_turns_slow_is_still_answered() {
    let pipeline = Pipeline::standard();
    call(&pipeline, get(URL), |_| after(0)).await.0.unwrap();
    let calls = (0..300).map(async |number| {
        sleep(millis(200) * number).await;
        call(&pipeline, get(URL), |_| after(12)).await.0.is_ok()
    });
    assert_eq!(join_all(calls).await, [true; 300]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_route_gets_another_attempt_only_for_a_call_that_was_overtaken() {
    for (is_overtaken, expected) in [(false, 1), (true, 2)] {
        let pipeline = Pipeline::standard();
        call(&pipeline, get(URL), |_| after(4)).await.0.unwrap();
        let later = async {
            sleep(secs(2)).await;
            call(&pipeline, get(URL), move |_| after(if is_overtaken { 4 } else { 9 })).await
        };
        let ((result, _), _) = tokio::join!(call(&pipeline, get(URL), |_| after(12)), later);
        assert_eq!(attempts(&result), expected);
    }
}

#[tokio::test]
async fn on_sockets_an_upload_outlasts_the_timeouts_at_both_ends() {
    let pipeline = PipelineConfig::standard().timeout(secs(1)).build().unwrap();
    let server = PipelineConfig::server().timeout(secs(1)).build().unwrap();
    let count = async |body: Bytes| body.len().to_string();
    let url = serve(Router::new().route("/", post(count)).layer(server.respond())).await;
    let upload = reqwest::Body::wrap_stream(paced(vec![(millis(25), "x"); 100], true));
    let sending = reqwest_client().build().unwrap().post(url).body(upload).send_with(&pipeline);
    assert_eq!(sending.await.unwrap().text().await.unwrap(), "100");
}

#[tokio::test]
async fn on_sockets_a_large_body_is_sent_once_to_a_slow_reader() {
    const SIZE: usize = 32 << 20;
    let (url, seen) = raw_origin(async |mut stream| {
        let mut piece = vec![0; SIZE / 64];
        for _ in 0..64 {
            stream.read_exact(&mut piece).await.unwrap();
            sleep(millis(20)).await;
        }
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
    })
    .await;
    let pipeline = PipelineConfig::standard().timeout(millis(500)).build().unwrap();
    let upload = reqwest_client().build().unwrap().put(url).body(vec![0; SIZE]);
    let status = upload.send_with(&pipeline).await.unwrap().status();
    assert_eq!((status, seen.count()), (StatusCode::NO_CONTENT, 1));
}

#[tokio::test]
async fn on_sockets_a_proxy_answers_a_stalled_caller_with_408() {
    let (upstream, _) = origin(async |_, _| ()).await;
    let pipeline = PipelineConfig::standard().timeout(millis(200)).build().unwrap();
    let (client, inner) = (reqwest_client().build().unwrap(), pipeline.clone());
    let forward = move |body: axum::body::Body| async move {
        let body = reqwest::Body::wrap_stream(body.into_data_stream());
        client.post(upstream).body(body).send_with(&inner).await.map(drop)
    };
    let url = serve(Router::new().route("/", post(forward))).await;
    let stall = async |_| {
        let mut caller = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        caller
            .write_all(b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nx")
            .await
            .unwrap();
        let mut line = [0; 12];
        caller.read_exact(&mut line).await.unwrap();
        line
    };
    assert_eq!(join_all((0..30).map(stall)).await, [*b"HTTP/1.1 408"; 30]);
    assert_eq!(circuit(&pipeline), CircuitState::Closed);
}

#[tokio::test]
async fn on_sockets_a_watch_outlasts_the_timeout() {
    let watch = async || {
        let events = paced(vec![(Duration::ZERO, "{}\n"), (millis(1500), "{}\n")], true);
        Ok::<_, Infallible>((
            [("content-type", "application/json")],
            axum::body::Body::from_stream(events),
        ))
    };
    let url = serve(Router::new().fallback(watch)).await;
    let pipeline = PipelineConfig::standard().timeout(secs(1)).build().unwrap();
    let response = reqwest_client().build().unwrap().get(url).send_with(&pipeline).await.unwrap();
    assert_eq!(response.text().await.unwrap(), "{}\n{}\n");
}
