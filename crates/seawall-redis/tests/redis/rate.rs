use futures_util::future::join_all;
use seawall_core::Key;
use seawall_rate_limit::{RateLimitConfig, RateLimitLayer};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn hourly(rate: u32, redis: Redis) -> RateLimitConfig {
    RateLimitConfig::default()
        .rate(rate)
        .per(HOUR)
        .key("header:x-key".parse::<Key>().unwrap())
        .store(redis)
}

pub(crate) async fn call(layer: &RateLimitLayer, key: &str) -> Result<(), Error> {
    let ok = service_fn(|_| async { Response::builder().body(Body::empty()) });
    let request = Request::get("/").header("x-key", key).body(()).unwrap();
    layer.layer(ok).oneshot(request).await.map(drop)
}

/// Whether two layers that admit one call an hour share a limit, tried on a fresh key.
pub(crate) async fn is_shared(layers: &[RateLimitLayer; 2]) -> bool {
    let key = format!("{:?}", tokio::time::Instant::now());
    call(&layers[0], &key).await.expect("a first call is always admitted");
    call(&layers[1], &key).await.is_err()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn concurrent_instances_admit_exactly_the_burst_between_them() {
    let server = Server::start();
    let layers = [(); 3].map(|()| hourly(100, link(&server)).build().unwrap());
    let results = join_all((0..300).map(|number| call(&layers[number % 3], "a"))).await;
    assert_eq!(results.iter().flatten().count(), 100);
    let wait = call(&layers[0], "a").await.unwrap_err().retry_after().unwrap();
    assert!(wait > ms(20_000) && wait <= ms(36_000), "{wait:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_waiter_gets_the_token_that_the_servers_clock_refills() {
    let server = Server::start();
    let limit = || hourly(1, link(&server)).per(ms(300)).max_wait(HOUR).build().unwrap();
    let (first, second, started) = (limit(), limit(), tokio::time::Instant::now());
    call(&first, "a").await.unwrap();
    call(&second, "a").await.unwrap();
    assert!(started.elapsed() >= ms(299));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_names_and_prefixes_are_kept_apart_and_no_key_is_stored() {
    let server = Server::start();
    let longest = config(&server).timeout(Duration::MAX).background_timeout(Duration::MAX);
    let layers = [
        hourly(1, link(&server)),
        hourly(1, link(&server)).name("other"),
        hourly(1, longest.prefix("other:").build().unwrap()),
    ];
    for layer in layers.map(|config| config.build().unwrap()) {
        assert!(call(&layer, "secret-1").await.is_ok() && call(&layer, "secret-2").await.is_ok());
    }
    let keys: Vec<String> = query(&server, &["KEYS", "*"]);
    assert_eq!(keys.len(), 6);
    for key in keys {
        assert!(!key.contains("secret") && query::<i64>(&server, &["TTL", &key]) > 3500);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_record_that_cannot_be_read_is_a_full_bucket() {
    let server = Server::start();
    let limit = || hourly(1, link(&server)).build().unwrap();
    call(&limit(), "a").await.unwrap();
    let [key]: [String; 1] = query(&server, &["KEYS", "*"]);
    query::<()>(&server, &["SET", &key, "nan inf"]);
    assert!(call(&limit(), "a").await.is_ok() && call(&limit(), "a").await.is_err());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_limit_is_local_while_redis_is_dead_or_frozen_and_shared_when_it_returns() {
    let mut server = Server::start();
    let links = [(); 2].map(|()| config(&server).timeout(ms(50)).build().unwrap());
    let layers = links.clone().map(|redis| hourly(1, redis).build().unwrap());
    let is_local = async || {
        eventually(async || !is_shared(&layers).await && !links[0].snapshot().available).await;
    };
    let is_back = async || eventually(async || is_shared(&layers).await).await;

    is_back().await;
    server.kill();
    is_local().await;
    assert!(call(&layers[0], "a").await.is_ok() && call(&layers[0], "a").await.is_err());
    server.restart();
    is_back().await;
    server.signal("STOP");
    is_local().await;
    server.signal("CONT");
    is_back().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_leaves_the_local_limit() {
    let server = Server::start();
    let redis = config(&server).url(server.url().replace("hunter2", "wrong")).build().unwrap();
    let layer = hourly(1, redis).build().unwrap();
    assert!(call(&layer, "a").await.is_ok() && call(&layer, "a").await.is_err());
}

#[test]
fn a_panic_in_the_redis_client_leaves_the_local_limit() {
    // Opening a socket panics on a runtime that has no I/O driver.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let redis = RedisConfig::default().url(url).timeout(ms(10_000)).build().unwrap();
    let layer = hourly(1, redis).build().unwrap();
    for key in ["a", "b"] {
        assert!(runtime.block_on(call(&layer, key)).is_ok());
    }
}
