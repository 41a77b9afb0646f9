//! A caller waits for one endpoint only while no other will do.

use http::Method;
use seawall::{BulkheadConfig, ErrorKind, Key, Pipeline, PipelineConfig, RateLimitConfig};
use tokio::time::sleep;

use crate::{
    rig::{DOWN, OK, Rig, balanced, ordered},
    support::{millis, secs},
};

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_a_provider_that_throttles() {
    for (preset, method) in
        [(PipelineConfig::standard(), Method::GET), (PipelineConfig::api(), Method::POST)]
    {
        let rig = Rig::new(ordered(preset, "ab"), |host, time| {
            if host == 'a' && time < secs(5) { (429, 10, 0) } else { OK }
        });
        let (served, longest) = rig.steady(method, 200, 100).await;
        assert!(
            served.starts_with(&"b".repeat(100)) && served.ends_with(&"a".repeat(50)),
            "{served}"
        );
        assert_eq!((served.contains('-'), longest), (false, millis(10)));
        assert_eq!(
            rig.seen.all().iter().filter(|(host, at)| *host == 'a' && *at < 10_000).count(),
            1
        );
    }
}

#[tokio::test(start_paused = true)]
async fn when_all_throttle_a_call_waits_for_the_one_that_is_back_first() {
    let rig = Rig::new(ordered(PipelineConfig::standard(), "ab"), |host, time| match host {
        'a' if time >= secs(2) => OK,
        'a' => (429, 2, 0),
        _ => (429, 3600, 0),
    });
    let (host, waited) = rig.call(Method::GET).await;
    assert!(host == 'a' && (secs(2)..millis(2300)).contains(&waited), "{host} {waited:?}");
    assert_eq!(rig.hosts(), "aba");
}

#[tokio::test(start_paused = true)]
async fn a_short_wait_for_a_working_endpoint_beats_retries_at_a_dead_one_and_a_long_wait_does_not()
{
    for (wait, hosts) in [(2, "abba"), (25, "abbb")] {
        let rig =
            Rig::new(ordered(PipelineConfig::standard(), "ab"), move |host, time| match host {
                'a' if time.is_zero() => (429, wait, 0),
                'a' => OK,
                _ => (502, 0, 0),
            });
        // It takes two failures to show that the other is down.
        rig.call(Method::GET).await;
        assert_eq!(rig.hosts(), hosts);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_wait_at_an_open_circuit_leave_when_another_endpoint_is_back() {
    let config = PipelineConfig::api().edit_retry(|it| it.not_processed([503]).retries(1000));
    let rig =
        Rig::new(
            balanced(config, "ab"),
            |host, time| if host == 'b' && time > secs(20) { OK } else { DOWN },
        );
    let (served, longest) = rig.steady(Method::POST, 100, 100).await;
    assert!(served == "b".repeat(100) && longest < secs(60), "{served} {longest:?}");
    assert_eq!(rig.pipeline.snapshot().circuit_breaker.unwrap().held, 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_bulkhead_spills_to_the_next_endpoint_and_queues_only_when_all_are_full() {
    let bulkhead = BulkheadConfig::default().limit(2).key(Key::origin());
    for (queue, expected, longest) in [(0, "aabb--", 100), (10, "aabbbb", 200)] {
        let config = ordered(Pipeline::builder().bulkhead(bulkhead.clone().queue(queue)), "ab");
        let rig = Rig::new(config, |_, _| (200, 0, 100));
        let (served, waited) = rig.steady(Method::POST, 6, 1).await;
        assert_eq!(served.replace('a', "b"), expected.replace('a', "b"));
        assert!(served.starts_with("aabb") && waited <= millis(longest), "{served} {waited:?}");
        sleep(secs(1)).await;
        assert_eq!(rig.call(Method::POST).await.0, 'a');
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_leaves_for_an_endpoint_that_has_room_again() {
    let bulkhead = BulkheadConfig::default().limit(1).max_wait(secs(60)).key(Key::origin());
    let rig = Rig::new(ordered(Pipeline::builder().bulkhead(bulkhead), "ab"), |host, _| {
        (200, 0, if host == 'a' { 1000 } else { 2500 })
    });
    let (served, longest) = rig.steady(Method::POST, 3, 1).await;
    assert!(served == "aba" && longest <= millis(2500), "{served} {longest:?}");
    assert!((1000..=1260).contains(&rig.seen.all()[2].1), "{:?}", rig.seen.all());
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_all_endpoints_share_is_no_reason_to_leave_one() {
    let limit = RateLimitConfig::default().rate(1).per(secs(5)).burst(1);
    let config =
        ordered(PipelineConfig::standard().rate_limit(limit.clone().max_wait(secs(20))), "ab");
    let rig = Rig::new(config, |_, _| OK);
    assert_eq!((rig.steady(Method::GET, 3, 0).await.0, rig.hosts()), ("aaa".into(), "aaa".into()));

    let rig = Rig::new(ordered(PipelineConfig::standard().rate_limit(limit), "ab"), |_, _| OK);
    rig.call(Method::GET).await;
    assert_eq!(rig.send(Method::GET).await.unwrap_err().kind(), ErrorKind::RateLimited);
    assert_eq!(
        rig.pipeline.snapshot().endpoints.unwrap().iter().filter(|it| it.is_down).count(),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_for_each_origin_spills_to_the_next() {
    let limit = RateLimitConfig::default().rate(2).max_wait(secs(20)).key(Key::origin());
    let rig = Rig::new(ordered(PipelineConfig::standard().rate_limit(limit), "ab"), |_, _| OK);
    assert_eq!(rig.steady(Method::POST, 4, 1).await, ("aabb".into(), millis(10)));
}

/// One task that has many calls runs out of tokio's budget, and so is made to yield at odd moments.
#[tokio::test(start_paused = true)]
async fn a_crowd_in_one_task_that_leaves_an_open_circuit_loses_no_call() {
    let rig =
        Rig::new(
            ordered(PipelineConfig::api(), "ab"),
            |_, time| {
                if time < secs(20) { DOWN } else { OK }
            },
        );
    let circuits = rig.pipeline.circuit_breaker().unwrap().handle();
    rig.pipeline.endpoints().unwrap().set(["http://a"]).unwrap();
    let add_b = async {
        sleep(secs(20)).await;
        assert_eq!(circuits.snapshot().open + circuits.snapshot().half_open, 1);
        rig.pipeline.endpoints().unwrap().set(["http://a", "http://b"]).unwrap();
    };
    let crowd = async {
        sleep(secs(15)).await;
        rig.steady(Method::GET, 1000, 0).await.0
    };
    let (served, ..) = tokio::join!(crowd, rig.steady(Method::GET, 100, 100), add_b);
    assert_eq!(served.matches('-').count(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_is_a_load_on_its_endpoint_only_once_it_has_left_the_queue() {
    let bulkhead = BulkheadConfig::default().limit(1).queue(1).max_wait(secs(60));
    let rig = Rig::new(ordered(Pipeline::builder().bulkhead(bulkhead), "a"), |_, _| (200, 0, 100));
    let watch = async {
        for _ in 0..2 {
            sleep(millis(70)).await;
            assert_eq!(rig.pipeline.endpoints().unwrap().snapshot()[0].in_flight, 1);
        }
    };
    assert_eq!(tokio::join!(rig.steady(Method::GET, 2, 0), watch).0.0, "aa");
}
