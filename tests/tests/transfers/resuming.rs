//! A large download goes on from where it stopped.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use seawall::{Body, BudgetConfig, CacheConfig, EventKind, HedgeConfig, Pipeline};
use tower::Layer;

use crate::{
    Via, file, millis, quick,
    server::{Deal, Gzip, Ranges, Server},
    standard,
};

const TAG: &str = "\"v1\"";
const OLD_DATE: &str = "last-modified: Sun, 06 Nov 1994 08:49:37 GMT\r\n";

async fn always(deal: Deal) -> Server {
    Server::start(move |_| deal.clone()).await
}

/// Cuts the answer to the first request, and gives `later` to the others.
async fn cut_once(first: Deal, later: Deal) -> Server {
    Server::start(move |n| if n == 1 { first.clone().cut(300_000) } else { later.clone() }).await
}

#[tokio::test]
async fn a_download_that_is_cut_every_100_kb_costs_no_retry_token_or_health() {
    let content = file(4_000_000, 1);
    for (via, is_chunked) in [Via::Reqwest, Via::Hyper, Via::Gunzip]
        .into_iter()
        .flat_map(|via| [(via, false), (via, true)])
    {
        let server = always(Deal { is_chunked, ..Deal::tagged(&content, TAG).cut(100_000) }).await;
        let others = Arc::new(AtomicUsize::new(0));
        let count = others.clone();
        // One counted failure would open this circuit, and one permit is all there is.
        let config = quick()
            .edit_retry(|retry| retry.retries(1).budget(BudgetConfig::default().tokens(1)))
            .edit_circuit_breaker(|it| it.consecutive_failures(1).open_for(millis(60_000)))
            .edit_bulkhead(|bulkhead| bulkhead.limit(1))
            .on_event(move |event| {
                count.fetch_add(
                    usize::from(!matches!(event.kind, EventKind::Resume { .. })),
                    Relaxed,
                );
            });
        via.expect(&config.build().unwrap(), &server.url, &content).await;
        assert!((40..=41).contains(&server.requests()), "{via:?}: {}", server.requests());
        assert_eq!(others.load(Relaxed), 0, "{via:?}");
    }
}

#[tokio::test]
async fn a_hedge_resumes_and_two_layers_do_not_both_try() {
    let content = file(500_000, 1);
    let server = always(Deal::tagged(&content, TAG).cut(100_000)).await;
    Via::Reqwest.expect(&Pipeline::hedged(), &server.url, &content).await;

    let deal = Deal::tagged(&content, TAG);
    let server = cut_once(deal.clone(), deal.cut(0)).await;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let hedge = HedgeConfig::default().pause(millis(1)).build().unwrap();
    let request = http::Request::get(&server.url).body(Body::empty()).unwrap();
    let response = standard().layer(hedge.layer(client)).oneshot(request).await.unwrap();
    assert!(crate::read(response.into_body()).await.1.is_some());
    assert_eq!(server.requests(), 4, "the first, one for its progress, and two hedges");
}

#[tokio::test]
async fn a_resume_names_the_content_and_the_offset() {
    let content = file(500_000, 1);
    for (headers, validator) in [("etag: \"v1\"\r\n", TAG), (OLD_DATE, OLD_DATE[15..].trim())] {
        let deal = Deal { headers: headers.into(), ..Deal::plain(&content) };
        let server = cut_once(deal.clone(), deal).await;
        Via::Reqwest.expect(&standard(), &server.url, &content).await;
        assert_eq!(server.sent("range"), ["", "bytes=300000-"]);
        assert_eq!(server.sent("if-range"), ["", validator]);
    }
}

#[tokio::test]
async fn a_request_for_a_range_gets_exactly_that_range() {
    let content = file(900_000, 1);
    for ranges in [Ranges::Honoured, Ranges::Ignored] {
        let deal = Deal::tagged(&content, TAG);
        let server = cut_once(deal.clone(), Deal { ranges, ..deal }).await;
        let (bytes, error) =
            Via::Reqwest.read(&standard(), &server.url, Some("bytes=1000-799999")).await;
        assert!(error.is_none() && bytes == content[1000..800_000], "{ranges:?}: {error:?}");
        assert_eq!(server.sent("range")[1], "bytes=301000-799999");
    }
}

#[tokio::test]
async fn a_server_that_sends_another_range_still_gives_the_exact_bytes() {
    let content = file(500_000, 1);
    for ranges in [Ranges::Ignored, Ranges::Shifted(-7), Ranges::Shifted(7), Ranges::Capped(20_000)]
    {
        let deal = Deal::tagged(&content, TAG);
        let server = cut_once(deal.clone(), Deal { ranges, ..deal }).await;
        Via::Reqwest.expect(&standard(), &server.url, &content).await;
    }
}

#[tokio::test]
async fn a_range_that_comes_as_a_200_is_not_taken_for_the_whole_file() {
    let content = file(900_000, 1);
    for is_chunked in [true, false] {
        let deal = Deal::tagged(&content, TAG);
        let later = Deal { is_chunked, ranges: Ranges::Mislabelled, ..deal.clone() };
        let server = cut_once(deal, later).await;
        Via::Reqwest.expect(&standard(), &server.url, &content).await;
    }
}

#[tokio::test]
async fn a_resume_that_is_told_not_to_retry_is_the_last_unless_only_its_range_was_refused() {
    for (status, requests) in [(503, 2), (429, 2), (416, 3)] {
        let headers = "x-should-retry: false\r\n".into();
        let later = Deal { status: Some(status), headers, ..Deal::default() };
        let server = cut_once(Deal::tagged(&file(500_000, 1), TAG), later).await;
        assert!(Via::Reqwest.read(&standard(), &server.url, None).await.1.is_some());
        assert_eq!(server.requests(), requests, "{status}");
    }
}

