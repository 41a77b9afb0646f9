//! Nothing from a request reaches a log, an event or an error's text.

use std::{io, thread};

use axum::error_handling::HandleErrorLayer;
use http::{Method, StatusCode};
use seawall::{Body, CacheConfig, FallbackConfig, Key, RequestBuilderExt};
use tower::{Layer, Service};
use tracing_subscriber::{filter::dynamic_filter_fn, prelude::*};

use crate::support::{
    Seen, hyper_client, millis, origin, quick, refusing, request, reqwest_client, secs,
};

const MARKER: &str = "hunter2";

impl io::Write for Seen<String> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(bytes).into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_secret_is_logged_or_shown() {
    let (logged, shown) = (Seen::<String>::new(), Seen::new());
    let writer = logged.clone();
    let format = tracing_subscriber::fmt::layer().with_writer(move || writer.clone());
    let this_test = thread::current().id();
    let ours = dynamic_filter_fn(move |metadata, _| {
        metadata.target().starts_with("seawall") && thread::current().id() == this_test
    });
    // Global, because tracing caches whether a call site is wanted, and other tests run beside this one.
    tracing_subscriber::registry().with(format.with_filter(ours)).init();

    let (_socket, refused) = refusing();
    let (failing, _) =
        origin(async |_, _| (StatusCode::SERVICE_UNAVAILABLE, [("set-cookie", MARKER)], MARKER))
            .await;
    let (hanging, _) = origin(|_, _| std::future::pending::<()>()).await;
    let key = || Key::header(http::header::COOKIE);
    for (url, has_fallback) in
        [&refused, &failing, &hanging].into_iter().flat_map(|url| [(url, false), (url, true)])
    {
        let url = url.replace("://", &format!("://{MARKER}:{MARKER}@"))
            + &format!("/{MARKER}?key={MARKER}");
        let events = shown.clone();
        let pipeline = quick()
            .fallback(has_fallback.then(FallbackConfig::default))
            .cache(CacheConfig::default().key(key()))
            .edit_circuit_breaker(|breaker| {
                breaker.key(key()).consecutive_failures(5).open_for(secs(60))
            })
            .edit_rate_limit(|limit| limit.key(key()))
            .attempt_timeout(millis(20))
            .on_event(move |event| {
                events.push(format!("{event:?}"));
            })
            .build()
            .unwrap()
            .for_one_client();
        for _ in 0..3 {
            let sending = reqwest_client()
                .build()
                .unwrap()
                .get(&url)
                .header("cookie", MARKER)
                .send_with(&pipeline);
            shown.push(format!("{sending:?}"));
            if let Err(error) = sending.await {
                shown.push(format!("{error} {error:?} {error:#?}"));
            }
            let mut request = request(Method::PUT, &url, Body::from(MARKER));
            request.headers_mut().insert("authorization", MARKER.parse().unwrap());
            let future = pipeline.layer(hyper_client(false)).call(request);
            shown.push(format!("{future:?} {pipeline:?}"));
            if let Err(error) = future.await {
                shown.push(format!("{error} {error:?} {error:#?}"));
            }
        }
    }

    // A handler's `?` on a body of the wrong shape, in a server whose caller chose the authority.
    let (json, _) = origin(async |_, _| format!("{MARKER:?}")).await;
    let handler = async move || -> Result<(), seawall::Error> {
        let response = reqwest::get(format!("{json}/{MARKER}?key={MARKER}")).await?;
        let error = seawall::Error::from(response.json::<u32>().await.unwrap_err());
        let error = error.with_verdict(seawall::Verdict::TRANSIENT);
        assert!(format!("{error:?}").contains("expected u32"), "{error:?}");
        Err(error)
    };
    let errors = HandleErrorLayer::new(async |error: seawall::Error| error);
    let layers = (errors, quick().circuit_breaker(None).build().unwrap());
    let mut app = axum::Router::new().fallback(handler).layer(layers);
    let received = request(Method::GET, "http://chosen.test/", "");
    assert_eq!(app.call(received).await.unwrap().status(), StatusCode::BAD_GATEWAY);

    let logged = logged.all();
    assert!(!logged.concat().contains(r#"origin="http://chosen.test"#));
    for message in [
        "expected u32",
        "retrying",
        "refused",
        "timed out",
        "falling back",
        "circuit changed state",
    ] {
        assert!(logged.iter().any(|line| line.contains(message)), "nothing logged {message:?}");
    }
    for text in logged.into_iter().chain(shown.all()) {
        assert!(!text.contains(MARKER), "{text}");
    }
}
