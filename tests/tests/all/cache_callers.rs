//! What the cache keeps from other callers and from the second tier, and what it still reads there.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, routing};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use seawall::{
    Body, CacheConfig, CacheLayer, Pipeline, Report, RequestBuilderExt, Source,
    cache::tier::{Invalidation, Listener, Lookup, Tier, TierFuture},
};
use seawall_core::Redirected;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{millis, reqwest_client, secs, serve, text};

type Headers<'a> = &'a [(&'a str, &'a str)];

const CC: &str = "cache-control";
const FRESH: (&str, &str) = (CC, "max-age=60");
const MODIFIED: (&str, &str) = ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");

fn ask(method: &str, uri: &str, headers: Headers<'_>) -> Request<Body> {
    let request = Request::builder().method(method).uri(uri);
    let request = headers.iter().fold(request, |request, &(name, text)| request.header(name, text));
    request.body(Body::empty()).unwrap()
}

fn reply(status: u16, headers: Headers<'_>, body: &str) -> Response<Bytes> {
    let reply = Response::builder().status(status);
    let reply = headers.iter().fold(reply, |reply, &(name, text)| reply.header(name, text));
    reply.body(body.to_owned().into()).unwrap()
}

/// A call to an upstream that gives `reply`, or a 304 to any condition.
async fn send(cache: &CacheLayer, call: Request<Body>, reply: Response<Bytes>) -> Response<Body> {
    let upstream = service_fn(move |request: Request<Body>| {
        let mut reply = reply.clone().map(Body::from);
        if request.headers().keys().any(|name| name.as_str().starts_with("if-")) {
            reply = Response::builder().status(304).body(Body::empty()).unwrap();
        }
        async { Ok::<_, seawall::Error>(reply) }
    });
    let response = cache.layer(upstream).oneshot(call).await.unwrap();
    tokio::time::sleep(millis(1)).await;
    response
}

/// Whether the second caller gets the first one's body.
async fn shares(said: Headers<'_>, first: Headers<'_>, second: Headers<'_>) -> bool {
    let cache = CacheLayer::new(secs(60));
    send(&cache, ask("GET", "/", first), reply(200, said, "first")).await;
    text(send(&cache, ask("GET", "/", second), reply(200, said, "second")).await).await == "first"
}

