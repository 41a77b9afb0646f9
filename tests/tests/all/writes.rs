//! No write is applied twice, whatever the client, the middleware and the server's answer.

use std::{io, time::Duration};

use http::{Extensions, Method, Request, StatusCode};
use proptest::{
    prelude::*,
    sample::{select, subsequence},
    test_runner::{Config, RngSeed},
};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use seawall::{
    Body, CircuitBreakerLayer, Error, ErrorKind, FallbackConfig, FallbackLayer, Health, Pipeline,
    PipelineConfig, ReplayBody, RequestBuilderExt, Resend, RetryConfig, TimeoutLayer, Verdict,
    client::Transport,
};
use seawall_core::Dispatch;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_http::{follow_redirect::FollowRedirectLayer, trace::TraceLayer};

use crate::{
    clients::{PAYLOADS, Payload, streamed},
    support::*,
};

const HEADERS: [&str; 5] = ["content-type", "authorization", "cookie", "accept", "x-trace"];

#[derive(Clone, Copy, Debug)]
enum Adapter {
    Hyper,
    RedirectsBeneath,
    RedirectsAbove,
    /// The inner layers see the redirect's failure firsthand, and the outer ones must not trust it.
    RedirectsBetween,
    SendWith,
    Transport,
    Middleware,
    AmongMiddleware,
}

#[derive(Clone, Debug)]
struct Case {
    adapter: Adapter,
    is_hedged: bool,
    has_backup: bool,
    method: Method,
    payload: Payload,
    headers: Vec<&'static str>,
    /// The server applies the write, and then answers with this status.
    status: u16,
    /// Whether a redirect leads to a port that refuses, or to a server that hangs up.
    leads_to_refusal: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    use Adapter::*;
    let adapters = [Hyper, RedirectsBeneath, RedirectsAbove, RedirectsBetween];
    let adapters = [adapters, [SendWith, Transport, Middleware, AmongMiddleware]].concat();
    let request = (
        select(vec![Method::POST, Method::PATCH]),
        select(PAYLOADS.to_vec()),
        subsequence(HEADERS.to_vec(), 0..=HEADERS.len()).prop_shuffle(),
    );
    let answer = (select(vec![301, 302, 303, 307, 308, 500, 503]), prop::bool::weighted(0.8));
    (select(adapters), any::<[bool; 2]>(), request, answer).prop_map(
        |(
            adapter,
            [is_hedged, has_backup],
            (method, payload, headers),
            (status, leads_to_refusal),
        )| {
            Case {
                adapter,
                is_hedged,
                has_backup,
                method,
                payload,
                headers,
                status,
                leads_to_refusal,
            }
        },
    )
}

/// Keeps a copy of each request while it is sent, as logging and signing middleware do.
struct Copying;

#[async_trait::async_trait]
impl Middleware for Copying {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let _copy = request.try_clone();
        next.run(request, extensions).await
    }
}

impl Case {
    fn pipeline(&self) -> Pipeline {
        let config = match self.is_hedged {
            true => PipelineConfig::hedged().edit_hedge(|hedge| hedge.pause(millis(1))),
            false => quick(),
        };
        let backup = FallbackConfig::default().service(hyper_client(false));
        config.fallback(self.has_backup.then_some(backup)).build().unwrap()
    }

    fn http(&self, url: &str) -> Request<Body> {
        let body = match self.payload {
            Payload::Stream => Body::new(streamed()),
            payload => payload.text().into(),
        };
        let request = Request::builder().method(&self.method).uri(url);
        self.headers.iter().fold(request, |it, name| it.header(*name, "a/b")).body(body).unwrap()
    }

    fn reqwest(&self, client: &reqwest::Client, url: &str) -> reqwest::RequestBuilder {
        let request = client.request(self.method.clone(), url);
        self.payload.attach(self.headers.iter().fold(request, |it, name| it.header(*name, "a/b")))
    }

