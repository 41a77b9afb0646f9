use std::io;

use axum::{
    body::{Body, Bytes},
    response::{IntoResponse, Redirect, Response},
};
use futures_util::TryStreamExt;
use http::StatusCode;
use object_store::{
    ClientOptions, Error, GetOptions, ObjectStore, ObjectStoreExt, PutPayload,
    aws::{AmazonS3, AmazonS3Builder},
    client::{HttpError, HttpErrorKind},
};
use seawall::{ErrorKind, Pipeline, PipelineConfig};
use seawall_client_tests::object_store::connect;

use crate::mock::{Mock, Received, feed, find, one_call_only, quick, refusing, standard};

fn store(url: &str, pipeline: &Pipeline) -> AmazonS3 {
    // Naming a proxy, which is then never used, keeps reqwest from looking for one in the environment.
    let options = ClientOptions::new().with_proxy_url(url).with_proxy_excludes("127.0.0.1");
    let builder = AmazonS3Builder::new()
        .with_client_options(options.with_allow_http(true))
        .with_endpoint(url)
        .with_region("local")
        .with_bucket_name("bucket")
        .with_access_key_id("dummy")
        .with_secret_access_key("dummy");
    connect(builder, pipeline).unwrap()
}

fn trusting_503() -> Pipeline {
    quick(PipelineConfig::standard().edit_retry(|it| it.not_processed([503])))
}

/// Too long to be read ahead, and different at every offset.
fn content() -> String {
    (0..100_000).map(|n| format!("{n:07},")).collect()
}

/// S3's answer to a GET of `content()`, with `body` in place of those bytes if it is given.
fn object(request: &Received, body: Option<Body>) -> Response {
    let content = content();
    let mut head = Response::builder()
        .header("etag", r#""v1""#)
        .header("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");
    let mut part = &content[..];
    if let Some(range) = request.headers().get("range") {
        let (first, last) = range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap();
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(content.len() - 1));
        let range = format!("bytes {first}-{last}/{}", content.len());
        (head, part) = (head.status(206).header("content-range", range), &content[first..=last]);
    }
    let body = body.unwrap_or_else(|| part.to_owned().into());
    head.header("content-length", part.len()).body(body).unwrap()
}

/// Downloads from `start` on, through a connection that is cut once. Gives each request's `Range`.
async fn download_with_a_cut(start: usize) -> Vec<Option<String>> {
    const BEFORE_CUT: usize = 300_000;
    let (sender, body) = feed();
    sender.send(Ok(content()[start..][..BEFORE_CUT].into())).unwrap();
    let mut body = Some(body);
    let mock = Mock::start(move |_, request| object(request, body.take())).await;
    let options = GetOptions::new().with_range((start > 0).then_some(start as u64..));
    let result = store(&mock.url, &standard()).get_opts(&"a".into(), options).await.unwrap();
    let (mut stream, mut read) = (result.into_stream(), Vec::new());
    while let Some(bytes) = stream.try_next().await.unwrap() {
        read.extend(bytes);
        if read.len() == BEFORE_CUT {
            sender.send(Err(io::ErrorKind::ConnectionReset.into())).unwrap();
        }
    }
    assert!(read == content().as_bytes()[start..]);
    let range = |it: &Received| Some(it.headers().get("range")?.to_str().unwrap().to_owned());
    mock.received().iter().map(range).collect()
}

#[tokio::test]
async fn a_download_that_breaks_goes_on_from_there() {
    assert_eq!(download_with_a_cut(0).await, [None, Some("bytes=300000-".into())]);
}

#[tokio::test]
async fn a_range_that_was_signed_is_not_changed() {
    assert_eq!(download_with_a_cut(8).await, [Some("bytes=8-".into()), Some("bytes=8-".into())]);
}

#[tokio::test]
async fn retries_do_not_multiply_and_a_post_is_sent_once() {
    let mock = Mock::start(|_, _| StatusCode::SERVICE_UNAVAILABLE).await;
    let store = store(&mock.url, &standard());
    assert!(store.get(&"a".into()).await.unwrap_err().to_string().contains("503"));
    assert_eq!(mock.count(), 4);
    store.put_multipart(&"a".into()).await.unwrap_err();
    assert_eq!(mock.count(), 5);
}

#[tokio::test]
async fn a_delete_is_repeated_on_the_users_word() {
    let mock = Mock::start(|_, _| StatusCode::SERVICE_UNAVAILABLE).await;
    store(&mock.url, &standard()).delete(&"a".into()).await.unwrap_err();
    assert_eq!(mock.count(), 1);
    store(&mock.url, &trusting_503()).delete(&"a".into()).await.unwrap_err();
    assert_eq!(mock.count(), 1 + 4);
}

#[tokio::test]
async fn that_word_does_not_cover_a_post_that_was_redirected() {
    let mock = Mock::start(|_, request| match request.uri().path() {
        "/done" => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => Redirect::to("/done").into_response(),
    })
    .await;
    store(&mock.url, &trusting_503()).put_multipart(&"a".into()).await.unwrap_err();
    assert_eq!(mock.count(), 2);
}

#[tokio::test]
async fn a_put_in_pieces_above_the_replay_limit_is_sent_again_from_a_spawned_task() {
    let status = |n| if n == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    let mock = Mock::start(move |n, _| (status(n), [("etag", r#""v1""#)])).await;
    let pieces = [1, 2, 3].map(|byte| Bytes::from(vec![byte; 1 << 20]));
    let (store, payload) = (store(&mock.url, &standard()), PutPayload::from_iter(pieces.clone()));
    tokio::spawn(async move { store.put(&"a".into(), payload).await }).await.unwrap().unwrap();
    assert_eq!(mock.count(), 2);
    assert!(mock.received().iter().all(|request| *request.body() == pieces.concat()));
}

#[tokio::test]
async fn errors_are_recognisable() {
    let mock = Mock::start(|_, _| StatusCode::NOT_FOUND).await;
    let limited = store(&mock.url, &one_call_only());
    assert!(matches!(limited.get(&"a".into()).await, Err(Error::NotFound { .. })));
    let refused = limited.get(&"a".into()).await.unwrap_err();
    assert_eq!(find::<seawall::Error>(&refused).unwrap().kind(), ErrorKind::RateLimited);

    let (_socket, url) = refusing();
    let error = store(&url, &standard()).get(&"a".into()).await.unwrap_err();
    assert_eq!(find::<HttpError>(&error).unwrap().kind(), HttpErrorKind::Connect);
}
