use std::{sync::mpsc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode};
use seawall::{Body, ErrorKind, Mock, Overrides, RequestLayer};
use tower::util::MapRequestLayer;

use crate::{
    client::{Item, Shop, ShopError},
    settings,
};

async fn shop() -> Shop {
    let shop = Shop::new(settings().await.unwrap(), |pipeline| pipeline).unwrap();
    shop.log_in("ada").await.unwrap();
    shop
}

#[tokio::test]
async fn bodies_the_token_and_cookies_survive_a_retry_and_hooks_run_once() {
    let (sender, attempts) = mpsc::channel();
    let shop = Shop::new(settings().await.unwrap(), move |pipeline| {
        let sender = sender.clone();
        pipeline.after(move |call| sender.send(call.outcome.unwrap().attempts()).unwrap())
    });
    let (shop, item) = (shop.unwrap(), Item { id: 1, name: "a < b".into() });
    assert!(matches!(shop.item(1).await, Err(ShopError::Status(StatusCode::UNAUTHORIZED))));
    shop.log_in("ada").await.unwrap();
    assert_eq!(shop.put_json(&item).await.unwrap(), item);
    assert_eq!(shop.put_xml(&item).await.unwrap(), item);
    assert_eq!(attempts.try_iter().collect::<Vec<_>>(), [2; 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_client_serves_many_tasks() {
    let clones = std::iter::repeat(shop().await).zip(1..=4);
    let tasks: tokio::task::JoinSet<_> =
        clones.map(|(shop, id)| async move { shop.item(id).await.unwrap().id }).collect();
    assert_eq!(tasks.join_all().await.iter().sum::<u32>(), 10);
}

#[tokio::test]
async fn an_interceptor_for_one_request_leaves_the_others_alone() {
    let in_french = RequestLayer::new(MapRequestLayer::new(|mut request: Request<Body>| {
        request.headers_mut().insert("accept-language", HeaderValue::from_static("fr"));
        request
    }));
    let shop = shop().await;
    assert_eq!(shop.with(in_french).item(1).await.unwrap().name, "bouilloire");
    assert_eq!(shop.item(1).await.unwrap().name, "kettle");
}

#[tokio::test]
async fn every_failure_has_one_classification() {
    let shop = shop().await;
    let large = Item { id: 1, name: "x".repeat(2000) };
    assert!(matches!(shop.put_json(&large).await, Err(ShopError::TooLarge)));
    assert!(matches!(shop.item(0).await, Err(ShopError::TooLarge)));

    let hung = Mock::from_async(|_| std::future::pending::<http::Result<Response<Body>>>());
    let hurried = shop.with(hung).with(Overrides::new().timeout(Duration::from_millis(5)));
    assert!(matches!(hurried.item(1).await, Err(ShopError::Timeout)));

    let closed =
        Shop::new(settings().await.unwrap(), |pipeline| pipeline.before(|_| Err("closed".into())));
    assert!(matches!(closed.unwrap().item(1).await, Err(ShopError::Refused(ErrorKind::Rejected))));
}

#[tokio::test]
async fn a_mock_stands_in_for_the_shop() {
    let shop = Shop::new(settings().await.unwrap(), |pipeline| pipeline).unwrap();
    let mock = Mock::new(|request| {
        assert_eq!(request.uri().path(), "/items/3");
        Response::builder().body(r#"{ "id": 3, "name": "teapot" }"#)
    });
    assert_eq!(shop.with(mock).item(3).await.unwrap().name, "teapot");
}