#[tokio::test(start_paused = true)]
async fn a_page_that_starts_a_session_is_shared_only_if_it_is_public() {
    for cookie in ["JSESSIONID=1", "connect.sid=1", "a=1; HttpOnly", "a=0123456789abcdef; Path=/"] {
        let cookie = ("set-cookie", cookie);
        assert!(!shares(&[FRESH, cookie], &[], &[]).await, "{cookie:?}");
        assert!(shares(&[FRESH, (CC, "public"), cookie], &[], &[]).await, "{cookie:?}");
    }
    assert!(shares(&[FRESH, ("set-cookie", "theme=dark; Path=/a/long/path/here")], &[], &[]).await);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_hands_out_a_token_is_not_stored() {
    for name in ["x-auth-token", "mcp-session-id", "x-csrf-token"] {
        assert!(!shares(&[(name, "a")], &[], &[]).await, "{name}");
        assert!(!shares(&[FRESH, (CC, "public"), (name, "a")], &[], &[]).await, "{name}");
    }
    assert!(shares(&[("surrogate-key", "a"), ("x-remaining-tokens", "9")], &[], &[]).await);

    let cache = CacheConfig::default().ignore_headers(vec!["X-Page-Token".to_owned()]);
    let (cache, said) = (cache.build().unwrap(), [FRESH, ("x-page-token", "a")]);
    send(&cache, ask("GET", "/", &[]), reply(200, &said, "first")).await;
    assert_eq!(text(send(&cache, ask("GET", "/", &[]), reply(200, &[], "")).await).await, "first");
}

#[tokio::test(start_paused = true)]
async fn a_304_does_not_pass_on_a_page_that_was_never_fresh() {
    let cases: [(Headers<'_>, &str); 4] = [
        (&[(CC, "no-cache"), MODIFIED], "x-who"),
        (&[("expires", "0"), ("etag", "W/\"1\"")], "x-who"),
        (&[(CC, "max-age=0, must-revalidate"), ("etag", "\"1\"")], "authorization"),
        (&[(CC, "no-cache, must-revalidate"), MODIFIED], "authorization"),
    ];
    for (said, name) in cases {
        assert!(!shares(said, &[(name, "a")], &[(name, "b")]).await, "{said:?}");
        assert!(shares(said, &[(name, "a")], &[(name, "a")]).await, "{said:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_cannot_give_a_lifetime_to_a_response_that_has_none() {
    for directive in ["max-stale", "stale-if-error=60"] {
        let cache = CacheLayer::default();
        let said = [(CC, "max-age=0"), ("etag", "\"a\"")];
        send(&cache, ask("GET", "/", &[("x-who", "a")]), reply(200, &said, "first")).await;
        let down = service_fn(|_| async { Response::builder().status(503).body(Body::empty()) });
        let response = cache.layer(down).oneshot(ask("GET", "/", &[(CC, directive)])).await;
        assert_eq!(response.unwrap().status(), 503, "{directive}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_proxy_says_of_the_url_or_the_user_keeps_callers_apart() {
    for name in ["x-forwarded-host", "x-forwarded-proto", "x-original-url", "x-forwarded-user"] {
        assert!(!shares(&[FRESH], &[(name, "a")], &[(name, "b")]).await, "{name}");
        assert!(!shares(&[FRESH], &[(name, "a")], &[]).await, "{name}");
        assert!(shares(&[FRESH], &[(name, "a")], &[(name, "a")]).await, "{name}");
    }
    let first = [("forwarded", "for=1;host=a"), ("user-agent", "a"), ("x-forwarded-for", "1")];
    assert!(!shares(&[FRESH], &first, &[("forwarded", "for=1;host=b")]).await);
    assert!(shares(&[FRESH], &first, &[("forwarded", "For=2; host=a")]).await);
}

#[tokio::test(start_paused = true)]
async fn a_write_invalidates_if_its_error_is_from_a_later_request() {
    let (mut retried, mut redirected) = (reply(404, &[], ""), reply(404, &[], ""));
    retried.extensions_mut().insert(Report::new(2, Source::Upstream));
    redirected.extensions_mut().insert(Redirected);
    for (outcome, expected) in [(retried, "new"), (redirected, "new"), (reply(404, &[], ""), "old")]
    {
        let cache = CacheLayer::new(secs(60));
        send(&cache, ask("GET", "/", &[]), reply(200, &[], "old")).await;
        send(&cache, ask("DELETE", "/", &[]), outcome).await;
        let read = send(&cache, ask("GET", "/", &[]), reply(200, &[], "new")).await;
        assert_eq!(text(read).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_has_its_age_and_adds_to_the_upstreams_cache_status() {
    for age in [0, 9, 10, 999, 1000, 9999, 10_000].map(|age: u32| age.to_string()) {
        let cache = CacheLayer::default();
        let said = [(CC, "max-age=99999"), ("age", &age), ("cache-status", "seawall; hit")];
        send(&cache, ask("GET", "/", &[]), reply(200, &said, "")).await;
        let hit = send(&cache, ask("GET", "/", &[]), reply(500, &[], "")).await;
        assert_eq!(hit.headers()["age"], age);
        assert_eq!(hit.headers().get_all("cache-status").iter().count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_that_slow_callers_hold_count_against_the_capacity() {
    const CAPACITY: usize = 1 << 20;
    let cache = CacheConfig::default().capacity(CAPACITY).build().unwrap();
    let (body, calls) = ("x".repeat(CAPACITY / 16), AtomicUsize::new(0));
    let fill_and_hit = async || {
        let uri = format!("/{}", calls.fetch_add(1, Relaxed));
        send(&cache, ask("GET", &uri, &[]), reply(200, &[FRESH], &body)).await;
        let hit = send(&cache, ask("GET", &uri, &[]), reply(500, &[], "")).await;
        hit.into_body().collect().await.unwrap().to_bytes()
    };
    let mut held = Vec::new();
    for _ in 0..160 {
        held.push(fill_and_hit().await);
    }
    assert!(held.iter().map(Bytes::len).sum::<usize>() <= CAPACITY);
    drop(held);
    assert_eq!(fill_and_hit().await, body);
}

#[tokio::test]
async fn nested_routers_that_share_a_cache_keep_their_pages_and_writes_apart() {
    let pipeline = Pipeline::builder().cache(CacheConfig::default().ttl(secs(60))).build().unwrap();
    let calls = Arc::new(AtomicUsize::new(0));
    let section = || {
        let calls = calls.clone();
        let page = routing::get(async move || calls.fetch_add(1, Relaxed).to_string());
        Router::new().route("/page", page.put(async || ())).layer(pipeline.respond())
    };
    let url = serve(Router::new().nest("/a", section()).nest("/b/{tenant}", section())).await;
    let client = reqwest_client().build().unwrap();
    let read = async |path| {
        client.get(format!("{url}{path}/page")).send().await.unwrap().text().await.unwrap()
    };
    assert_eq!([read("/a").await, read("/b/1").await, read("/b/2").await], ["0", "1", "2"]);
    client.put(format!("{url}/b/1/page")).send().await.unwrap();
    assert_eq!([read("/a").await, read("/b/1").await, read("/b/2").await], ["0", "3", "2"]);
}

#[tokio::test]
async fn a_write_invalidates_the_page_that_reqwest_was_redirected_to() {
    let calls = Arc::new(AtomicUsize::new(0));
    let page = async move || ([FRESH], calls.fetch_add(1, Relaxed).to_string());
    let form = routing::post(axum::response::Redirect::to("/page"));
    let url = serve(Router::new().route("/page", routing::get(page)).route("/form", form)).await;
    let pipeline = Pipeline::builder().cache(CacheConfig::default()).build().unwrap();
    let (pipeline, client) = (pipeline.for_one_client(), reqwest_client().build().unwrap());
    let read = async || {
        client.get(format!("{url}/page")).send_with(&pipeline).await.unwrap().text().await.unwrap()
    };
    assert_eq!([read().await, read().await], ["0", "0"]);
    client.post(format!("{url}/form")).send_with(&pipeline).await.unwrap();
    assert_eq!(read().await, "2");
}

#[derive(Default)]
struct Records(Mutex<BTreeMap<String, Bytes>>);

impl Tier for Records {
    fn get<'a>(&'a self, key: &'a str) -> TierFuture<'a, Lookup> {
        let value = self.0.lock().unwrap().get(key).cloned();
        Box::pin(async { Ok(Lookup { value, fence: 7 }) })
    }

    fn put<'a>(&'a self, key: &'a str, value: Bytes, _: Duration, _: u64) -> TierFuture<'a, ()> {
        self.0.lock().unwrap().insert(key.to_owned(), value);
        Box::pin(async { Ok(()) })
    }

    fn invalidate<'a>(&'a self, _: &'a Invalidation) -> TierFuture<'a, ()> {
        Box::pin(async { Err("these tests only read".into()) })
    }

    fn subscribe(&self, _: Listener) {}
}

fn over(records: &Arc<Records>) -> CacheLayer {
    CacheConfig::default().ttl(secs(1 << 31)).tier(records.clone()).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_response_that_repeats_a_credential_stays_out_of_the_tier() {
    let cases: [(&str, Headers<'_>); 4] = [
        ("/", &[("authorization", "Bearer 0123abcd")]),
        ("/", &[("cookie", "a=b; c=0123abcd")]),
        ("/?page=1&api_key=0123abcd", &[]),
        ("http://user:0123abcd@host/", &[]),
    ];
    for (uri, headers) in cases {
        for (link, body, stored) in [("<?0123abcd>", "", 0), ("", "[0123abcd]", 0), ("", "", 2)] {
            let records = Arc::default();
            let answer = reply(200, &[("link", link)], body);
            send(&over(&records), ask("GET", uri, headers), answer).await;
            assert_eq!(records.0.lock().unwrap().len(), stored, "{uri} {headers:?}");
        }
    }
}

/// The fixture is what the first release wrote: a key and a value in hex on each line. It must never
/// change. A later format gets a new tag and a fixture of its own, and this one must still be read.
#[tokio::test(start_paused = true)]
async fn records_of_the_first_format_are_still_found_and_read() {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    let lines = include_str!("cache_records_v1.txt").lines().map(|line| {
        let (key, hex) = line.split_once(' ').unwrap();
        (key.to_owned(), hex.as_bytes().chunks(2).map(byte).collect())
    });
    let records = Arc::new(Records(Mutex::new(lines.collect())));
    let cache = over(&records);
    let cases: [(&str, Headers<'_>, &str); 2] = [
        ("https://shop.example/items/7?full=1", &[("accept-encoding", "gzip, br")], "for all"),
        ("/me", &[("host", "h"), ("x-forwarded-proto", "https"), ("x-who", "a")], "for one"),
    ];
    for (uri, headers, body) in cases {
        let hit = send(&cache, ask("GET", uri, headers), reply(500, &[], "")).await;
        assert_eq!(hit.status(), 203, "{uri}");
        assert_eq!(hit.headers()["etag"], "\"7\"");
        assert!(hit.headers().get_all("x-twice").iter().eq(["1", "2"]));
        assert_eq!(text(hit).await, body);
    }
}
