//! Redis goes back in time, or its name comes to mean another server.

use seawall_cache::CacheLayer;

use super::{cache::*, *};

const REPLICATING: &[&str] = &["--masterauth", "hunter2", "--repl-diskless-sync-delay", "0"];

async fn primary_and_replica() -> [Server; 2] {
    let [primary, replica] = [(); 2].map(|()| Server::with(server::free_port(), REPLICATING));
    follow(&replica, &primary).await;
    [primary, replica]
}

async fn follow(replica: &Server, primary: &Server) {
    query::<()>(replica, &["REPLICAOF", "127.0.0.1", &primary.port.to_string()]);
    eventually(async || query::<String>(replica, &["INFO"]).contains("link_status:up")).await;
}

fn promote(replica: &Server) {
    query::<()>(replica, &["REPLICAOF", "NO", "ONE"]);
}

/// Has `cache` store "old", and waits until that is in `server`.
async fn fill(cache: &CacheLayer, server: &Server) {
    assert_eq!(read(cache, "/items/1", "old").await, "old");
    eventually(async || records(server).len() == 2).await;
}

async fn purge(cache: &CacheLayer) {
    cache.purge("http://shop.test/items/1").unwrap();
    eventually(async || cache.snapshot().pending_invalidations == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restart_from_a_snapshot_brings_back_nothing_also_for_a_new_process() {
    let mut server = Server::start();
    let first = cache(&link(&server));
    fill(&first, &server).await;
    query::<()>(&server, &["SAVE"]);
    purge(&first).await;
    drop(first);
    server.restart();
    sleep(ms(100)).await;
    assert_eq!(records(&server).len(), 2);

    assert_eq!(read(&cache(&link(&server)), "/items/1", "new").await, "new");
    let tier = link(&server).tier();
    let fence = tier.get("ab").await.unwrap().fence;
    tier.put("ab", "since".into(), ms(60_000), fence).await.unwrap();
    assert_eq!(link(&server).tier().get("ab").await.unwrap().value.unwrap(), "since");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lagging_replica_that_is_promoted_brings_back_nothing() {
    let [primary, replica] = primary_and_replica().await;
    let first = cache(&link(&primary));
    fill(&first, &replica).await;
    promote(&replica);
    purge(&first).await;
    assert_eq!(read(&cache(&link(&replica)), "/items/1", "new").await, "new");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn nothing_is_read_from_a_server_while_it_is_a_replica() {
    let [primary, replica] = primary_and_replica().await;
    fill(&cache(&link(&primary)), &replica).await;
    assert_eq!(read(&cache(&link(&replica)), "/items/1", "new").await, "new");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_subscription_follows_a_failover_that_leaves_old_connections_open() {
    let [primary, replica] = primary_and_replica().await;
    let name = Proxy::start(&primary, Duration::ZERO).await;
    let idle = cache(&name.link());
    fill(&idle, &replica).await;
    promote(&replica);
    name.point_to(&replica);
    purge(&cache(&name.link())).await;
    becomes_new(&idle).await;
    let channels = || query::<Vec<String>>(&primary, &["PUBSUB", "CHANNELS"]);
    eventually(async || channels().is_empty()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_invalidation_that_went_to_the_old_primary_reaches_those_on_the_new_one() {
    let [primary, replica] = primary_and_replica().await;
    let name = Proxy::start(&primary, Duration::ZERO).await;
    let behind = cache(&name.link());
    purge(&behind).await;
    promote(&replica);
    let redis = link(&replica);
    let ahead = cache(&redis);
    redis.tier().get("0").await.unwrap();
    sleep(ms(100)).await;
    fill(&ahead, &replica).await;
    purge(&behind).await;
    name.point_to(&replica);
    becomes_new(&ahead).await;
}
