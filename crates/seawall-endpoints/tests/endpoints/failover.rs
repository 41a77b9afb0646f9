//! Where a call goes after a failure, with no retry above.

use std::sync::{Arc, Mutex};

use http::Method;
use seawall_core::{Overrides, Report};
use seawall_endpoints::EndpointsConfig;
use tokio::time::{Instant, sleep};

use crate::rig::{OK, Reply::*, Rig, count, ms, request, secs, urls};

#[tokio::test(start_paused = true)]
async fn an_ordered_list_uses_the_first_however_slow_or_busy() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(200, 2000));
    assert_eq!(count(&rig.gets(500, ms(20)).await, 'a'), 500);
    rig.set("a", Status(404, 1)).take_seen();
    rig.gets(100, ms(1)).await;
    assert_eq!(rig.take_hosts(), "a".repeat(100));
}

#[tokio::test(start_paused = true)]
async fn an_ordered_list_passes_over_one_that_fails_often_but_not_one_that_fails_now_and_then() {
    for (every, gap, least, most) in [(2, 10, 10, 60), (2, 2000, 150, 250), (10, 10, 400, 400)] {
        let (rig, mut at_first) = (Rig::ordered("ab"), 0);
        for _ in 0..400 {
            rig.set("a", Status(if at_first % every == 0 { 500 } else { 200 }, 0)).post().await;
            at_first += count(&rig.take_hosts(), 'a');
            sleep(ms(gap)).await;
        }
        assert!((least..=most).contains(&at_first), "1 in {every}, {gap} ms apart: {at_first}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_goes_down_the_list_at_once() {
    let rig = Rig::ordered("abcde");
    rig.set("a", Refused).set("b", Status(503, 0)).set("c", Unknown).set("d", Throttled(10));
    let began = Instant::now();
    let response = rig.send(request(Method::GET, "/")).await.unwrap();
    assert_eq!((rig.take_hosts(), began.elapsed()), ("abcde".into(), ms(10)));
    assert_eq!((response.status().as_u16(), Report::of(response.extensions()).attempts), (200, 5));
}

#[tokio::test(start_paused = true)]
async fn a_write_goes_on_only_if_it_was_never_sent() {
    for (reply, hosts) in
        [(Refused, "ab"), (Status(503, 0), "a"), (Unknown, "a"), (Throttled(1), "a")]
    {
        let rig = Rig::ordered("ab");
        rig.set("a", reply).post().await;
        assert_eq!(rig.take_hosts(), hosts, "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_with_a_key_goes_to_another_replica_but_not_to_another_provider() {
    let keyed = || {
        let mut request = request(Method::POST, "/");
        request.headers_mut().insert("idempotency-key", 7.into());
        request
    };
    let replicas = Rig::balanced("ab");
    replicas.set("a", Status(500, 0)).set("b", Status(500, 0)).call(keyed()).await;
    assert_eq!(replicas.take_hosts().len(), 2);

    for (reply, hosts) in [(Status(500, 0), "a"), (Throttled(1), "ab"), (Refused, "ab")] {
        let providers = Rig::ordered("ab");
        providers.set("a", reply).call(keyed()).await;
        assert_eq!(providers.take_hosts(), hosts, "{reply:?}");
    }
    let (providers, mut declared_safe) = (Rig::ordered("ab"), keyed());
    declared_safe.extensions_mut().insert(Overrides::new().retry(true));
    assert_eq!(providers.set("a", Status(500, 0)).call(declared_safe).await, 'b');
}

#[tokio::test(start_paused = true)]
async fn a_request_that_asks_for_one_attempt_gets_one() {
    let (rig, mut request) = (Rig::ordered("ab"), request(Method::GET, "/"));
    request.extensions_mut().insert(Overrides::new().retry(false));
    assert_eq!(rig.set("a", Status(503, 0)).call(request).await, '-');
    assert_eq!(rig.take_hosts(), "a");
}

#[tokio::test(start_paused = true)]
async fn when_all_fail_each_is_tried_once_and_the_caller_gets_the_last_answer() {
    let rig = Rig::ordered("abc");
    rig.set("a", Status(500, 0)).set("b", Status(502, 0)).set("c", Status(503, 0));
    assert_eq!(rig.send(request(Method::GET, "/")).await.unwrap().status(), 503);
    assert_eq!(rig.take_hosts(), "abc");
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_all_is_not_multiplied_by_their_number() {
    let rig = Rig::balanced("abcdefghij");
    "abcdefghij".chars().for_each(|host| _ = rig.set(&host.to_string(), Status(503, 10)));
    rig.gets(2000, ms(10)).await;
    let attempts = rig.take_hosts().len();
    assert!(attempts < 2200, "{attempts}");
}

#[tokio::test(start_paused = true)]
async fn losing_all_but_one_of_twenty_at_once_loses_no_read() {
    let hosts = "abcdefghijklmnopqrst";
    for (gap, reply) in [(1, Status(503, 50)), (1000, Status(503, 50)), (20, Refused), (20, Hang)] {
        let rig = Rig::balanced(hosts);
        rig.gets(200, ms(gap)).await;
        hosts[1..].chars().for_each(|host| _ = rig.set(&host.to_string(), reply));
        assert_eq!(rig.gets(500, ms(gap)).await, "a".repeat(500), "{reply:?}, {gap} ms apart");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_tries_at_most_64_endpoints() {
    let rig =
        Rig::new(EndpointsConfig::balanced((0..100).map(|port| format!("http://a:{}", port + 1))));
    rig.set("a", Refused).get().await;
    assert_eq!(rig.take_seen().len(), 64);
}

#[tokio::test(start_paused = true)]
async fn the_endpoint_that_has_failed_least_is_tried_first_when_all_are_down() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(503, 0)).gets(50, ms(100)).await;
    rig.set("b", Status(503, 0)).posts(2, ms(0)).await;
    assert_eq!(rig.down(), "ab");
    assert_eq!(rig.set("b", OK).post().await, 'b');
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_an_endpoint_asks_for_keeps_that_caller_away_for_so_long() {
    let rig = Rig::ordered("ab");
    let from = |caller: &str| {
        let mut request = request(Method::GET, "/");
        request.headers_mut().insert("authorization", caller.parse().unwrap());
        rig.call(request)
    };
    rig.set("a", Throttled(10));
    assert_eq!(from("ann").await, 'b');
    rig.set("a", OK);
    sleep(secs(9)).await;
    assert_eq!([from("ann").await, from("bob").await], ['b', 'a']);
    sleep(secs(1)).await;
    assert_eq!(from("ann").await, 'a');
}

#[tokio::test(start_paused = true)]
async fn a_wait_of_a_day_is_checked_after_a_minute() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Throttled(86_400)).get().await, 'b');
    rig.set("a", OK);
    assert_eq!(rig.gets(7, secs(10)).await, "bbbbbba");
}

#[tokio::test(start_paused = true)]
async fn throttling_that_names_no_wait_counts_as_failing() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(429, 0)).gets(4, ms(20)).await;
    assert_eq!(rig.take_hosts(), "ababbb");
}

#[tokio::test(start_paused = true)]
async fn a_status_that_any_caller_can_provoke_takes_no_endpoint_down() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(501, 0)).gets(4, ms(20)).await;
    assert_eq!(rig.take_hosts(), "aaaa");
}

#[tokio::test(start_paused = true)]
async fn events_name_an_endpoint_that_stays_down_and_its_return() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = events.clone();
    let rig = Rig::new(EndpointsConfig::ordered(urls("ab")).on_event(move |event| {
        if let ("endpoint", state) = event.kind.labels() {
            seen.lock().unwrap().push(format!("{} {state}", event.origin.unwrap()));
        }
    }));
    rig.set("a", Status(503, 0)).gets(5, ms(100)).await;
    assert_eq!((rig.down(), events.lock().unwrap().len()), ("a".into(), 0));
    rig.gets(50, ms(100)).await;
    rig.set("a", OK).gets(50, ms(100)).await;
    assert_eq!(*events.lock().unwrap(), ["http://a down", "http://a up"]);
}

#[tokio::test(start_paused = true)]
async fn a_read_goes_on_to_an_endpoint_that_has_failed_lately() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Status(503, 0)).set("b", Status(503, 0)).get().await, '-');
    assert_eq!(rig.set("b", OK).get().await, 'b');
}
