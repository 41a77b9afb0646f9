//! What reqwest does without a pipeline, it still does with one.

use axum::{Router, response::Redirect, routing};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::AUTHORIZATION};
use seawall::{
    CacheConfig, CacheLayer, Overrides, Pipeline, Report, RequestBuilderExt, RequestLayer, Source,
};

use crate::{
    clients::with_middleware,
    support::{Received, millis, origin, quick, reqwest_client, serve, standard},
};

/// The responses to a request sent bare, with `send_with` and through the middleware.
async fn each_way(
    pipeline: &Pipeline,
    request: impl Fn(&reqwest::Client) -> reqwest::RequestBuilder,
) -> [reqwest::Response; 3] {
    let client = reqwest_client().build().unwrap();
    let middleware = with_middleware(client.clone(), pipeline);
    [
        request(&client).send().await.unwrap(),
        request(&client).send_with(pipeline).await.unwrap(),
        middleware.execute(request(&client).build().unwrap()).await.unwrap(),
    ]
}

fn caching() -> Pipeline {
    quick().cache(CacheConfig::default()).build().unwrap()
}

#[tokio::test]
async fn json_and_the_responses_details_are_kept() {
    let (url, _) = origin(async |_, received: Received| received.body).await;
    for response in
        each_way(&standard(), |client| client.post(format!("{url}/a?b=c#d")).json(&[1, 2])).await
    {
        assert_eq!(response.url().path(), "/a");
        assert_eq!(response.content_length(), Some(5));
        assert_eq!(format!("http://{}", response.remote_addr().unwrap()), url);
        assert_eq!(response.json::<Vec<u8>>().await.unwrap(), [1, 2]);
    }
}

#[tokio::test]
async fn the_server_receives_the_same_request() {
    for method in [Method::GET, Method::POST, Method::PUT, Method::DELETE] {
        for body in [None, Some(""), Some("text")] {
            let (url, seen) = origin(async |_, _| ()).await;
            let url = url.replace("://", "://ann:secret@") + "/a%20b?c=d";
            each_way(&standard(), |client| {
                let request = client
                    .request(method.clone(), &url)
                    .header("x-twice", "1")
                    .header("x-twice", "2");
                if let Some(body) = body { request.body(body) } else { request }
            })
            .await;
            let parts = |Received { mut head, body, .. }| {
                // `send_with` states the length of an empty POST, as RFC 9110 recommends.
                if head.method == Method::POST && body.is_empty() {
                    head.headers.entry("content-length").or_insert(0.into());
                }
                (head.method, head.uri, head.headers, body)
            };
            let received = Vec::from_iter(seen.all().into_iter().map(parts));
            assert_eq!(received, [(); 3].map(|()| received[0].clone()));
        }
    }
}

#[tokio::test]
async fn the_url_is_where_redirects_led_also_on_a_cache_hit() {
    let app = Router::new()
        .route("/old", routing::get(Redirect::to("/new")))
        .route("/new", routing::get(([("cache-control", "max-age=60")], "moved")));
    let (url, pipeline) = (serve(app).await, caching().for_one_client());
    for _ in 0..2 {
        for response in each_way(&pipeline, |client| client.get(format!("{url}/old"))).await {
            assert_eq!(response.url().path(), "/new");
            assert_eq!(response.text().await.unwrap(), "moved");
        }
    }
}

#[tokio::test]
async fn a_307_is_followed_with_the_body() {
    let app = Router::new().route("/old", routing::any(Redirect::temporary("/new"))).route(
        "/new",
        routing::any(async |method: Method, body: String| format!("{method} {body}")),
    );
    let url = serve(app).await;
    for (method, body) in [(Method::POST, "order"), (Method::PUT, "order"), (Method::PUT, "")] {
        for response in each_way(&caching(), |client| {
            client.request(method.clone(), format!("{url}/old")).body(body)
        })
        .await
        {
            assert_eq!(response.text().await.unwrap(), format!("{method} {body}"));
        }
    }
}

