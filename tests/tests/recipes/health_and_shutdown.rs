use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use http::StatusCode;
use tokio::sync::{Notify, oneshot};

use crate::serve;

recipe!("health_and_shutdown");

#[tokio::test]
async fn the_page_names_the_upstream_and_a_stop_ends_a_call_that_would_retry() {
    let (asked, requests) = (Arc::new(Notify::new()), Arc::new(AtomicU32::new(0)));
    let (tell, count) = (asked.clone(), requests.clone());
    let busy = async move || {
        count.fetch_add(1, Relaxed);
        tell.notify_one();
        (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "8")])
    };
    let upstream = serve(Router::new().fallback(busy)).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (stop, stopped) = oneshot::channel();
    let stock_url = format!("{upstream}/stock?key=1");
    let service = tokio::spawn(run(listener, stock_url, async { stopped.await.unwrap() }));

    let call = tokio::spawn(reqwest::get(format!("{url}/stock")));
    asked.notified().await;
    let page = reqwest::get(format!("{url}/health")).await.unwrap().text().await.unwrap();
    assert_eq!(page, format!(r#"[{{"origin":"{upstream}","state":"closed"}}]"#));

    stop.send(()).unwrap();
    assert_eq!(call.await.unwrap().unwrap().status(), 502);
    service.await.unwrap().unwrap();
    assert_eq!(requests.load(Relaxed), 1);
}
