#[path = "../../../examples/tests/cutting/mod.rs"]
mod cutting;

use std::sync::{Arc, Mutex};

use axum::{Router, routing::put};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use crate::serve;

recipe!("downloads_and_uploads");

#[tokio::test]
async fn a_download_that_keeps_breaking_arrives_whole() {
    let breaks = async |headers: HeaderMap| cutting::cut_short(&headers, &cutting::file());
    let url = serve(Router::new().fallback(breaks)).await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("numbers.bin");

    download(&Client::new(), &Pipeline::standard(), &url, &path).await.unwrap();
    assert!(fs::read(path).await.unwrap() == cutting::file());
}

#[tokio::test]
async fn an_upload_too_large_to_keep_is_sent_again_whole() {
    let received = Arc::new(Mutex::new(Vec::new()));
    let bodies = received.clone();
    let fails_once = async move |body: Bytes| {
        let mut bodies = bodies.lock().unwrap();
        bodies.push(body);
        if bodies.len() == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::CREATED }
    };
    let url = serve(Router::new().route("/", put(fails_once))).await;
    // This is 2 MB, and a retry keeps 1 MiB of a stream.
    let (file, content) = (tempfile::NamedTempFile::new().unwrap(), cutting::file().repeat(2));
    fs::write(file.path(), &content).await.unwrap();

    upload(&Client::new(), &Pipeline::standard(), &url, file.path()).await.unwrap();
    assert!(*received.lock().unwrap() == [content.clone(), content]);
}
