use seawall_core::{Hooks, Settings};

use super::*;

fn at(url: &str) -> RedisConfig {
    RedisConfig::default().url(url)
}

#[test]
fn building_needs_no_runtime_and_no_server() {
    let redis = at("redis://redis.invalid").build().unwrap();
    seawall_cache::CacheConfig::default().tier(redis.tier()).build().unwrap();
    assert!(!redis.snapshot().subscribed);
}

#[test]
fn a_password_is_never_shown() {
    for url in [
        "redis://user:hunter2@redis.invalid/1",
        "redis://:hunter2@redis.invalid:port",
        "redis://:hunter2/x@redis.invalid",
        "redis://hunter2?x@redis.invalid",
        "redis+unix:///none.sock?pass=hunter2",
        "http://:hunter2@redis.invalid",
        "hunter2",
    ] {
        let shown = format!("{:?} {} {:?}", at(url), at(url).url, at(url).build());
        #[cfg(feature = "serde")]
        let shown = shown + &serde_json::to_string(&at(url)).unwrap();
        assert!(!shown.contains("hunter2"), "{shown}");
    }
    assert_eq!(at("redis://:a@redis.invalid").url.to_string(), "<hidden>@redis.invalid:6379");
    assert_eq!(at("redis://redis.invalid/1").url.to_string(), "redis://redis.invalid/1");
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let valid = || at("redis://redis.invalid");
    for (config, name) in [
        (at(""), "url"),
        (valid().ca_file("ca.pem"), "ca_file"),
        (valid().prefix("app*"), "prefix"),
        (valid().timeout(Duration::ZERO), "timeout"),
        (valid().background_timeout(Duration::ZERO), "background_timeout"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}

#[test]
fn a_reload_keeps_the_link_unless_its_settings_change() {
    let config = at("redis://redis.invalid");
    let first = config.clone().build().unwrap();
    let is_kept = |config: RedisConfig| {
        let next = config.assemble(&Hooks::default(), Some(&first));
        std::sync::Arc::ptr_eq(&first.tier(), &next.tier())
    };
    assert!(is_kept(config.clone()) && !is_kept(config.prefix("other:")));
}

#[cfg(not(feature = "tls"))]
#[test]
fn tls_without_its_feature_is_refused_with_the_name_of_the_feature() {
    for url in ["rediss://redis.invalid", "VALKEYS://redis.invalid"] {
        let error = at(url).build().unwrap_err();
        assert!(error.path() == "url" && error.to_string().contains("`redis-tls`"), "{error}");
    }
}
