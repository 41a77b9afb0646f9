//! Uploads, downloads, event streams and upgrades.

use std::io;

use axum::{Router, extract::Request, routing};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use seawall::{
    Body, CacheConfig, ErrorKind, EventKind, FallbackConfig, GiveUp, Pipeline, RequestBuilderExt,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{Semaphore, mpsc},
    time::sleep,
};
use tower::Layer;

use crate::{
    clients::{CLIENTS, Payload, with_middleware},
    support::{
        Seen, get, hyper_client, millis, origin, quick, raw_origin, request, reqwest_client, serve,
        standard, text, until,
    },
};

/// A body of unknown length, fed from a channel.
fn channel() -> (mpsc::UnboundedSender<&'static str>, reqwest::Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let chunks = stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(io::Result::Ok);
    (sender, reqwest::Body::wrap_stream(chunks))
}

/// Every layer that handles bodies.
fn everything() -> Pipeline {
    quick().fallback(FallbackConfig::default()).cache(CacheConfig::default()).build().unwrap()
}

#[tokio::test]
async fn a_short_stream_is_resent_whole() {
    for (via, http2) in CLIENTS.into_iter().flat_map(|via| [(via, false), (via, true)]) {
        let (url, seen) = origin(async |_, _| StatusCode::SERVICE_UNAVAILABLE).await;
        via.call(Method::PUT, Payload::Stream)
            .over_http2(http2)
            .send(&standard(), &url)
            .await
            .unwrap();
        let bodies = Vec::from_iter(seen.all().into_iter().map(|received| received.body));
        assert_eq!(bodies, ["[1,2]"; 4], "{via:?}");
    }
}

#[tokio::test]
async fn a_stream_above_the_replay_limit_is_sent_once_and_whole() {
    let (url, seen) = origin(async |_, _| (StatusCode::SERVICE_UNAVAILABLE, "busy")).await;
    let reasons = Seen::new();
    let log = reasons.clone();
    let config =
        quick().cache(CacheConfig::default()).edit_retry(|retry| retry.replay_limit(64 << 10));
    let config = config.on_event(move |event| {
        if let EventKind::GaveUp { reason, .. } = event.kind {
            log.push(reason);
        }
    });
    let chunks = || (0..=255).map(|n| vec![n; 4096]);
    let body = reqwest::Body::wrap_stream(stream::iter(chunks().map(io::Result::Ok)));
    let request = reqwest_client().build().unwrap().put(url).body(body);
    let response = request.send_with(&config.build().unwrap()).await.unwrap();
    assert_eq!(response.text().await.unwrap(), "busy");
    assert_eq!(seen.count(), 1);
    assert!(seen.all()[0].body == Vec::from_iter(chunks().flatten()));
    assert_eq!(reasons.all(), [GiveUp::BodyNotReplayable]);
}

#[tokio::test]
async fn a_reply_before_the_upload_ends_never_splits_the_upload() {
    for http2 in [false, true] {
        let calls = Seen::new();
        let log = calls.clone();
        let handler = async move |request: Request| {
            let mut body = request.into_body();
            if log.push(()) > 1 {
                return (StatusCode::OK, body.collect().await.unwrap().to_bytes());
            }
            body.frame().await;
            // The first attempt goes on reading, as a rival to the second.
            tokio::spawn(body.collect());
            (StatusCode::SERVICE_UNAVAILABLE, Bytes::new())
        };
        let url = serve(Router::new().fallback(handler)).await;
        let (chunks, body) = channel();
        chunks.send("1").unwrap();
        let client = standard().layer(hyper_client(http2));
        let call = tokio::spawn(client.oneshot(request(Method::PUT, &url, Body::new(body))));
        until(|| calls.count() == 2 || call.is_finished()).await;
        chunks.send("2").unwrap();
        chunks.send("3").unwrap();
        drop(chunks);
        assert_eq!(text(call.await.unwrap().unwrap()).await, "123", "HTTP/2: {http2}");
    }
}

#[tokio::test]
async fn each_chunk_reaches_the_reader_before_the_next_is_written() {
    let (client, pipeline) = (reqwest_client().build().unwrap(), everything().for_one_client());
    for is_middleware in [false, true] {
        let writers = Seen::new();
        let log = writers.clone();
        let (url, _) = origin(move |_, _| {
            let (writer, body) = channel();
            log.push(writer);
            async { ([("cache-control", "max-age=60")], axum::body::Body::new(body)) }
        })
        .await;
        let mut response = match is_middleware {
            true => with_middleware(client.clone(), &pipeline).get(url).send().await.unwrap(),
            false => client.get(url).send_with(&pipeline).await.unwrap(),
        };
        for chunk in ["one", "two", "three"] {
            writers.all()[0].send(chunk).unwrap();
            assert_eq!(response.chunk().await.unwrap().unwrap(), chunk);
        }
        assert_eq!(pipeline.bulkhead().unwrap().snapshot().running, 1);
        drop(response);
        until(|| pipeline.bulkhead().unwrap().snapshot().running == 0).await;
    }
}