    /// How often the server applies the write.
    async fn writes(&self) -> usize {
        let ((_socket, refused), (closing, _)) = (refusing(), raw_origin(async |_| {}).await);
        let target = if self.leads_to_refusal { refused } else { closing };
        let reply = (StatusCode::from_u16(self.status).unwrap(), [("location", target)]);
        let (url, seen) = origin(move |_, _| std::future::ready(reply.clone())).await;

        let (pipeline, hyper) = (self.pipeline(), hyper_client(false));
        let (client, redirects) = (reqwest_client().build().unwrap(), FollowRedirectLayer::new());
        let layers = ServiceBuilder::new().layer(&pipeline);
        let middleware = ClientBuilder::new(client.clone());
        let (http, reqwest) = (self.http(&url), self.reqwest(&client, &url));
        match self.adapter {
            Adapter::Hyper => drop(layers.service(hyper).oneshot(http).await),
            Adapter::RedirectsBeneath => {
                drop(layers.layer(redirects).service(hyper).oneshot(http).await);
            }
            Adapter::RedirectsAbove => {
                drop(redirects.layer(layers.service(hyper)).oneshot(http).await)
            }
            Adapter::RedirectsBetween => {
                let layers = layers.layer(TraceLayer::new_for_http()).layer(redirects);
                drop(layers.layer(TimeoutLayer::new(secs(30))).service(hyper).oneshot(http).await);
            }
            Adapter::SendWith => drop(reqwest.send_with(&pipeline).await),
            Adapter::Transport => {
                let http = http.map(reqwest::Body::rebuild);
                drop(layers.service(Transport::new(client)).oneshot(http).await);
            }
            Adapter::Middleware => {
                let client = middleware.with(pipeline.middleware()).build();
                drop(client.execute(reqwest.build().unwrap()).await);
            }
            Adapter::AmongMiddleware => {
                let client = middleware.with(Copying).with(pipeline.middleware()).with(Copying);
                drop(client.build().execute(reqwest.build().unwrap()).await);
            }
        }
        seen.count()
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_write_is_applied_twice(case in cases()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        prop_assert_eq!(runtime.block_on(case.writes()), 1);
    }
}

#[tokio::test]
async fn a_service_that_acts_and_then_passes_on_a_connect_error_is_not_run_again() {
    let ((_socket, dead), writes) = (refusing(), Seen::new());
    let (log, client) = (writes.clone(), hyper_client(false));
    // Even its future and its error are hyper's own.
    let service = service_fn(move |request| {
        log.push(());
        client.request(request)
    });
    standard().layer(service).oneshot(request(Method::POST, &dead, "order")).await.unwrap_err();
    assert_eq!(writes.count(), 1);
}

#[tokio::test]
async fn a_service_that_acts_and_is_then_refused_by_a_layer_does_not_go_to_a_backup() {
    let (breaker, backups) = (CircuitBreakerLayer::default(), Seen::new());
    breaker.handle().isolate();
    let log = backups.clone();
    let backup = FallbackLayer::new(service_fn(move |_: Request<Body>| {
        log.push(());
        async { Err::<http::Response<Body>, _>(io::Error::other("down")) }
    }));
    let refusing = breaker.layer(hyper_client(false));
    let order = || request(Method::POST, "http://127.0.0.1:1/", "order");

    let inner = refusing.clone();
    let acting = service_fn(move |request| inner.clone().oneshot(request));
    backup.layer(acting).oneshot(order()).await.unwrap_err();
    assert_eq!(backups.count(), 0);
    backup.layer(refusing).oneshot(order()).await.unwrap_err();
    assert_eq!(backups.count(), 1);
}

#[tokio::test]
async fn proof_that_a_post_never_left_passes_through_every_layer() {
    let (_socket, dead) = refusing();
    let every_layer = PipelineConfig::hedged()
        .edit_hedge(|hedge| hedge.hedges(0))
        .cache(seawall::CacheConfig::default())
        .rate_limit(seawall::RateLimitConfig::default())
        .chaos(seawall::ChaosConfig::default())
        .fallback(FallbackConfig::default())
        .max_request_size(100)
        .max_response_size(100)
        .after(|_| {});
    let retry = RetryConfig::default().delay(Duration::ZERO).build().unwrap();
    let layers = ServiceBuilder::new().layer(retry).layer(every_layer.build().unwrap());
    let result =
        layers.service(hyper_client(false)).oneshot(request(Method::POST, &dead, "")).await;
    assert_eq!(attempts(&result), 4);
}

#[tokio::test]
async fn a_judge_cannot_vouch_for_a_write_whose_answer_came_after_a_redirect() {
    let (locked, _) = origin(async |_, _| StatusCode::UNAUTHORIZED).await;
    let reply = (StatusCode::SEE_OTHER, [("location", locked.clone())]);
    let (url, writes) = origin(move |_, _| std::future::ready(reply.clone())).await;
    let not_acted_on = Verdict::new(Health::Ignore, Resend::Always);
    let pipeline = quick().judge(move |outcome| (outcome.status()? == 401).then_some(not_acted_on));
    let (client, pipeline) = (reqwest_client().build().unwrap(), pipeline.build().unwrap());

    client.post(&url).body("order").send_with(&pipeline).await.unwrap();
    assert_eq!(writes.count(), 1);
    let direct = client.post(&locked).body("order").send_with(&pipeline).await.unwrap();
    assert_eq!(seawall::Report::of(direct.extensions()).attempts, 4);
}

#[tokio::test]
async fn a_status_proves_nothing_about_a_write_that_tower_http_may_have_redirected() {
    let (busy, _) = origin(async |_, _| StatusCode::TOO_MANY_REQUESTS).await;
    let reply = (StatusCode::SEE_OTHER, [("location", busy)]);
    let (url, writes) = origin(move |_, _| std::future::ready(reply.clone())).await;
    let pipeline = quick().edit_retry(|retry| retry.not_processed([429])).build().unwrap();
    let client = pipeline.layer(FollowRedirectLayer::new().layer(hyper_client(false)));
    let response = client.oneshot(request(Method::POST, &url, "order")).await.unwrap();
    assert_eq!((response.status().as_u16(), writes.count()), (429, 1));
}

#[tokio::test]
async fn a_fallback_function_that_acts_and_then_cannot_connect_is_not_run_again() {
    let ((_socket, dead), writes) = (refusing(), Seen::new());
    let (log, upstream) = (writes.clone(), TimeoutLayer::new(secs(30)).layer(hyper_client(false)));
    let fallback = FallbackLayer::from_fn(move |request, _| {
        log.push(());
        let call = upstream.clone().oneshot(request);
        async { Ok(call.await?) }
    });
    let retry = RetryConfig::default().delay(Duration::ZERO).build().unwrap();
    let service = retry.layer(fallback.layer(hyper_client(false)));
    service.oneshot(request(Method::POST, &dead, "order")).await.unwrap_err();
    assert_eq!(writes.count(), 1);
}

#[tokio::test]
async fn a_refusal_by_a_users_own_layer_proves_nothing_beyond_a_service_that_acts() {
    let (log, refusal) = (Seen::new(), || Error::from(ErrorKind::RateLimited));
    let refusing = service_fn(move |_| Dispatch::<HyperClient, Request<Body>>::failed(refusal()));
    let backups = log.clone();
    let backup = FallbackLayer::new(service_fn(move |_: Request<Body>| {
        log.push(());
        async { Err::<http::Response<Body>, _>(io::Error::other("down")) }
    }));
    let order = || request(Method::POST, "/", "order");

    let acting = service_fn(move |request: Request<Body>| refusing.oneshot(request));
    backup.layer(acting).oneshot(order()).await.unwrap_err();
    assert_eq!(backups.count(), 0);
    backup.layer(refusing).oneshot(order()).await.unwrap_err();
    assert_eq!(backups.count(), 1);
}