#[tokio::test]
async fn a_307_is_followed_by_a_post_with_no_body() {
    let app = Router::new()
        .route("/old", routing::post(Redirect::temporary("/new")))
        .route("/new", routing::post("done"));
    let url = serve(app).await;
    let responses = each_way(&standard(), |client| client.post(format!("{url}/old"))).await;
    assert_eq!(responses.map(|response| response.status()), [StatusCode::OK; 3]);
}

#[tokio::test]
async fn a_requests_own_timeout_bounds_each_attempt() {
    let (url, _) = origin(|_, _| std::future::pending::<()>()).await;
    let request = reqwest_client().build().unwrap().get(url).timeout(millis(10));
    let error = request.send_with(&standard()).await.unwrap_err();
    assert!(error.is_timeout() && error.downcast_ref::<reqwest::Error>().is_some());
    assert_eq!(error.attempts(), 4);
}

#[tokio::test]
async fn overrides_reach_the_layers() {
    let (url, seen) = origin(async |_, _| StatusCode::SERVICE_UNAVAILABLE).await;
    let (client, once) = (reqwest_client().build().unwrap(), Overrides::new().retry(false));
    client.get(&url).send_with(&standard()).with(once).await.unwrap();
    with_middleware(client, &standard()).get(&url).with_extension(once).send().await.unwrap();
    assert_eq!(seen.count(), 2);
}

#[tokio::test]
async fn two_clients_never_share_cache_entries() {
    let (url, seen) = origin(async |_, received: Received| {
        (
            [("cache-control", "public, max-age=60")],
            received.head.headers[AUTHORIZATION].as_bytes().to_vec(),
        )
    })
    .await;
    let pipeline = caching();
    for user in ["ann", "bob"] {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static(user))]);
        let client = reqwest_client().default_headers(headers).build().unwrap();
        let (own, middleware) =
            (pipeline.for_one_client(), with_middleware(client.clone(), &pipeline));
        for source in [Source::Upstream, Source::Cache] {
            for (response, source) in [
                (client.get(&url).send_with(&pipeline).await.unwrap(), Source::Upstream),
                (client.get(&url).send_with(&own).await.unwrap(), source),
                (middleware.get(&url).send().await.unwrap(), source),
            ] {
                assert_eq!(Report::of(response.extensions()).source, source);
                assert_eq!(response.text().await.unwrap(), user);
            }
        }
    }
    assert_eq!(seen.count(), 8);
}

#[tokio::test]
async fn two_clients_never_share_a_cache_that_is_added_per_request() {
    let (url, _) = origin(async |_, received: Received| {
        let user = received.head.headers[AUTHORIZATION].as_bytes().to_vec();
        ([("cache-control", "max-age=60")], user)
    })
    .await;
    let (pipeline, cache) = (standard(), RequestLayer::new(CacheLayer::default()));
    for user in ["ann", "bob"] {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static(user))]);
        let client = reqwest_client().default_headers(headers).build().unwrap();
        let response = client.get(&url).send_with(&pipeline).with(cache.clone()).await.unwrap();
        assert_eq!(response.text().await.unwrap(), user);
    }
}

#[tokio::test]
async fn a_layer_that_changes_the_uri_changes_what_is_asked_for() {
    let (url, _) = origin(async |_, received: Received| format!("1{}", received.head.uri)).await;
    let (other, _) = origin(async |_, received: Received| format!("2{}", received.head.uri)).await;
    let client = reqwest_client().build().unwrap();
    for (number, origin, target) in
        [(1, &url, "/a"), (1, &url, "/A"), (1, &url, "/a?"), (1, &url, "/a?b"), (2, &other, "/a")]
    {
        let uri: http::Uri = format!("{origin}{target}").parse().unwrap();
        let layer = tower::util::MapRequestLayer::new(move |mut request: http::Request<_>| {
            *request.uri_mut() = uri.clone();
            request
        });
        let response = client.get(format!("{url}/a")).send_with(&layer).await.unwrap();
        assert_eq!(response.text().await.unwrap(), format!("{number}{target}"));
    }
}
