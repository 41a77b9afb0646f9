use http_body_util::BodyExt;
use seawall_cache::{CacheConfig, CacheLayer, tier::Invalidation};

use super::*;

fn cache(redis: &Redis) -> CacheLayer {
    CacheConfig::default().tier(redis.tier()).tier_timeout(ms(2000)).build().unwrap()
}

/// What the cache answers while the upstream would say `current`.
async fn read(cache: &CacheLayer, path: &str, current: &'static str) -> String {
    let upstream = service_fn(move |_| async move {
        Response::builder().header("cache-control", "max-age=3600").body(Body::from(current))
    });
    let request = Request::get(format!("http://shop.test{path}")).body(()).unwrap();
    let body = cache.layer(upstream).oneshot(request).await.unwrap().into_body();
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

fn records(server: &Server) -> Vec<String> {
    query(server, &["KEYS", "seawall:cache:*"])
}

/// Two instances that both have "old" for `/items/1` in memory.
async fn filled(server: &Server) -> [(Redis, CacheLayer); 2] {
    let fleet = [(); 2].map(|()| link(server)).map(|redis| (redis.clone(), cache(&redis)));
    assert_eq!(read(&fleet[0].1, "/items/1", "old").await, "old");
    eventually(async || records(server).len() == 2).await;
    assert_eq!(read(&fleet[1].1, "/items/1", "new").await, "old");
    fleet
}

async fn becomes_new(cache: &CacheLayer) {
    eventually(async || read(cache, "/items/1", "new").await == "new").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_kind_of_purge_reaches_the_other_instance() {
    let purges: [fn(&CacheLayer); 3] = [
        |cache| cache.purge("http://shop.test/items/1").unwrap(),
        |cache| cache.purge_prefix("/items").unwrap(),
        CacheLayer::purge_all,
    ];
    for purge in purges {
        let server = Server::start();
        let [(_, first), (_, second)] = filled(&server).await;
        purge(&first);
        becomes_new(&second).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_invalidation_missed_with_a_lost_subscription_still_takes_effect() {
    let server = Server::start();
    let [_, (_, second)] = filled(&server).await;
    query::<()>(&server, &["CLIENT", "KILL", "TYPE", "pubsub"]);
    query::<()>(&server, &["FLUSHALL"]);
    becomes_new(&second).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_purge_made_while_redis_is_dead_or_frozen_arrives_when_it_returns() {
    for is_killed in [true, false] {
        let mut server = Server::start();
        let [(_, first), (redis, second)] = filled(&server).await;
        if is_killed {
            server.kill();
        } else {
            server.signal("STOP");
        }
        first.purge_all();
        eventually(async || !redis.snapshot().subscribed).await;
        assert_eq!(read(&second, "/items/1", "new").await, "old");
        assert_eq!(read(&second, "/items/2", "direct").await, "direct");
        if is_killed {
            server.restart();
        } else {
            server.signal("CONT");
        }
        becomes_new(&second).await;
        eventually(async || first.snapshot().pending_invalidations == 0).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_record_or_a_message_that_cannot_be_read_leads_to_a_miss() {
    let server = Server::start();
    let [_, (_, second)] = filled(&server).await;
    for key in records(&server) {
        query::<()>(&server, &["SET", &key, "from another version"]);
    }
    query::<()>(&server, &["PUBLISH", "seawall:invalidations:0", "unknown kind"]);
    becomes_new(&second).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_read_from_before_an_invalidation_or_a_restart_stores_nothing() {
    let server = Server::start();
    let tier = link(&server).tier();
    let stores = async |key, fence| {
        tier.put(key, vec![0, 255].into(), ms(60_000), fence).await.unwrap();
        tier.get(key).await.unwrap().value.is_some_and(|value| *value == [0, 255])
    };
    let fence = async || tier.get("ab").await.unwrap().fence;

    let before = fence().await;
    tier.invalidate(&Invalidation::Key("ab".into())).await.unwrap();
    assert!(!stores("ab", before).await && stores("cd", before).await);
    assert!(stores("ab", fence().await).await);

    let before = fence().await;
    tier.invalidate(&Invalidation::Prefix("a".into())).await.unwrap();
    assert!(!stores("ab", before).await && tier.get("cd").await.unwrap().value.is_some());

    let before = fence().await;
    query::<()>(&server, &["FLUSHALL"]);
    assert!(!stores("ab", before).await && stores("ab", fence().await).await);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_purge_covers_many_keys_and_leaves_what_is_not_the_caches() {
    let server = Server::start();
    let fill = "for i = 1, 5000 do redis.call('SET', 'seawall:cache:' .. i, 1) end";
    query::<()>(&server, &["EVAL", fill, "0"]);
    query::<()>(&server, &["SET", "theirs", "1"]);
    link(&server).tier().invalidate(&Invalidation::Prefix(String::new())).await.unwrap();
    assert!(records(&server).is_empty() && query::<bool>(&server, &["EXISTS", "theirs"]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_server_still_answers_reads_and_takes_invalidations() {
    let server = Server::start();
    let [(redis, first), (_, second)] = filled(&server).await;
    query::<()>(&server, &["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(read(&cache(&redis), "/items/1", "new").await, "old");
    redis.tier().invalidate(&Invalidation::Prefix("none".into())).await.unwrap();
    first.purge("http://shop.test/items/1").unwrap();
    becomes_new(&second).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn dropping_the_link_closes_its_connections() {
    let server = Server::start();
    drop(filled(&server).await);
    eventually(async || query::<String>(&server, &["CLIENT", "LIST"]).lines().count() == 1).await;
}
