//! Endpoints that hang.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Method;
use http_body_util::{BodyExt, StreamBody};
use seawall_core::{Body, context::DeadlineScope};
use seawall_endpoints::EndpointsConfig;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::rig::{Reply::*, Rig, count, ms, request, secs, urls};

/// How long a read takes that first goes to `a`, once that hangs. Another host serves it in 10 ms.
async fn wait_for_a_read(rig: &Rig) -> Duration {
    rig.set("a", Hang).set("b", Status(200, 10)).take_seen();
    loop {
        let began = Instant::now();
        assert_eq!(rig.get().await, 'b');
        if rig.take_hosts() == "ab" {
            return began.elapsed() - ms(10);
        }
    }
}

async fn usually_taking(millis: u64, rig: Rig) -> Rig {
    rig.set("a", Status(200, millis)).set("b", Status(200, millis)).gets(20, ms(millis)).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_four_times_the_usual_latency_within_bounds() {
    for (rig, usual, patience) in [
        (Rig::balanced("ab"), 10, 500),
        (Rig::balanced("ab"), 1000, 4000),
        (Rig::ordered("ab"), 10, 3000),
        (Rig::ordered("ab"), 1000, 4000),
    ] {
        assert_eq!(wait_for_a_read(&usually_taking(usual, rig).await).await, ms(patience));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_whose_latency_varies_gets_more_time() {
    let rig = usually_taking(1000, Rig::ordered("ab")).await;
    rig.set("a", Status(200, 1800)).get().await;
    // The mean and its deviation are now 1,100 ms and 100.
    assert!((4799..=4801).contains(&wait_for_a_read(&rig).await.as_millis()));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_short_of_time_waits_a_quarter_of_it_but_twice_the_usual_latency() {
    for (time, patience) in [(60, 8), (24, 6), (8, 4)] {
        let rig = usually_taking(2000, Rig::ordered("ab")).await;
        let waited = DeadlineScope::after(secs(time)).run(secs(0), wait_for_a_read(&rig)).await;
        assert_eq!(waited, Some(secs(patience)), "{time} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_has_not_been_measured_gets_three_seconds() {
    assert_eq!(wait_for_a_read(&Rig::ordered("ab")).await, secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_new_replica_is_held_to_the_latency_of_the_others() {
    let rig = usually_taking(10, Rig::balanced("b")).await;
    rig.layer.set(urls("ab")).unwrap();
    assert_eq!(wait_for_a_read(&rig).await, ms(500));
}

#[tokio::test(start_paused = true)]
async fn a_probe_of_a_hung_mirror_gets_less_time() {
    let rig = usually_taking(10, Rig::ordered("ab")).await;
    assert_eq!([wait_for_a_read(&rig).await, wait_for_a_read(&rig).await], [secs(3), ms(500)]);
}

#[tokio::test(start_paused = true)]
async fn patience_can_be_set() {
    let rig = Rig::new(EndpointsConfig::ordered(urls("ab")).patience(secs(20)));
    assert_eq!(wait_for_a_read(&usually_taking(10, rig).await).await, secs(20));
}

#[tokio::test(start_paused = true)]
async fn a_silent_attempt_may_still_win() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Status(200, 4000)).set("b", Status(200, 4000)).get().await, 'a');
    assert_eq!((rig.take_hosts(), rig.in_flight()), ("ab".into(), vec![0, 0]));
    assert!(!rig.down().contains('a'));
}

#[tokio::test(start_paused = true)]
async fn a_read_is_doubled_only_at_a_sound_endpoint_and_as_soon_as_there_is_one() {
    let rig = Rig::ordered("b");
    rig.set("b", Status(503, 0)).get().await;
    rig.layer.set(urls("ab")).unwrap();
    rig.set("a", Hang).set("b", Status(200, 0)).take_seen();
    let began = Instant::now();
    let others = async {
        sleep(ms(4900)).await;
        assert_eq!(rig.take_hosts(), "a");
        // The fifth success in a row makes it sound again.
        assert_eq!(rig.gets(5, ms(0)).await, "bbbbb");
    };
    assert_eq!(tokio::join!(rig.get(), others).0, 'b');
    assert_eq!(began.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn slow_reads_everywhere_are_not_doubled() {
    let rig = Rig::balanced("abc");
    ["a", "b", "c"].iter().for_each(|host| _ = rig.set(host, Status(200, 12_000)));
    assert_eq!(count(&rig.gets(500, ms(200)).await, '-'), 0);
    let attempts = rig.take_hosts().len();
    assert!(attempts <= 505, "{attempts}");
}

#[tokio::test(start_paused = true)]
async fn neither_a_write_nor_an_upload_is_doubled() {
    let mut upload = request(Method::PUT, "/");
    *upload.body_mut() = Body::from("content");
    for request in [request(Method::POST, "/"), upload] {
        let rig = Rig::new(EndpointsConfig::ordered(urls("ab")).patience(secs(1)));
        assert_eq!(rig.set("a", Status(200, 60_000)).call(request).await, 'a');
        assert_eq!(rig.take_hosts(), "a");
    }
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Hang).call(request(Method::DELETE, "/")).await, 'b');
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_hangs_loses_its_traffic_before_any_call_has_failed() {
    let rig = usually_taking(10, Rig::balanced("ab")).await;
    let served = rig.set("a", Hang).posts(450, ms(1)).await;
    assert!((1..10).contains(&count(&served, '-')), "{served}");
}

#[tokio::test(start_paused = true)]
async fn one_long_call_among_prompt_ones_does_not_count_against_a_replica() {
    let rig = usually_taking(10, Rig::balanced("ab")).await;
    rig.set("a/poll", Hang).set("b/poll", Hang);
    let (served, _) = tokio::join!(rig.gets(5000, ms(1)), rig.post_to_poll());
    assert!((2300..2700).contains(&count(&served, 'a')), "{}", count(&served, 'a'));
}

impl Rig {
    async fn post_to_poll(&self) {
        assert!(timeout(secs(5), self.call(request(Method::POST, "/poll"))).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn long_writes_stay_with_the_first_provider() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Status(200, 25_000)).posts(100, secs(1)).await, "a".repeat(100));
    let rig = usually_taking(100, Rig::ordered("ab")).await;
    rig.posts(2, secs(1)).await;
    assert_eq!(rig.set("a", Hang).posts(12, ms(999)).await, "-----------b");
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_counts_against_an_endpoint_only_after_a_fair_time() {
    // The usual latency, how long the caller waits, and whether that shows the endpoint to be down.
    for (usual, waits, is_down) in [
        (None, 990, false),
        (None, 1010, true),
        (Some(10), 90, false),
        (Some(10), 110, true),
        (Some(200), 790, false),
        (Some(200), 810, true),
    ] {
        let rig = match usual {
            Some(usual) => usually_taking(usual, Rig::ordered("ab")).await,
            None => Rig::ordered("ab"),
        };
        assert!(timeout(ms(waits), rig.set("a", Hang).get()).await.is_err());
        assert_eq!(
            (rig.down() == "a", rig.in_flight()),
            (is_down, vec![0, 0]),
            "{usual:?}, {waits}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_write_counts_against_a_provider_if_it_times_out_but_not_if_it_is_cancelled() {
    let (provider, replica) = (Rig::ordered("a"), Rig::balanced("a"));
    for rig in [&provider, &replica] {
        assert!(timeout(secs(2), rig.set("a", Hang).post()).await.is_err());
    }
    assert_eq!([provider.down(), replica.down()], ["", "a"]);
    assert_eq!(DeadlineScope::after(secs(2)).run(Duration::ZERO, provider.post()).await, None);
    assert_eq!(provider.down(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_is_slow_to_upload_takes_no_endpoint_down() {
    let layer = EndpointsConfig::balanced(urls("ab")).build().unwrap();
    let hosts = layer.layer(service_fn(async |request: http::Request<Body>| {
        BodyExt::collect(request.into_body()).await?;
        std::future::pending::<Result<http::Response<Body>, seawall_core::Error>>().await
    }));
    let down = || layer.snapshot().iter().filter(|it| it.is_down).count();
    // The endpoint is silent only once it has had all of the body, which is after 20 s.
    for (waits, is_down) in [(19, false), (24, true)] {
        let parts = stream::iter(0..4).then(async |_| {
            sleep(secs(5)).await;
            std::io::Result::Ok(http_body::Frame::data(bytes::Bytes::from("part")))
        });
        let body = StreamBody::new(parts);
        let call = hosts.clone().oneshot(http::Request::post("/").body(Body::new(body)).unwrap());
        assert!(timeout(secs(waits), call).await.is_err());
        assert_eq!(down(), usize::from(is_down), "{waits} s");
    }
}
