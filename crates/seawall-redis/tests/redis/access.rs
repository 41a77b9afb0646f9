//! Users whose access is limited, or refused.

use seawall_cache::CacheConfig;

use super::{cache::*, rate::*, *};

/// A link to database 1 for a user with these rules.
fn user(server: &Server, rules: &str) -> RedisConfig {
    let command = ["ACL", "SETUSER", "seawall", "on", ">password"].into_iter();
    query::<()>(server, &command.chain(rules.split_whitespace()).collect::<Vec<_>>());
    config(server).url(format!("redis://seawall:password@127.0.0.1:{}/1", server.port))
}

async fn shares_everything(server: &Server, config: RedisConfig) {
    let links = [(); 2].map(|()| config.clone().build().unwrap());
    assert!(is_shared(&links.clone().map(|redis| hourly(1, redis).build().unwrap())).await);
    let [first, second] = links.each_ref().map(cache);
    read(&first, "/items/1", "old").await;
    eventually(async || query::<String>(server, &["INFO"]).contains("db1:keys=4")).await;
    assert_eq!(read(&second, "/items/1", "new").await, "old");
    first.purge("http://shop.test/items/1").unwrap();
    becomes_new(&second).await;
    first.purge_prefix("/items").unwrap();
    eventually(async || read(&second, "/items/1", "newest").await == "newest").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_acl_in_the_manual_allows_all_that_is_needed() {
    let manual = include_str!("../../../../docs/redis.md");
    let line =
        manual.lines().find_map(|line| line.strip_prefix("ACL SETUSER seawall on >password"));
    let server = Server::start();
    shares_everything(&server, user(&server, line.unwrap())).await;
    assert_eq!(query::<Vec<redis::Value>>(&server, &["ACL", "LOG"]), []);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_user_who_may_not_run_info_still_shares_everything() {
    let server = Server::start();
    shares_everything(&server, user(&server, "~seawall:* &seawall:* +@all -@dangerous")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refused_subscription_is_reported_with_its_cause() {
    let (server, causes) = (Server::start(), Causes::default());
    let config = user(&server, "~seawall:* resetchannels +@all").on_event(causes.listener());
    let _cache = cache(&config.build().unwrap());
    eventually(async || causes.mention("channel")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_is_reported_with_its_cause_and_is_not_shown() {
    let (server, causes) = (Server::start(), Causes::default());
    let redis = config(&server).url(server.url().replace("hunter2", "hunter3")).build().unwrap();
    let config = CacheConfig::default().tier(redis.tier()).tier_timeout(ms(2000));
    read(&config.on_event(causes.listener()).build().unwrap(), "/", "direct").await;
    assert!(causes.mention("WRONGPASS") && !causes.mention("hunter"), "{causes:?}");
}