#[tokio::test]
async fn a_quiet_event_stream_outlives_the_stall_limit_and_a_quiet_download_does_not() {
    let pipeline = quick().edit_attempt_timeout(|timeout| timeout.stall(millis(20)));
    let pipeline = pipeline.edit_retry(|retry| retry.resume(false)).build().unwrap();
    for (content_type, survives) in [("text/event-stream", true), ("text/plain", false)] {
        let writers = Seen::new();
        let log = writers.clone();
        let (url, _) = origin(move |_, _| {
            let (writer, body) = channel();
            log.push(writer);
            async move { ([("content-type", content_type)], axum::body::Body::new(body)) }
        })
        .await;
        let mut response =
            reqwest_client().build().unwrap().get(url).send_with(&pipeline).await.unwrap();
        if survives {
            let write = async {
                sleep(millis(100)).await;
                writers.all()[0].send("data: 1\n\n").unwrap();
            };
            assert_eq!(tokio::join!(response.chunk(), write).0.unwrap().unwrap(), "data: 1\n\n");
        } else {
            assert!(response.chunk().await.unwrap_err().is_timeout());
        }
    }
}

#[tokio::test]
async fn an_upgrade_passes_through_the_client_and_the_server() {
    let echo = async |mut request: Request| {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
            tokio::io::copy(&mut reader, &mut writer).await
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")])
    };
    let url =
        serve(Router::new().route("/", routing::get(echo)).layer(everything().respond())).await;
    let (client, pipeline) = (reqwest_client().build().unwrap(), everything().for_one_client());
    let asking = || client.get(&url).header("connection", "upgrade").header("upgrade", "echo");
    let middleware = with_middleware(client.clone(), &pipeline);
    for response in [
        asking().send_with(&pipeline).await.unwrap(),
        middleware.execute(asking().build().unwrap()).await.unwrap(),
    ] {
        let mut socket = response.upgrade().await.unwrap();
        socket.write_u32(7).await.unwrap();
        assert_eq!(socket.read_u32().await.unwrap(), 7);
    }
}

#[tokio::test]
async fn a_body_that_is_cut_short_fails_and_counts_against_the_circuit() {
    let (url, _) = raw_origin(async |mut stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf").await.unwrap();
    })
    .await;
    let config = quick()
        .retry(None)
        .edit_circuit_breaker(|breaker| breaker.consecutive_failures(2).open_for(millis(60_000)));
    let client = config.build().unwrap().layer(hyper_client(false));
    for _ in 0..2 {
        client.clone().oneshot(get(&url)).await.unwrap().collect().await.unwrap_err();
    }
    assert_eq!(client.oneshot(get(&url)).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test]
async fn a_body_that_watches_the_token_is_read_to_its_end() {
    let download = async || {
        let chunks = stream::repeat(Bytes::from(vec![0; 4096])).take(128).then(async |chunk| {
            tokio::task::yield_now().await;
            io::Result::Ok(chunk)
        });
        axum::body::Body::from_stream(chunks.take_until(seawall::cancellation().cancelled_owned()))
    };
    let abandoning =
        quick().edit_attempt_timeout(|timeout| timeout.mode(seawall::TimeoutMode::Abandoning));
    for pipeline in
        [Pipeline::server(), standard(), Pipeline::hedged(), abandoning.build().unwrap()]
    {
        let url = serve(Router::new().fallback(download).layer(pipeline.respond())).await;
        let response = reqwest_client().build().unwrap().get(url).send().await.unwrap();
        assert_eq!(response.bytes().await.unwrap().len(), 512 << 10);
    }
}

#[tokio::test]
async fn a_servers_permit_is_held_until_the_body_ends_or_the_caller_leaves() {
    static ENDINGS: Semaphore = Semaphore::const_new(0);
    let download = async || {
        let last = stream::once(async {
            ENDINGS.acquire().await.map(|permit| permit.forget()).map(|()| "end")
        });
        axum::body::Body::from_stream(last)
    };
    let pipeline =
        Pipeline::builder().edit_bulkhead(|bulkhead| bulkhead.limit(2).queue(0)).build().unwrap();
    let url = serve(Router::new().fallback(download).layer(pipeline.respond())).await;
    let client = reqwest_client().build().unwrap();
    let send = async || client.get(&url).send().await.unwrap();
    let running = || pipeline.bulkhead().unwrap().snapshot().running;

    let (first, second) = (send().await, send().await);
    assert_eq!(send().await.status(), 503);
    drop(first);
    until(|| running() == 1).await;
    ENDINGS.add_permits(1);
    assert_eq!(second.text().await.unwrap(), "end");
    until(|| running() == 0).await;
}
