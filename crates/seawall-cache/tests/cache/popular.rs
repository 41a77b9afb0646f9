//! Responses that are asked for over and over.

use seawall_cache::{CacheConfig, CacheLayer, CacheScope};
use tokio::time::advance;

use crate::rig::*;

const OFTEN: usize = 200;

async fn ask_often(rig: &Rig, headers: Headers<'_>) -> Got {
    let first = rig.get(headers).await;
    for _ in 0..OFTEN {
        let got = rig.get(headers).await;
        assert!(got.is_hit() && got.body == first.body);
    }
    rig.get(headers).await
}

#[tokio::test(start_paused = true)]
async fn every_hit_has_the_same_headers_until_the_response_expires() {
    let upstream = [("cache-status", "origin; hit"), ("content-length", "01"), ("age", "5")];
    for headers in [&[("x-many", "a"), ("x-many", ""), ("x_odd", "b")], &upstream] {
        let rig = Rig::saying(&[&[FRESH, ("server", "s")], &headers[..]].concat());
        rig.get(&[]).await;
        let original = rig.get(&[]).await;
        assert_eq!(ask_often(&rig, &[]).await.head.headers, original.head.headers);
        advance(secs(60)).await;
        assert!(!rig.get(&[]).await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_purge_from_another_thread_removes_the_response() {
    let purges: [fn(&CacheLayer); 4] = [
        |layer| layer.purge("http://h/").unwrap(),
        |layer| layer.purge("/").unwrap(),
        |layer| layer.purge_prefix("/").unwrap(),
        |layer| layer.purge_all(),
    ];
    for (purge, others) in purges.into_iter().flat_map(|purge| [(purge, 0), (purge, 200)]) {
        let rig = Rig::with(CacheConfig::default().capacity(64 << 10), &[FRESH]);
        ask_often(&rig, &[("host", "h")]).await;
        for other in 0..others * 3 {
            rig.at("GET", &format!("/{}", other / 3)).await;
        }
        std::thread::scope(|scope| scope.spawn(|| purge(&rig.layer)).join().unwrap());
        assert!(!rig.get(&[("host", "h")]).await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_response_takes_the_place_of_a_popular_one() {
    let rig = Rig::saying(&[FRESH]);
    ask_often(&rig, &[]).await;
    rig.get(&[cc("no-cache")]).await;
    assert_eq!(ask_often(&rig, &[]).await.body, "2");
}

#[tokio::test(start_paused = true)]
async fn a_response_that_may_not_be_stored_removes_the_one_that_was() {
    let replies =
        [reply(200, &[FRESH], "1"), reply(200, &[cc("no-store")], "2"), reply(200, &[], "3")];
    let rig = Rig::scripted(CacheConfig::default(), replies);
    ask_often(&rig, &[]).await;
    rig.get(&[cc("no-cache")]).await;
    assert_eq!(rig.get(&[]).await.body, "3");
}

#[tokio::test(start_paused = true)]
async fn responses_are_kept_apart_by_cache_caller_and_url() {
    let config = || CacheConfig::default().ttl(secs(60));
    let named = |name: &'static str| {
        Rig::new(
            config(),
            move |_, number| async move { reply(200, &[], format!("{name}{number}")) },
        )
    };
    let (first, second) = (named("a"), named("b"));
    for _ in 0..2 {
        for (rig, name) in [(&first, "a"), (&second, "b")] {
            for caller in 1..=40 {
                let got = ask_often(rig, &[("x-caller", &caller.to_string())]).await;
                assert_eq!(got.body, format!("{name}{caller}"));
            }
        }
    }
    for url in (1..=600).chain(1..=600) {
        assert_eq!(first.at("GET", &format!("/{url}")).await.body, format!("a{}", url + 40));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_carries_none_of_the_requests_extensions() {
    let rig = Rig::saying(&[FRESH]);
    let mut request = request("GET", "/", &[]).map(drop);
    request.extensions_mut().insert(CacheScope::named("a"));
    request.extensions_mut().insert("a secret");
    rig.send(request.clone().map(|()| "".into())).await.unwrap();
    let got = rig.send(request.map(|()| "".into())).await.unwrap();
    assert!(got.is_hit());
    assert_eq!(got.head.extensions.len(), 1);
}
