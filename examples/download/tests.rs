#[path = "../tests/cutting/mod.rs"]
mod cutting;

use axum::Router;
use http::HeaderMap;
use indicatif::ProgressBar;
use tokio::net::TcpListener;

#[tokio::test]
async fn a_file_arrives_whole_from_a_server_that_keeps_breaking() {
    let (file, listener) = (cutting::file(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, served) = (format!("http://{}/", listener.local_addr().unwrap()), file.clone());
    let serve = async move |headers: HeaderMap| cutting::cut_short(&headers, &served);
    tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());

    let (folder, bar) = (tempfile::tempdir().unwrap(), ProgressBar::hidden());
    let path = folder.path().join("numbers.bin");
    super::download(&url, &path, &bar).await.unwrap();
    assert!(std::fs::read(path).unwrap() == file);
    assert_eq!((bar.position(), bar.length()), (1_000_000, Some(1_000_000)));
}