#[tokio::test]
async fn a_file_that_has_changed_is_an_error() {
    let (old, new) = (file(500_000, 1), file(500_000, 2));
    let this_second = format!("{OLD_DATE}date: Sun, 06 Nov 1994 08:49:37 GMT\r\n");
    for (before, after) in [
        ("etag: \"v1\"\r\n", "etag: \"v2\"\r\n"),
        ("etag: \"v1\"\r\n", ""),
        ("etag: W/\"v1\"\r\n", "etag: W/\"v1\"\r\n"),
        (&this_second, &this_second),
        ("", ""),
    ] {
        let first = Deal { headers: before.into(), ..Deal::plain(&old) };
        let later =
            Deal { headers: after.into(), ranges: Ranges::Unconditional, ..Deal::plain(&new) };
        let server = cut_once(first, later).await;
        let (bytes, error) = Via::Hyper.read(&standard(), &server.url, None).await;
        assert!(bytes == old[..300_000], "{before}");
        assert!(error.unwrap().to_string().contains("ContentChanged"), "{before}");
        assert_eq!(server.requests(), 2, "{before}");
    }
}

#[tokio::test]
async fn a_body_with_no_validator_goes_on_if_its_start_comes_again() {
    let content = file(500_000, 1);
    for is_chunked in [false, true] {
        let deal = Deal { is_chunked, ..Deal::plain(&content) };
        let server = cut_once(deal.clone(), deal).await;
        Via::Reqwest.expect(&standard(), &server.url, &content).await;
        assert_eq!(server.sent("range"), ["", ""]);
    }
}

#[tokio::test]
async fn a_download_that_is_decompressed_beneath_is_exact() {
    let content = file(500_000, 1);
    for gzip in [Gzip::IfAccepted, Gzip::Always] {
        for tag in [TAG, "W/\"v1\""] {
            let deal = Deal { gzip, ..Deal::tagged(&content, tag) };
            let server = cut_once(deal.clone(), deal).await;
            Via::Gunzip.expect(&standard(), &server.url, &content).await;
        }
    }
}

#[tokio::test]
async fn a_server_that_makes_next_to_no_progress_is_given_up_on() {
    let deal = Deal::tagged(&file(500_000, 1), TAG);
    let ignoring = Deal { ranges: Ranges::Ignored, ..deal.clone().cut(300_000) };
    let failing = Deal { status: Some(503), ..deal.clone() };
    for later in [deal.clone().cut(0), deal.clone().cut(1), ignoring, failing] {
        let server = cut_once(deal.clone(), later).await;
        assert!(Via::Reqwest.read(&standard(), &server.url, None).await.1.is_some());
        assert_eq!(server.requests(), 5, "the first, one for its progress, and three retries");
    }
}

#[tokio::test]
async fn the_cache_stores_a_resumed_download_whole() {
    let content = file(500_000, 1);
    let headers = "etag: \"v1\"\r\ncache-control: max-age=60\r\n".into();
    let server = always(Deal { headers, ..Deal::plain(&content).cut(200_000) }).await;
    let pipeline = quick().cache(CacheConfig::default()).build().unwrap().for_one_client();
    for _ in 0..2 {
        Via::Reqwest.expect(&pipeline, &server.url, &content).await;
    }
    assert_eq!(server.requests(), 3);
}

#[tokio::test]
async fn the_size_limit_counts_every_part() {
    let deal = Deal { is_chunked: true, ..Deal::tagged(&file(900_000, 1), TAG).cut(100_000) };
    let server = always(deal).await;
    let pipeline = quick().max_response_size(250_000).build().unwrap();
    let (bytes, error) = Via::Hyper.read(&pipeline, &server.url, None).await;
    assert!(bytes.len() <= 250_000 && error.is_some());
}

#[tokio::test]
async fn the_hook_signs_each_resume_and_its_changes_carry_over() {
    let content = file(500_000, 1);
    let deal = Deal::tagged(&content, TAG).cut(200_000);
    let server =
        Server::start(move |n| Deal { status: (n == 1).then_some(503), ..deal.clone() }).await;
    let config = quick().edit_retry(|retry| {
        retry.before_retry(async |mut head, next| {
            head.headers.entry("token").or_insert(next.number.into());
            if let Some(range) = head.headers.get("range").cloned() {
                head.headers.insert("signed", range);
            }
            Ok(head)
        })
    });
    Via::Hyper.expect(&config.build().unwrap(), &server.url, &content).await;
    assert_eq!(server.sent("token"), ["", "2", "2", "2"]);
    assert_eq!(server.sent("signed"), ["", "", "bytes=200000-", "bytes=400000-"]);
}

#[tokio::test]
async fn middleware_resumes_with_a_client_of_its_own() {
    let content = file(900_000, 1);
    let server = always(Deal::tagged(&content, TAG).cut(300_000)).await;
    assert!(Via::Middleware.read(&standard(), &server.url, None).await.1.is_some());
    assert_eq!(server.requests(), 1);

    let client = reqwest::Client::new();
    let middleware = standard().middleware().resume_with(client.clone());
    let client = reqwest_middleware::ClientBuilder::new(client).with(middleware).build();
    assert!(client.get(&server.url).send().await.unwrap().bytes().await.unwrap() == content);
}
