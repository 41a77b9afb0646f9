use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::serve;

recipe!("axum_service");

async fn shop(stock: Router) -> String {
    serve(app(serve(stock).await).unwrap()).await
}

async fn text(url: String) -> String {
    reqwest::get(url).await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn an_item_is_retried_and_then_cached() {
    let asked = Arc::new(AtomicU32::new(0));
    let count = asked.clone();
    let fails_once = async move || match count.fetch_add(1, Relaxed) {
        0 => Err(StatusCode::SERVICE_UNAVAILABLE),
        _ => Ok("a kettle"),
    };
    let shop = shop(Router::new().route("/items/7", get(fails_once))).await;
    for _ in 0..3 {
        assert_eq!(text(format!("{shop}/items/7")).await, "a kettle");
    }
    assert_eq!(asked.load(Relaxed), 2);
}

#[tokio::test]
async fn suggestions_that_never_come_are_an_empty_list() {
    let shop = shop(Router::new().fallback(std::future::pending::<()>)).await;
    assert_eq!(text(format!("{shop}/suggestions")).await, "[]");
}

#[tokio::test]
async fn a_fallback_stands_in_for_the_502_that_a_handler_makes_of_an_upstreams_404() {
    let stock = serve(Router::new()).await;
    let handler = async move || -> Result<String, seawall::Error> {
        Ok(reqwest::get(stock).await?.error_for_status()?.text().await?)
    };
    let pipeline = PipelineConfig::server().fallback(FallbackConfig::default().body("[]"));
    let app = Router::new().route("/", get(handler).layer(pipeline.build().unwrap().respond()));
    assert_eq!(text(serve(app).await).await, "[]");
}

#[tokio::test]
async fn the_sixth_login_is_refused() {
    let (shop, client) = (shop(Router::new()).await, reqwest::Client::new());
    for expected in [200, 200, 200, 200, 200, 429] {
        assert_eq!(client.post(format!("{shop}/login")).send().await.unwrap().status(), expected);
    }
}
