//! A request body that can be opened again is resent at any size.

use std::{
    io,
    sync::{Arc, Mutex},
};

use axum::{Router, extract::Request};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use seawall::{Body, Error, ErrorKind, Multipart, Pipeline, Reopen, RequestBuilderExt};
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, time::sleep};
use tower::{Layer, service_fn};

use crate::{file, millis, quick, standard};

type Received = Arc<Mutex<Vec<(HeaderMap, Bytes)>>>;

/// Reads each request, runs `between`, and answers the first two with 503.
async fn busy_twice(between: impl Fn() + Clone + Send + Sync + 'static) -> (String, Received) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, received) =
        (format!("http://{}/", listener.local_addr().unwrap()), Received::default());
    let log = received.clone();
    let handler = async move |request: Request| {
        let (head, body) = request.into_parts();
        let Ok(body) = body.collect().await else { return StatusCode::BAD_REQUEST };
        let mut log = log.lock().unwrap();
        log.push((head.headers, body.to_bytes()));
        between();
        if log.len() > 2 { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
    (url, received)
}

fn on_disk(content: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

/// Gives `count` frames of one byte, a second apart.
fn slow(count: usize) -> Body {
    Body::new(StreamBody::new(stream::repeat(()).take(count).then(async |()| {
        sleep(millis(1000)).await;
        io::Result::Ok(Frame::data(Bytes::from("x")))
    })))
}

/// Sends `request` to a service that reads each body, and answers the first with 503.
async fn after_one_503(pipeline: Pipeline, request: http::Request<Body>) -> Result<Bytes, Error> {
    let upstream = service_fn(async |request: http::Request<Body>| {
        let status = if seawall::attempt() == 1 { 503 } else { 200 };
        let body = Body::from(request.collect().await?.to_bytes());
        Ok::<_, Error>(http::Response::builder().status(status).body(body).unwrap())
    });
    let response = pipeline.layer(upstream).oneshot(request).await?;
    assert_eq!(response.status(), 200);
    Ok(response.collect().await?.to_bytes())
}

fn put(body: Reopen) -> http::Request<Body> {
    body.request(http::Request::put("http://a.test/")).unwrap()
}

#[tokio::test]
async fn a_file_of_any_size_is_sent_again_by_every_client() {
    for (way, len) in (0..4).flat_map(|way| [(way, 0), (way, 5_000_000)]) {
        let (content, (url, received)) = (file(len, 1), busy_twice(|| {}).await);
        let path = on_disk(&content);
        let (body, client) = (Reopen::file(&path).await.unwrap(), reqwest::Client::new());
        let status = match way {
            0 => client.put(url).send_with(&standard()).body(body).await.unwrap().status(),
            1 => client.put(url).send_with(&Pipeline::hedged()).body(body).await.unwrap().status(),
            2 => {
                let client = reqwest_middleware::ClientBuilder::new(client);
                let client = client.with(standard().middleware()).build();
                client.put(url).with_extension(body).send().await.unwrap().status()
            }
            _ => {
                let client = standard().layer(Client::builder(TokioExecutor::new()).build_http());
                client
                    .oneshot(body.request(http::Request::put(url)).unwrap())
                    .await
                    .unwrap()
                    .status()
            }
        };
        let received = received.lock().unwrap();
        assert_eq!((status.as_u16(), received.len()), (200, 3), "way {way}");
        for (headers, body) in &*received {
            assert!(*body == content && headers["content-length"] == len.to_string(), "way {way}");
        }
    }
}

#[tokio::test]
async fn a_form_has_the_same_bytes_each_time() {
    let (content, (url, received)) = (file(3_000_000, 1), busy_twice(|| {}).await);
    let path = on_disk(&content);
    let image =
        Reopen::file(&path).await.unwrap().content_type(HeaderValue::from_static("image/png"));
    let form = Multipart::new().text("purpose", "batch").file("file", "a\"\r\n.png", image);
    let request = reqwest::Client::new().post(url).header("idempotency-key", "7");
    assert_eq!(request.send_with(&standard()).body(form).await.unwrap().status(), 200);

    let received = received.lock().unwrap().clone();
    let (headers, body) = &received[2];
    assert!(received.iter().all(|other| other == &received[2]));
    assert_eq!(headers["content-length"], body.len().to_string());
    let boundary = multer::parse_boundary(headers["content-type"].to_str().unwrap()).unwrap();
    let mut form = multer::Multipart::new(stream::iter([io::Result::Ok(body.clone())]), boundary);
    let text = form.next_field().await.unwrap().unwrap();
    assert_eq!(text.name(), Some("purpose"));
    assert_eq!(text.text().await.unwrap(), "batch");
    let image = form.next_field().await.unwrap().unwrap();
    assert_eq!(image.file_name(), Some("a%22%0D%0A.png"));
    assert_eq!(image.headers()["content-type"], "image/png");
    assert!(image.bytes().await.unwrap() == content);
    assert!(form.next_field().await.unwrap().is_none());
}

#[tokio::test]
async fn a_post_is_not_resent_because_it_can_be() {
    let (path, (url, received)) = (on_disk(b"order"), busy_twice(|| {}).await);
    let sending = reqwest::Client::new().post(url).send_with(&standard());
    assert_eq!(sending.body(Reopen::file(&path).await.unwrap()).await.unwrap().status(), 503);
    assert_eq!(received.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_file_that_changes_between_attempts_fails_the_call_and_not_the_upstream() {
    let file = on_disk(b"first");
    let path = file.path().to_owned();
    let (url, received) = busy_twice(move || std::fs::write(&path, "the second").unwrap()).await;
    let sending = reqwest::Client::new().put(url).send_with(&standard());
    let error = sending.body(Reopen::file(&file).await.unwrap()).await.unwrap_err();
    assert_eq!(error.verdict(), seawall::Verdict::IGNORE);
    assert_eq!(received.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_file_that_is_rewritten_while_it_is_sent_never_arrives_whole() {
    let path = on_disk(&file(1_000_000, 1));
    path.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut body = put(Reopen::file(&path).await.unwrap()).into_body();
    let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
    std::fs::write(&path, file(1_000_000, 2)).unwrap();
    let (rest, error) = crate::read(body).await;
    assert!(error.is_some() && first.len() + rest.len() < 1_000_000, "{error:?}");
}

#[tokio::test]
async fn a_body_that_is_longer_than_stated_does_not_arrive_cut_short() {
    let (url, received) = busy_twice(|| {}).await;
    let frames = || ["ab", "cd"].map(|it| io::Result::Ok(Frame::data(Bytes::from(it))));
    let body = Reopen::new(move || std::future::ready(Ok(StreamBody::new(stream::iter(frames())))));
    let sending = reqwest::Client::new().put(url).send_with(&standard());
    assert_eq!(sending.body(body.length(2)).await.unwrap_err().verdict(), seawall::Verdict::IGNORE);
    assert!(received.lock().unwrap().is_empty());
}

#[tokio::test]
async fn what_is_not_a_file_is_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let kind = async |path| Reopen::file(path).await.unwrap_err().kind();
    assert_eq!(kind(folder.path().to_owned()).await, io::ErrorKind::InvalidInput);
    assert_eq!(kind(folder.path().join("none")).await, io::ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_body_of_another_length_than_stated_fails() {
    for (length, is_right) in [(2, false), (3, true), (4, false)] {
        let body = Reopen::new(async || Ok(slow(3))).length(length);
        assert_eq!(after_one_503(standard(), put(body)).await.is_ok(), is_right, "{length}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_progress_of_a_second_upload_keeps_the_call_alive() {
    let body = Reopen::new(async || Ok(slow(100)));
    assert_eq!(after_one_503(standard(), put(body)).await.unwrap().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_applies_to_each_opening() {
    let lengths = Mutex::new(vec![9, 3]);
    let body =
        Reopen::new(move || std::future::ready(Ok(slow(lengths.lock().unwrap().pop().unwrap()))));
    let error = after_one_503(quick().max_request_size(5).build().unwrap(), put(body)).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::RequestTooLarge);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_a_layer_has_changed_is_resent_as_changed() {
    let replaced = put(Reopen::new(async || Ok(slow(3)))).map(|_| Body::from("yyy"));
    assert_eq!(after_one_503(standard(), replaced).await.unwrap(), "yyy");

    let encode = |frame: Frame<Bytes>| frame.map_data(|_| Bytes::from("z"));
    let mut encoded =
        put(Reopen::new(async || Ok(slow(3)))).map(|it| Body::new(it.map_frame(encode)));
    encoded.headers_mut().insert("content-encoding", HeaderValue::from_static("z"));
    assert_eq!(after_one_503(standard(), encoded).await.unwrap(), "zzz");
}
