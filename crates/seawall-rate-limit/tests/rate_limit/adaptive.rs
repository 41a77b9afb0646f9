use seawall_core::ErrorKind;
use tower::ServiceExt;

use super::*;

fn adaptive() -> RateLimitLayer {
    limit(100, 1000).adaptive(true).build().unwrap()
}

async fn hear(layer: &RateLimitLayer, status: u16, retry_after: &'static str) {
    let upstream = service_fn(|_| async move {
        Response::builder().status(status).header("retry-after", retry_after).body(Body::empty())
    });
    layer.layer(upstream).oneshot(Request::new(())).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_an_adaptive_limit_slows_and_only_for_the_upstreams_429() {
    let fixed = limit(100, 1000).build().unwrap();
    hear(&fixed, 429, "5").await;
    assert_eq!(drain(&fixed).await, 99);

    let layer = adaptive();
    for status in [200, 408, 501, 503] {
        hear(&layer, status, "5").await;
    }
    let refusing =
        service_fn(|_| async { Err::<Response<Body>, Error>(ErrorKind::RateLimited.into()) });
    layer.layer(refusing).oneshot(Request::new(())).await.unwrap_err();
    assert_eq!((drain(&layer).await, layer.snapshot().slowed), (95, 0));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_for_up_to_a_minute() {
    for (asked, wait) in [("5", 5000), ("99999999999999999999999", 60_000)] {
        let layer = adaptive();
        hear(&layer, 429, asked).await;
        assert_eq!(call(&layer).await, Err(ms(wait)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stray_429_does_not_slow_it() {
    let layer = adaptive();
    for _ in 0..20 {
        hear(&layer, 200, "").await;
    }
    hear(&layer, 429, "5").await;
    assert_eq!((drain(&layer).await, layer.snapshot().slowed), (79, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_that_a_pause_held_still_keep_to_the_rate() {
    let layer = limit(10, 1000).burst(1).max_wait(ms(9000)).adaptive(true).build().unwrap();
    hear(&layer, 429, "5").await;
    let waits = futures_util::future::join_all([(); 3].map(|()| call(&layer))).await;
    assert_eq!(waits, [5000, 5100, 5200].map(|wait| Ok(ms(wait))));
}

#[tokio::test(start_paused = true)]
async fn it_settles_near_the_rate_that_the_upstream_allows() {
    let server = limit(100, 1000).build().unwrap();
    let upstream = service_fn(|_| async {
        let status = if call(&server).await.is_ok() { 200 } else { 429 };
        Response::builder().status(status).header("retry-after", "1").body(Body::empty())
    });
    let client = limit(1000, 1000).adaptive(true).build().unwrap().layer(upstream);
    let (mut served, mut throttled) = (0, 0);
    for tick in 0..40_000 {
        sleep(ms(1)).await;
        match client.clone().oneshot(Request::new(())).await {
            Ok(response) if tick >= 10_000 && response.status() == 200 => served += 1,
            Ok(_) if tick >= 10_000 => throttled += 1,
            _ => {}
        }
    }
    assert!(served > 2700 && throttled < 300, "{served} served, {throttled} throttled");
}
