use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Gateway, upstream};

/// Answers with the request, as text.
async fn describe(request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let response = Response::builder().header("date", "Mon, 01 Jan 2001 00:00:00 GMT");
    let response = response.header("connection", "x-inner").header("x-inner", "1");
    response
        .body(format!("{} {:?} {:?} {body:?}", head.uri, head.version, head.headers).into())
        .unwrap()
}

#[tokio::test]
async fn only_what_belongs_to_a_hop_is_changed() {
    let url = upstream(describe).await;
    let config = "pipelines.one.rate_limit = { rate = 1, per = '1h' }\nroutes.'/a' = 'one'";
    let gateway = Gateway::start(&format!("{url}/base/"), config, &[]).await;
    let request = "GET /a?b=%20 HTTP/1.1\r\nhost: shop.example\r\nconnection: close, x-outer\r\nx-outer: 1\r\n\
                   x-kept: 1\r\nx-forwarded-for: 192.0.2.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    let response = gateway.raw(request).await;
    for expected in [
        "date: Mon, 01 Jan 2001 00:00:00 GMT",
        "/base/a?b=%20 HTTP/1.1",
        &format!(r#""host": "{}""#, url.trim_start_matches("http://")),
        r#""x-forwarded-host": "shop.example""#,
        r#""x-forwarded-for": "192.0.2.1, 127.0.0.1""#,
        r#""x-kept": "1""#,
        r#"b"hi""#,
    ] {
        assert!(response.contains(expected), "{expected} in {response}");
    }
    assert!(!response.contains("x-outer") && !response.contains("x-inner"), "{response}");

    let refused = gateway.get("/a").await;
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["content-type"], "application/problem+json");
    let escaping =
        gateway.raw("GET /b/%2E./a HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").await;
    assert!(escaping.starts_with("HTTP/1.1 400"), "{escaping}");
}

#[tokio::test]
async fn an_http2_caller_reaches_an_http1_upstream() {
    let gateway = Gateway::start(&upstream(describe).await, "", &[]).await;
    let request =
        Request::builder().version(Version::HTTP_2).header("cookie", "a=1").header("cookie", "b=2");
    let seen = gateway.send(request, "/x", Body::empty()).await.collect().await.unwrap().to_bytes();
    let seen = String::from_utf8_lossy(&seen);
    assert!(seen.starts_with("/x HTTP/1.1") && seen.contains(r#""cookie": "a=1; b=2""#), "{seen}");
}

#[tokio::test]
async fn bodies_stream_both_ways_and_end_in_their_trailers() {
    let url = upstream(async |request: Request<Incoming>| {
        Response::builder().header("trailer", "x-sum").body(Body::new(request.into_body())).unwrap()
    });
    let url = url.await;
    for flags in [&[][..], &["--upstream-http2"]] {
        let gateway = Gateway::start(&url, "", flags).await;
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let (frames, mut receiver) =
                tokio::sync::mpsc::unbounded_channel::<Result<_, Infallible>>();
            let body =
                Body::new(StreamBody::new(stream::poll_fn(move |cx| receiver.poll_recv(cx))));
            frames.send(Ok(Frame::data(Bytes::from("first")))).unwrap();
            let request = Request::post("/")
                .version(version)
                .header("te", "trailers")
                .header("trailer", "x-sum");
            let mut echo = gateway.send(request, "/", body).await.into_body();
            assert_eq!(echo.frame().await.unwrap().unwrap().into_data().unwrap(), "first");

            let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
            frames.send(Ok(Frame::trailers(trailers.clone()))).unwrap();
            drop(frames);
            assert_eq!(
                echo.collect().await.unwrap().trailers(),
                Some(&trailers),
                "{flags:?} {version:?}"
            );
        }
    }
}

#[tokio::test]
async fn an_upgraded_connection_is_tunnelled_past_the_cache() {
    let url = upstream(async |mut request: Request<Incoming>| {
        if !request.headers().contains_key("upgrade") {
            return Response::builder()
                .header("cache-control", "max-age=60")
                .body(Body::empty())
                .unwrap();
        }
        assert_eq!(request.headers()["connection"], "upgrade");
        tokio::spawn(async move {
            let upgraded = TokioIo::new(hyper::upgrade::on(&mut request).await.unwrap());
            let (mut from, mut to) = tokio::io::split(upgraded);
            tokio::io::copy(&mut from, &mut to).await
        });
        let response = Response::builder().status(101).header("connection", "upgrade");
        response.header("upgrade", "websocket").body(Body::empty()).unwrap()
    });
    let gateway = Gateway::start(
        &url.await,
        "pipelines.standard = { extends = 'standard', cache = {} }",
        &[],
    )
    .await;
    gateway.get("/").await;
    let request = Request::builder().header("connection", "Upgrade").header("upgrade", "websocket");
    let response = gateway.send(request, "/", Body::empty()).await;
    assert_eq!(response.status(), 101);
    let mut socket = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    socket.write_u32(7).await.unwrap();
    assert_eq!(socket.read_u32().await.unwrap(), 7);
}

#[tokio::test]
async fn a_download_that_breaks_upstream_reaches_the_caller_whole() {
    let file = crate::cutting::file();
    let served = file.clone();
    let url =
        upstream(move |it| std::future::ready(crate::cutting::cut_short(it.headers(), &served)))
            .await;
    let config = "pipelines.files.extends = 'standard'\nroutes.'/a' = 'files'";
    let gateway = Gateway::start(&url, config, &[]).await;
    assert!(gateway.get("/a").await.bytes().await.unwrap() == file);
}
