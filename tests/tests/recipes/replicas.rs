use axum::Router;
use http::{StatusCode, Uri};

use crate::serve;

recipe!("replicas");

async fn replica(status: StatusCode, name: &'static str) -> String {
    let url =
        serve(Router::new().fallback(async move |uri: Uri| (status, format!("{name} {uri}"))));
    url.await.replace("http://", "")
}

#[tokio::test]
async fn calls_avoid_a_sick_replica_and_follow_the_list() {
    let (sick, old) =
        (replica(StatusCode::BAD_GATEWAY, "sick").await, replica(StatusCode::OK, "old").await);
    let stock = Stock::connect(&[sick.clone(), old]).await.unwrap();
    assert!(stock.rediscover(&[]).await.is_err());
    for _ in 0..20 {
        assert_eq!(stock.level(7).await.unwrap(), "old /items/7");
    }
    stock.rediscover(&[sick, replica(StatusCode::OK, "new").await]).await.unwrap();
    assert_eq!(stock.level(8).await.unwrap(), "new /items/8");
}
