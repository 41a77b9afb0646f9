//! What an endpoint does to a request.

use http::{Method, request::Parts};
use seawall_endpoints::{Endpoint, EndpointsConfig};

use crate::rig::{Reply::*, Rig, request};

/// The request as each endpoint gets it, when all of them fail.
async fn sent(config: EndpointsConfig, url: &str, headers: &[(&'static str, &str)]) -> Vec<Parts> {
    let (rig, mut request) = (Rig::new(config), request(Method::GET, url));
    for (name, value) in headers {
        request.headers_mut().append(*name, value.parse().unwrap());
    }
    rig.set("a", Status(503, 0)).set("b", Status(503, 0)).call(request).await;
    let mut sent = Vec::from_iter(rig.take_seen().into_iter().map(|(_, head)| head));
    sent.sort_by_key(|head| head.uri.host().unwrap().to_owned());
    sent
}

fn names(head: &Parts) -> Vec<&str> {
    let mut names = Vec::from_iter(head.headers.keys().map(|name| name.as_str()));
    names.sort_unstable();
    names
}

#[tokio::test(start_paused = true)]
async fn a_base_path_replaces_that_of_the_endpoint_which_the_request_named() {
    for (asked, at_a, at_b) in [
        ("/six?v=1", "/simple/six?v=1", "/six?v=1"),
        ("http://packages/simple/six", "/simple/simple/six", "/simple/six"),
        ("https://a/simple/six/", "/simple/six/", "/six/"),
        ("https://A:443/simple?v=1", "/simple?v=1", "/?v=1"),
        ("https://a/simple", "/simple", "/"),
        ("https://a/simpler", "/simple/simpler", "/simpler"),
        ("http://b:81/simple/six", "/simple/simple/six", "/simple/six"),
    ] {
        let mirrors = EndpointsConfig::ordered([" HTTPS://A:443/simple/ ", "http://b:81/"]);
        let urls = sent(mirrors, asked, &[]).await.into_iter().map(|head| head.uri.to_string());
        assert_eq!(
            Vec::from_iter(urls),
            [format!("https://a{at_a}"), format!("http://b:81{at_b}")]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_base_at_an_origin_is_the_one_named() {
    let versions = EndpointsConfig::ordered(["http://a/api", "http://a/api/v2", "http://b"]);
    assert_eq!(sent(versions, "http://a/api/v2/items", &[]).await[2].uri, "http://b/items");
}

#[tokio::test(start_paused = true)]
async fn a_request_for_the_whole_server_gets_no_base() {
    let rig = Rig::new(EndpointsConfig::ordered(["http://a/base"]));
    rig.call(request(Method::OPTIONS, "*")).await;
    assert_eq!(rig.take_seen()[0].1.uri.path(), "*");
}

#[tokio::test(start_paused = true)]
async fn host_names_the_endpoint_unless_that_has_its_own() {
    let replicas =
        [Endpoint::new("http://a:8080"), Endpoint::new("http://b").header("Host", "shop")];
    let sent = sent(EndpointsConfig::balanced(replicas), "/", &[("host", "stock")]).await;
    assert_eq!([&sent[0].headers["host"], &sent[1].headers["host"]], ["a:8080", "shop"]);
}

const HEADERS: &[(&str, &str)] = &[
    ("accept", "*/*"),
    ("authorization", "Bearer for-a"),
    ("cookie", "id=1"),
    ("cookie", "theme=dark"),
    ("idempotency-key", "7"),
    ("private-token", "for-a"),
    ("x-api-key", "for-a"),
];
const ALL: [&str; 6] =
    ["accept", "authorization", "cookie", "idempotency-key", "private-token", "x-api-key"];
const HARMLESS: [&str; 2] = ["accept", "idempotency-key"];

#[tokio::test(start_paused = true)]
async fn every_replica_gets_the_credentials() {
    for head in
        sent(EndpointsConfig::balanced(["http://a", "http://b"]), "/?api_key=1", HEADERS).await
    {
        assert_eq!((names(&head), head.uri.query()), (ALL.into(), Some("api_key=1")));
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_ordered_list_only_the_origin_that_was_named_gets_the_credentials() {
    let providers = || EndpointsConfig::ordered(["http://a", "http://b"]);
    for (url, at_a, at_b) in [
        ("http://a/", &ALL[..], &HARMLESS[..]),
        ("http://b/", &HARMLESS, &ALL),
        ("https://a/", &HARMLESS, &HARMLESS),
        ("/", &HARMLESS, &HARMLESS),
    ] {
        let sent = sent(providers(), url, HEADERS).await;
        assert_eq!([names(&sent[0]), names(&sent[1])], [at_a, at_b], "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn secrets_in_the_query_stay_with_the_origin_that_was_named() {
    for (query, kept) in [
        ("q=1&API_KEY=s&author=ann&X-Amz-Signature=s", Some("q=1&author=ann")),
        ("key=0123456789abcdef", None),
        ("secret_key=s&refresh_token=s&id_token=s&sessionToken=s&passwd=s&private-key=s", None),
        (
            "key=0123456789abcde&flag&pageToken=0123456789abcdef",
            Some("key=0123456789abcde&flag&pageToken=0123456789abcdef"),
        ),
    ] {
        let providers = EndpointsConfig::ordered(["http://a", "http://b"]);
        let sent = sent(providers, &format!("http://a/search?{query}"), &[]).await;
        assert_eq!([sent[0].uri.query(), sent[1].uri.query()], [Some(query), kept]);
        assert_eq!(sent[1].uri.path(), "/search");
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_can_be_given_or_denied_the_credentials() {
    let pair = |b_gets| [Endpoint::new("http://a"), Endpoint::new("http://b").credentials(b_gets)];
    let regions = sent(EndpointsConfig::ordered(pair(true)), "http://a/", HEADERS).await;
    let replicas = sent(EndpointsConfig::balanced(pair(false)), "http://a/", HEADERS).await;
    assert_eq!([names(&regions[1]), names(&replicas[1])], [&ALL[..], &HARMLESS[..]]);
}

#[tokio::test(start_paused = true)]
async fn the_headers_of_an_endpoint_reach_no_other() {
    let providers = [
        Endpoint::new("http://a").header("authorization", "Bearer a\n").header("x-plan", "gold"),
        Endpoint::new("http://b").header("x-api-key", "b"),
    ];
    let sent = sent(EndpointsConfig::ordered(providers), "http://a/", &HEADERS[1..2]).await;
    assert_eq!(
        [names(&sent[0]), names(&sent[1])],
        [&["authorization", "x-plan"][..], &["x-api-key"]]
    );
    let token = &sent[0].headers["authorization"];
    assert!(token == "Bearer a" && token.is_sensitive());
}
