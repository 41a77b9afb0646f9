use std::time::Duration;

use seawall_cache::CacheConfig;
use seawall_core::{Hooks, Key, Settings};
use tokio::time::advance;

use crate::rig::*;

#[test]
fn a_bad_setting_is_named() {
    let config = CacheConfig::default;
    for (config, name) in [
        (config().capacity(65_535), "capacity"),
        (config().capacity(100_000).max_entry_size(20_001), "max_entry_size"),
        (config().ignore_headers(vec!["a b".to_owned()]), "ignore_headers"),
        (config().takeover_after(Duration::ZERO), "takeover_after"),
        (config().tier_timeout(Duration::ZERO), "tier_timeout"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_work() {
    let config = CacheConfig::default;
    for config in [
        config().capacity(65_536),
        config().capacity(100_000).max_entry_size(20_000),
        config().capacity(usize::MAX).max_entry_size(1),
        config()
            .takeover_after(Duration::MAX)
            .max_stream_wait(Duration::MAX)
            .stale_while_revalidate(Duration::MAX),
    ] {
        assert!(Rig::with(config, &[FRESH]).reuses(&[], &[]).await);
    }
}

#[test]
fn settings_are_read_from_a_file() {
    let read = serde_json::from_str::<CacheConfig>;
    assert_eq!(read("{}").unwrap().ttl, None);
    let config = read(r#"{"ttl": "30s", "capacity": "1 MiB", "key": "header:x-shop"}"#).unwrap();
    assert_eq!((config.ttl, config.capacity.0), (Some(secs(30)), 1 << 20));
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_entries_under_the_new_ttl_unless_callers_are_told_apart_differently() {
    let ttl = |seconds| CacheConfig::default().ttl(secs(seconds));
    let keyed = ttl(600).key(Key::custom(|_| Some(String::new())));
    for (config, is_hit) in
        [(ttl(11), true), (ttl(10), false), (ttl(600).private(true), false), (keyed, false)]
    {
        let mut rig = Rig::with(ttl(600), &[]);
        rig.get(&[]).await;
        advance(secs(10)).await;
        rig.layer = config.assemble(&Hooks::default(), Some(&rig.layer));
        assert_eq!(rig.get(&[]).await.is_hit(), is_hit);
    }
}
