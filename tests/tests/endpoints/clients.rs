//! Endpoints on loopback, through real clients.

use std::sync::Arc;

use axum::response::IntoResponse;
use http::{Method, StatusCode, header::HOST};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use seawall::{Body, CacheConfig, EndpointsConfig, Report, RequestBuilderExt, Source};
use tokio_rustls::{LazyConfigAcceptor, rustls};
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::Layer;
use tower_http::follow_redirect::FollowRedirect;

use crate::support::*;

#[tokio::test]
async fn a_response_has_the_url_that_answered_and_the_token_stays_with_its_origin() {
    let (first, at_first) = origin(async |_, _| StatusCode::SERVICE_UNAVAILABLE).await;
    let (second, at_second) = origin(async |_, _| "six").await;
    let mirrors = EndpointsConfig::ordered([format!("{first}/simple"), format!("{second}/pypi")]);
    let pipeline = || quick().endpoints(mirrors.clone()).build().unwrap();
    let (client, url) = (reqwest_client().build().unwrap(), format!("{first}/simple/six?v=1"));
    let middleware = reqwest_middleware::ClientBuilder::new(client.clone())
        .with(pipeline().middleware())
        .build();
    for response in [
        client.get(&url).bearer_auth("for-first").send_with(&pipeline()).await.unwrap(),
        middleware.get(&url).bearer_auth("for-first").send().await.unwrap(),
    ] {
        assert_eq!(response.url().as_str(), format!("{second}/pypi/six?v=1"));
        assert_eq!(response.text().await.unwrap(), "six");
    }
    assert!(at_first.all().iter().all(|it| it.head.headers["authorization"] == "Bearer for-first"));
    for received in at_second.all() {
        assert_eq!(format!("http://{}", received.head.headers[HOST].to_str().unwrap()), second);
        assert!(!received.head.headers.contains_key("authorization"));
    }
    assert_eq!((at_first.count(), at_second.count()), (2, 2));
}

#[tokio::test]
async fn a_write_with_a_streaming_body_reaches_the_first_endpoint_that_accepts_a_connection() {
    let ((_closed, dead), (url, seen)) = (refusing(), origin(async |_, _| "done").await);
    let pipeline = quick().endpoints(EndpointsConfig::ordered([dead, url])).build().unwrap();
    let body = Body::new(seawall_contract::Frames::streaming(&["or", "der"]).body());
    let response =
        pipeline.layer(hyper_client(false)).oneshot(request(Method::POST, "/orders", body));
    assert_eq!(text(response.await.unwrap()).await, "done");
    assert_eq!(Vec::from_iter(seen.all().into_iter().map(|it| it.body)), ["order"]);
}

#[tokio::test]
async fn a_write_that_was_redirected_to_a_dead_port_does_not_go_to_another_endpoint() {
    let (_closed, dead) = refusing();
    let redirect =
        move |_, _| std::future::ready((StatusCode::SEE_OTHER, [("location", dead.clone())]));
    let ((first, at_first), (second, at_second)) =
        (origin(redirect).await, origin(async |_, _| "").await);
    let pipeline = quick().endpoints(EndpointsConfig::ordered([first, second])).build().unwrap();
    let sent =
        reqwest_client().build().unwrap().post("http://orders/").body("order").send_with(&pipeline);
    assert!(sent.await.is_err());
    assert_eq!((at_first.count(), at_second.count()), (1, 0));
}

#[tokio::test]
async fn the_cache_keeps_the_url_of_the_caller_whichever_replica_answered() {
    let page = async |_, received: Received| match received.head.uri.path() {
        "/base/old" => (StatusCode::FOUND, [("location", "/base/page")]).into_response(),
        _ => ([("cache-control", "max-age=60")], "page").into_response(),
    };
    let ((a, at_a), (b, at_b)) = (origin(page).await, origin(page).await);
    let replicas = EndpointsConfig::balanced([a + "/base", b + "/base"]);
    let pipeline =
        || quick().cache(CacheConfig::default()).endpoints(replicas.clone()).build().unwrap();
    let (with_reqwest, client) = (pipeline().for_one_client(), reqwest_client().build().unwrap());
    let with_hyper = pipeline().layer(FollowRedirect::new(hyper_client(false)));
    // What a redirect led to belongs to another URL, and is not stored.
    for (path, second) in [("page", Source::Cache), ("old", Source::Upstream)] {
        let url = format!("http://site/{path}");
        for source in [Source::Upstream, second] {
            let response = client.get(&url).send_with(&with_reqwest).await.unwrap();
            assert_eq!(Report::of(response.extensions()).source, source, "{path}");
            assert_eq!(response.text().await.unwrap(), "page");
            let response = with_hyper.clone().oneshot(get(&url)).await.unwrap();
            assert_eq!(Report::of(response.extensions()).source, source, "{path}");
            assert_eq!(text(response).await, "page");
        }
    }
    assert_eq!(at_a.count() + at_b.count(), 2 + 8);
}

#[allow(deprecated, reason = "ring builds quickly, and no secret is exchanged here")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Serves TLS with a new certificate for `localhost`, and notes the name that each client asks for.
async fn tls_origin(names: Seen<String>) -> (String, rustls::pki_types::CertificateDer<'static>) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) =
        (made.cert.der().clone(), made.signing_key.serialize_der().try_into().unwrap());
    let config = rustls::ServerConfig::builder_with_provider(provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate.clone()], key).unwrap());
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let hello = LazyConfigAcceptor::new(Default::default(), stream).await.unwrap();
            names.push(hello.client_hello().server_name().unwrap_or_default().to_owned());
            let Ok(stream) = hello.into_stream(config.clone()).await else { continue };
            let answer = hyper::service::service_fn(async |_| {
                http::Response::builder().body(Body::from("safe"))
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), answer),
            );
        }
    });
    (url.replace("http://127.0.0.1", "https://localhost"), certificate)
}

#[tokio::test]
async fn tls_names_the_endpoint_and_even_a_write_goes_on_from_a_bad_certificate() {
    let names = Seen::new();
    let ((untrusted, _), (trusted, certificate)) =
        (tls_origin(names.clone()).await, tls_origin(names.clone()).await);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate).unwrap();
    let tls = rustls::ClientConfig::builder_with_provider(provider());
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector =
        hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1();
    let client = Client::builder(TokioExecutor::new()).build(connector.build());
    let pipeline =
        quick().endpoints(EndpointsConfig::ordered([untrusted, trusted])).build().unwrap();
    let response =
        pipeline.layer(client).oneshot(request(Method::POST, "https://orders.example/", "order"));
    assert_eq!(text(response.await.unwrap()).await, "safe");
    assert_eq!(names.all(), ["localhost", "localhost"]);
}

#[tokio::test]
async fn endpoints_in_front_of_a_bare_channel_are_an_error_that_says_what_to_do() {
    let (url, seen) = origin(async |_, _| "").await;
    let pipeline = quick().endpoints(EndpointsConfig::balanced([&url])).build().unwrap();
    let channel = Channel::from_shared(url).unwrap().connect_lazy();
    let check = HealthCheckRequest::default;
    for status in [
        HealthClient::new(pipeline.grpc(channel.clone())).check(check()).await.unwrap_err(),
        HealthClient::new(pipeline.layer(channel)).check(check()).await.unwrap_err(),
    ] {
        assert!(["`endpoints`", "`Services`"].iter().all(|it| status.message().contains(it)));
    }
    assert_eq!(seen.count(), 0);
}
