//! Connections that hang, go silent, or are open when the gateway stops.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::body::Body;
use http::{Request, Response};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{Gateway, upstream};

/// Relays connections to a working upstream, and counts them. The first falls silent on `silence`.
async fn relay(silence: Arc<Notify>) -> (String, Arc<AtomicUsize>) {
    let target = upstream(async |_| Response::new(Body::empty())).await.replace("http://", "");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let count = Arc::new(AtomicUsize::new(0));
    let connections = count.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&target).await.unwrap();
            let (is_first, silence) = (count.fetch_add(1, SeqCst) == 0, silence.clone());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = silence.notified(), if is_first => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    (url, connections)
}

#[tokio::test]
async fn a_silent_http2_connection_is_replaced_and_a_working_one_is_kept() {
    let silence = Arc::new(Notify::new());
    let (url, connections) = relay(silence.clone()).await;
    let config = "pipelines.standard = { extends = 'standard', attempt_timeout = '2s' }";
    let gateway = Gateway::start(&url, config, &["--upstream-http2"]).await;
    for _ in 0..3 {
        assert_eq!(gateway.get("/").await.status(), 200);
    }
    assert_eq!(connections.load(SeqCst), 1);
    silence.notify_one();
    assert_eq!(gateway.get("/").await.status(), 200);
    assert_eq!(connections.load(SeqCst), 2);
}

/// Linux drops a connection's first packet while the listener's queue is full.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_post_whose_connect_hangs_is_resent() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let address = listener.local_addr().unwrap();
    let mut queued = Vec::new();
    while let Ok(stream) = timeout(Duration::from_millis(300), TcpStream::connect(address)).await {
        queued.push(stream.unwrap());
    }
    let config = "pipelines.standard = { extends = 'standard', attempt_timeout = '5s' }";
    let gateway = Gateway::start(&format!("http://{address}"), config, &[]).await;
    tokio::spawn(async move {
        sleep(Duration::from_millis(5500)).await;
        axum::serve(listener, axum::Router::new().fallback(async |body: String| body)).await
    });
    assert_eq!(gateway.send(Request::post("/"), "/", "order".into()).await.status(), 200);
}

#[cfg(unix)]
#[tokio::test]
async fn a_call_in_flight_is_finished_when_the_gateway_is_told_to_stop() {
    let (arrived, release) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (arrived.clone(), release.clone());
    let url = upstream(move |_| {
        let (arrived, release) = signals.clone();
        async move {
            arrived.notify_one();
            release.notified().await;
            Response::new("done".into())
        }
    });
    let mut gateway = Gateway::start(&url.await, "", &[]).await;
    let stop = async {
        arrived.notified().await;
        gateway.terminate().await;
        while TcpStream::connect(&gateway.address).await.is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
        release.notify_one();
    };
    let (response, ()) = tokio::join!(gateway.get("/"), stop);
    assert_eq!(response.text().await.unwrap(), "done");
    assert!(gateway.process.wait().await.unwrap().success());
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_answers_a_call_that_is_waiting_to_retry_with_its_last_failure() {
    let (asked, mut requests) = tokio::sync::mpsc::unbounded_channel();
    let url = upstream(move |_| {
        asked.send(()).unwrap();
        std::future::ready(Response::builder().status(503).body("busy".into()).unwrap())
    });
    let config = "[pipelines.p]\nretry = { delay = '10m', max_delay = '10m' }\n[routes]\n'/' = 'p'";
    let mut gateway = Gateway::start(&url.await, config, &[]).await;
    let stop = async {
        requests.recv().await;
        gateway.terminate().await;
    };
    let (response, ()) = tokio::join!(gateway.get("/"), stop);
    assert_eq!((response.status().as_u16(), &*response.text().await.unwrap()), (503, "busy"));
    assert_eq!(gateway.process.wait().await.unwrap().code(), Some(0));
    assert!(requests.is_empty());
}
