//! Retries and hedges that go to another endpoint.

use http::Method;
use seawall::{
    BudgetConfig, CircuitBreakerConfig, ErrorKind, HedgeConfig, Overrides, Pipeline,
    PipelineConfig, Report, RetryConfig,
};
use tower::ServiceExt;

use crate::{
    rig::{DOWN, HANG, OK, Rig, balanced, ordered},
    support::{Seen, get, millis, secs},
};

const PRESETS: [fn() -> PipelineConfig; 3] =
    [PipelineConfig::standard, PipelineConfig::hedged, PipelineConfig::api];

#[tokio::test(start_paused = true)]
async fn one_replica_that_fails_and_one_that_restarts_cost_no_read() {
    for preset in PRESETS {
        let rig = Rig::new(balanced(preset(), "abc"), |host, time| match host {
            'a' => DOWN,
            'b' if (1..3).contains(&time.as_secs()) => (502, 0, 0),
            _ => OK,
        });
        let (served, longest) = rig.steady(Method::GET, 400, 10).await;
        assert!(!served.contains('-') && longest <= millis(30), "{served} {longest:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn mirrors_serve_every_call_before_and_after_the_first_circuit_opens() {
    let rig =
        Rig::new(
            ordered(PipelineConfig::standard(), "abc"),
            |host, _| if host == 'a' { DOWN } else { OK },
        );
    assert_eq!(rig.steady(Method::GET, 200, 100).await, ("b".repeat(200), millis(20)));
    assert_eq!(rig.pipeline.snapshot().circuit_breaker.unwrap().open, 1);
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_does_not_attract_traffic() {
    let breaker = CircuitBreakerConfig::default().consecutive_failures(2).open_for(secs(60));
    let config = balanced(Pipeline::builder().circuit_breaker(breaker), "abc");
    let rig = Rig::new(config, |host, _| if host == 'a' { (500, 0, 0) } else { OK });
    let (served, _) = rig.steady(Method::POST, 2000, 5).await;
    assert_eq!(served.matches('-').count(), 2);
}

#[tokio::test(start_paused = true)]
async fn losing_two_of_three_under_load_spends_no_token() {
    let config = PipelineConfig::standard()
        .edit_retry(|it| it.budget(BudgetConfig::default().tokens(1).per_success(0.0)));
    for fault in [(503, 0, 100), HANG] {
        let reply =
            move |host, time| if host == 'c' || time < secs(1) { (200, 0, 100) } else { fault };
        let (served, _) =
            Rig::new(balanced(config.clone(), "abc"), reply).steady(Method::GET, 5000, 1).await;
        assert_eq!(served.matches('-').count(), 0, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_endpoint_is_tried_before_any_backoff_and_then_it_is_as_with_one() {
    let config = PipelineConfig::standard().edit_retry(|it| it.retries(4).jitter(false));
    let rig = Rig::new(ordered(config, "abc"), |_, _| DOWN);
    let response = rig.send(Method::GET).await.unwrap();
    assert_eq!((response.status().as_u16(), Report::of(response.extensions()).attempts), (503, 5));
    assert_eq!(rig.seen.all(), [('a', 0), ('b', 10), ('c', 20), ('a', 430), ('b', 1240)]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_all_gets_the_load_that_one_endpoint_would() {
    let rig = Rig::new(balanced(PipelineConfig::standard(), "abcde"), |_, _| DOWN);
    rig.steady(Method::GET, 6000, 10).await;
    assert!(rig.seen.count() < 900, "{}", rig.seen.count());
    assert_eq!(rig.pipeline.snapshot().circuit_breaker.unwrap().open, 5);
}

#[tokio::test(start_paused = true)]
async fn endpoints_that_have_failed_lately_are_tried_on_the_budget() {
    let retry = RetryConfig::default()
        .budget(BudgetConfig::default().tokens(1).per_success(0.0).half_life(None));
    let rig = Rig::new(ordered(Pipeline::builder().retry(retry.retries(1)), "abc"), |_, _| DOWN);
    for hosts in ["abc", "abcab", "abcabc"] {
        rig.call(Method::GET).await;
        assert_eq!(rig.hosts(), hosts);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_retries_allowed_a_failure_stands_but_a_refusal_moves_on() {
    let once = || {
        let mut request = get("/items");
        request.extensions_mut().insert(Overrides::new().retry(false));
        request
    };
    let no_retries = PipelineConfig::standard().edit_retry(|it| it.retries(0));
    for (config, request) in
        [(no_retries, (|| get("/items")) as fn() -> _), (PipelineConfig::standard(), once)]
    {
        let rig = Rig::new(ordered(config, "abc"), |host, _| if host == 'c' { OK } else { DOWN });
        rig.pipeline.circuit_breaker().unwrap().handle().isolate_key("http://a");
        assert_eq!(rig.service.clone().oneshot(request()).await.unwrap().status(), 503);
        assert_eq!(rig.hosts(), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_turned_away_moves_on_as_its_first_attempt() {
    let hooked = Seen::new();
    let log = hooked.clone();
    let config = PipelineConfig::standard().edit_retry(|retry| {
        retry.retries(1).before_retry(move |head, next| {
            log.push(next.number);
            async { Ok(head) }
        })
    });
    let rig = Rig::new(ordered(config, "abcd"), |_, _| OK);
    let circuits = rig.pipeline.circuit_breaker().unwrap().handle();
    assert!(["http://a", "http://b", "http://c"].iter().all(|key| circuits.isolate_key(key)));
    let response = rig.send(Method::POST).await.unwrap();
    assert_eq!((rig.seen.all(), Report::of(response.extensions()).attempts), (vec![('d', 0)], 1));
    assert_eq!((hooked.count(), rig.pipeline.snapshot().retry_tokens), (0, Some(100)));

    circuits.isolate_key("http://d");
    tokio::time::sleep(secs(1)).await;
    let error = rig.send(Method::POST).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::CircuitOpen, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_turned_away_goes_back_to_the_endpoint_that_failed_once() {
    let rig =
        Rig::new(
            ordered(PipelineConfig::standard(), "ab"),
            |_, time| if time.is_zero() { DOWN } else { OK },
        );
    rig.pipeline.circuit_breaker().unwrap().handle().isolate_key("http://b");
    assert_eq!((rig.call(Method::GET).await.0, rig.hosts()), ('a', "aa".into()));
}

#[tokio::test(start_paused = true)]
async fn a_write_is_sent_to_a_second_endpoint_only_when_that_is_safe() {
    for (status, hosts) in [(500, "a"), (503, "a"), (429, "ab")] {
        let rig = Rig::new(ordered(PipelineConfig::api(), "ab"), move |host, _| {
            if host == 'a' { (status, 0, 1) } else { OK }
        });
        rig.call(Method::POST).await;
        assert_eq!(rig.hosts(), hosts, "{status}");
    }
    let rig = Rig::new(ordered(PipelineConfig::hedged(), "ab"), |_, _| HANG);
    assert_eq!((rig.call(Method::POST).await, rig.hosts()), (('-', secs(30)), "a".into()));
}

#[tokio::test(start_paused = true)]
async fn a_write_with_a_key_is_retried_and_hedged_at_the_provider_that_has_seen_it() {
    for (preset, first) in [(PipelineConfig::standard(), DOWN), (PipelineConfig::hedged(), HANG)] {
        let rig =
            Rig::new(ordered(preset, "ab"), move |_, time| if time.is_zero() { first } else { OK });
        let request = http::Request::post("/").header("idempotency-key", "7").body("order".into());
        assert_eq!(rig.service.clone().oneshot(request.unwrap()).await.unwrap().status(), 200);
        assert_eq!(rig.hosts(), "aa");
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_that_the_retry_lists_sends_the_call_to_the_next_mirror() {
    let config = PipelineConfig::standard().edit_retry(|it| it.statuses([404, 503]));
    let rig = Rig::new(ordered(config, "abc"), |host, _| match host {
        'a' => (404, 0, 10),
        'b' => (500, 0, 10),
        _ => OK,
    });
    assert_eq!(rig.send(Method::GET).await.unwrap().status(), 500);
    assert_eq!(rig.seen.all(), [('a', 0), ('b', 10)]);
}

#[tokio::test(start_paused = true)]
async fn each_hedge_goes_to_an_endpoint_that_the_call_has_not_tried() {
    let hedge = HedgeConfig::default().delay(millis(50));
    for _ in 0..10 {
        let rig = Rig::new(balanced(Pipeline::builder().hedge(hedge.clone()), "abc"), |_, _| {
            (200, 0, 200)
        });
        rig.call(Method::GET).await;
        let (mut hosts, times): (Vec<_>, Vec<_>) = rig.seen.all().into_iter().unzip();
        hosts.sort_unstable();
        assert_eq!((hosts, times), (vec!['a', 'b', 'c'], vec![0, 50, 100]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_leaves_a_hung_mirror_though_the_budget_allows_no_hedge() {
    let budget = BudgetConfig::default().tokens(1).per_success(0.0);
    let config = PipelineConfig::hedged().edit_hedge(|it| it.delay(millis(50)).budget(budget));
    let rig = Rig::new(ordered(config, "ab"), |host, _| if host == 'a' { HANG } else { OK });
    assert_eq!(rig.steady(Method::GET, 3, 1).await, ("bbb".into(), millis(3010)));
}

#[tokio::test(start_paused = true)]
async fn the_attempt_timeout_takes_a_provider_that_has_never_answered_out_of_use() {
    let rig =
        Rig::new(
            ordered(PipelineConfig::standard(), "ab"),
            |host, _| if host == 'a' { HANG } else { OK },
        );
    assert_eq!(rig.steady(Method::POST, 14, 990).await.0, "-----------bbb");
    let strict = PipelineConfig::standard().attempt_timeout(millis(200));
    let rig = Rig::new(ordered(strict, "ab"), |host, _| if host == 'a' { HANG } else { OK });
    assert_eq!(
        [rig.call(Method::GET).await, rig.call(Method::GET).await],
        [('b', millis(210)), ('b', millis(10))]
    );
}

#[tokio::test(start_paused = true)]
async fn reads_that_may_not_be_retried_are_seldom_spent_on_probes() {
    let config = PipelineConfig::standard().edit_retry(|it| it.retries(0));
    let rig = Rig::new(ordered(config, "ab"), |host, _| if host == 'a' { DOWN } else { OK });
    // Two calls find it down, and then there is a probe about every 5 s of the 60.
    let lost = rig.steady(Method::GET, 600, 100).await.0.matches('-').count();
    assert!((3..20).contains(&lost), "{lost}");
}

#[tokio::test(start_paused = true)]
async fn overdue_puts_leave_a_hung_endpoint_without_a_token() {
    let config = PipelineConfig::standard()
        .edit_retry(|it| it.budget(BudgetConfig::default().tokens(1).per_success(0.0)));
    let rig = Rig::new(ordered(config, "ab"), |host, _| if host == 'a' { HANG } else { OK });
    let put = || rig.service.clone().oneshot(http::Request::put("/").body("new".into()).unwrap());
    let results = futures_util::future::join_all((0..5).map(|_| put())).await;
    assert_eq!((results.iter().flatten().count(), rig.hosts()), (5, "aaaaabbbbb".into()));
}
