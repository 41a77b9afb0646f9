use http_body_util::BodyExt;
use seawall_cache::{CacheConfig, CacheLayer, tier::Invalidation};

use super::*;

pub(crate) fn cache(redis: &Redis) -> CacheLayer {
    CacheConfig::default().tier(redis.tier()).tier_timeout(ms(2000)).build().unwrap()
}

/// What the cache answers while the upstream would say `current`.
pub(crate) async fn read(cache: &CacheLayer, path: &str, current: &'static str) -> String {
    let upstream = service_fn(move |_| async move {
        Response::builder().header("cache-control", "max-age=3600").body(Body::from(current))
    });
    let request = Request::get(format!("http://shop.test{path}")).body(()).unwrap();
    let body = cache.layer(upstream).oneshot(request).await.unwrap().into_body();
    String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
}

pub(crate) fn records(server: &Server) -> Vec<String> {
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

pub(crate) async fn becomes_new(cache: &CacheLayer) {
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
async fn a_prefix_purge_ends_without_a_scan_among_a_million_other_keys_on_a_slow_link() {
    let server = Server::with(server::free_port(), &["--enable-debug-command", "yes"]);
    let [(_, first), _] = filled(&server).await;
    read(&first, "/items-old", "old").await;
    eventually(async || records(&server).len() == 4).await;
    query::<()>(&server, &["DEBUG", "POPULATE", "1200000"]);
    let proxy = Proxy::start(&server, ms(30)).await;
    let far = cache(&proxy.link());
    far.purge_prefix("/items").unwrap();
    eventually(async || far.snapshot().pending_invalidations == 0).await;

    assert!(!query::<String>(&server, &["INFO", "commandstats"]).contains("cmdstat_scan"));
    let newcomer = cache(&link(&server));
    assert_eq!(read(&newcomer, "/items/1", "new").await, "new");
    assert_eq!(read(&newcomer, "/items-old", "new").await, "old");
    assert!(query::<bool>(&server, &["EXISTS", "key:7"]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_purge_holds_after_redis_has_dropped_the_note_of_it() {
    let forgetful: [&[&str]; 2] = [
        &["DEL", "seawall:fences"],
        // As if so many purges had followed that the next takes the first one's place.
        &["HINCRBY", "seawall:fences", "purges", "16383"],
    ];
    for command in forgetful {
        let server = Server::start();
        let tier = link(&server).tier();
        let fence = tier.get("ab").await.unwrap().fence;
        tier.put("ab", "old".into(), ms(60_000), fence).await.unwrap();
        tier.invalidate(&Invalidation::Prefix("a".into())).await.unwrap();
        query::<()>(&server, command);

        let tier = link(&server).tier();
        tier.invalidate(&Invalidation::Prefix("b".into())).await.unwrap();
        let fields: Vec<String> = query(&server, &["HKEYS", "seawall:fences"]);
        assert_eq!(fields.iter().filter(|field| field.starts_with("prefix:")).count(), 1);
        assert_eq!(tier.get("ab").await.unwrap().value, None, "{command:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn large_records_are_read_only_while_there_is_room_for_them() {
    let server = Server::start();
    let tier = config(&server).timeout(ms(10_000)).build().unwrap().tier();
    let fence = tier.get("ab").await.unwrap().fence;
    tier.put("ab", vec![7; 12 << 20].into(), ms(60_000), fence).await.unwrap();
    // Two of these fit in the 32 MiB that a link allows, and a third does not.
    let held = [tier.get("ab").await.unwrap(), tier.get("ab").await.unwrap()];
    let mut third = tier.get("ab");
    assert!(timeout(ms(500), &mut third).await.is_err());
    drop(held);
    assert_eq!(third.await.unwrap().value.unwrap().len(), 12 << 20);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cache_built_outside_a_runtime_subscribes_at_its_first_write() {
    let server = Server::start();
    let redis = link(&server);
    let cache = std::thread::scope(|scope| scope.spawn(|| cache(&redis)).join().unwrap());
    cache.purge_all();
    eventually(async || redis.snapshot().subscribed).await;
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
