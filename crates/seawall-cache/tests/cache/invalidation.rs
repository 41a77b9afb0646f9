use seawall_cache::{CacheConfig, CacheScope};
use seawall_core::{Error, ErrorKind};
use tokio::time::{sleep, timeout};

use crate::rig::*;

/// A cache of `urls`, in front of an upstream that answers the next request with `next`.
async fn holding(urls: &[&str], next: Reply) -> Rig {
    let fresh = || urls.iter().map(|_| reply(200, &[FRESH], ""));
    let rig = Rig::scripted(CacheConfig::default(), fresh().chain([next]).chain(fresh()));
    left_of(&rig, urls).await;
    rig
}

async fn left_of<'a>(rig: &Rig, urls: &[&'a str]) -> Vec<&'a str> {
    let mut left = Vec::new();
    for &url in urls {
        left.extend(rig.at("GET", url).await.is_hit().then_some(url));
    }
    left
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_unless_it_is_known_to_have_failed() {
    for (outcome, is_kept) in [
        (reply(204, &[], ""), false),
        (reply(303, &[], ""), false),
        (reply(504, &[], ""), false),
        (Err("reset".into()), false),
        (reply(400, &[], ""), true),
        (reply(500, &[], ""), true),
        (Err(Error::from(ErrorKind::CircuitOpen).into()), true),
    ] {
        let rig = holding(&["/a"], outcome).await;
        let _ = rig.send(request("PATCH", "/a", &[])).await;
        assert_eq!(rig.at("GET", "/a").await.is_hit(), is_kept);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_dropped_invalidates() {
    let rig = Rig::slow(CacheConfig::default(), secs(1), 200, &[FRESH]);
    rig.get(&[]).await;
    timeout(MS, rig.at("PUT", "/")).await.unwrap_err();
    assert!(!rig.get(&[]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_every_variant_scope_and_spelling() {
    let rig = Rig::saying(&[FRESH, ("vary", "x-a")]);
    let reads = || {
        let mut scoped = request("GET", "http://h/a", &[]);
        scoped.extensions_mut().insert(CacheScope::named("other"));
        [
            scoped,
            request("GET", "https://H:443/a", &[("x-a", "1")]),
            request("GET", "/a", &[("host", "h")]),
        ]
    };
    for _ in 0..2 {
        for read in reads() {
            assert!(!rig.send(read).await.unwrap().is_hit());
        }
        rig.at("DELETE", "http://h/a").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_the_locations_that_it_names_on_its_own_host() {
    for (location, url, is_kept) in [
        ("/b?c#d", "http://h/b?c", false),
        ("http://h/b", "http://h/b", false),
        ("//h/b", "http://h/b", false),
        ("7", "http://h/x/y/7", false),
        ("./../7", "http://h/x/7", false),
        ("?page=2", "http://h/x/y/z?page=2", false),
        ("http://other/b", "http://other/b", true),
        ("http://other/b", "http://h/b", true),
    ] {
        for header in ["location", "content-location"] {
            let rig = holding(&[url], reply(201, &[(header, location)], "")).await;
            rig.at("POST", "http://h/x/y/z").await;
            assert_eq!(rig.at("GET", url).await.is_hit(), is_kept, "{location}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_to_post_answers_a_get_only_if_it_says_that_it_is_the_resource() {
    let here = ("content-location", "/");
    let cases: [(&str, Headers<'_>, bool); 5] = [
        ("POST", &[FRESH, here], true),
        ("POST", &[FRESH], false),
        ("POST", &[FRESH, ("content-location", "/other")], false),
        ("POST", &[here], false),
        ("PUT", &[FRESH, here], false),
    ];
    for (method, headers, is_hit) in cases {
        let rig = Rig::with(CacheConfig::default().ttl(secs(60)), headers);
        rig.at(method, "/").await;
        assert_eq!(rig.get(&[]).await.is_hit(), is_hit, "{method} {headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_under_way_cannot_undo_an_invalidation() {
    for way in 0..4 {
        let rig = Rig::new(CacheConfig::default(), async |_, number| {
            sleep(if number == 1 { secs(2) } else { MS }).await;
            reply(200, &[FRESH], number.to_string())
        });
        tokio::join!(rig.at("GET", "/a/b"), async {
            sleep(secs(1)).await;
            match way {
                0 => drop(rig.at("PUT", "/a/b").await),
                1 => rig.layer.purge("/a/b").unwrap(),
                2 => rig.layer.purge_prefix("/a").unwrap(),
                _ => drop(rig.at("PUT", "/elsewhere").await),
            }
        });
        assert_eq!(rig.at("GET", "/a/b").await.is_hit(), way == 3);
        assert!(rig.at("GET", "/a/b").await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn purges_cover_a_url_a_path_whole_segments_or_everything() {
    let urls = ["http://h/a", "http://i/a", "http://h/a?q", "http://h/a/b", "http://h/ab"];
    let rig = holding(&urls, reply(200, &[FRESH], "")).await;
    rig.layer.purge("http://h/a").unwrap();
    assert_eq!(left_of(&rig, &urls).await, urls[1..]);
    rig.layer.purge("/a").unwrap();
    assert_eq!(left_of(&rig, &urls).await, urls[2..]);

    let rig = holding(&urls, reply(200, &[FRESH], "")).await;
    rig.layer.purge_prefix("/a/").unwrap();
    assert_eq!(left_of(&rig, &urls).await, urls[4..]);
    rig.layer.purge_all();
    assert_eq!(rig.layer.snapshot().stored_bytes, 0);
    assert!(rig.layer.purge("not a url").is_err());
}
