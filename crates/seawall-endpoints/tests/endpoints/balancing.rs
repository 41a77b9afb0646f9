//! Which replica gets a call.

use http::Method;

use crate::rig::{OK, Reply::*, Rig, count, ms, request, secs};

#[tokio::test(start_paused = true)]
async fn equal_replicas_share_the_calls_whether_those_overlap_or_not() {
    for gap in [1, 50] {
        let served = Rig::balanced("abc").gets(900, ms(gap)).await;
        for host in ['a', 'b', 'c'] {
            assert!((250..350).contains(&count(&served, host)), "{gap} ms apart: {served}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_that_differ_by_a_millisecond_still_share_the_calls() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 1)).set("b", Status(200, 2));
    let served = rig.gets(1000, ms(5)).await;
    assert!((50..400).contains(&count(&served, 'b')), "{served}");
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_spread_by_the_calls_in_flight() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 1000)).set("b", Status(200, 1000));
    let burst = tokio::spawn({
        let rig = rig.clone();
        async move { rig.posts(200, ms(0)).await }
    });
    tokio::time::sleep(ms(500)).await;
    assert!(
        rig.in_flight().iter().all(|calls| (85..=115).contains(calls)),
        "{:?}",
        rig.in_flight()
    );
    burst.await.unwrap();
    assert_eq!(rig.in_flight(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_replica_gets_only_a_call_every_twenty_times_its_latency() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 100));
    rig.gets(100, ms(10)).await;
    rig.take_seen();
    rig.gets(700, ms(10)).await;
    let gaps = rig.take_gaps("a");
    assert!(gaps.len() >= 2 && gaps.iter().all(|gap| (2000..2100).contains(gap)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_twice_as_slow_gets_a_quarter_of_the_calls_in_flight() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 400)).set("b", Status(200, 200));
    let served = rig.gets(3000, ms(2)).await;
    // A quarter as many in flight, each for twice as long, are an eighth as many calls: 222 of 2,000.
    assert!((180..280).contains(&count(&served[1000..], 'a')), "{served}");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_was_slow_has_its_share_again_within_seconds() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 2000));
    rig.posts(1000, ms(10)).await;
    rig.set("a", OK);
    let served = rig.posts(800, ms(10)).await;
    assert!(count(&served[600..], 'a') > 70, "{served}");
}

#[tokio::test(start_paused = true)]
async fn a_replica_is_still_measured_after_a_slow_first_call() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 300));
    while rig.get().await != 'a' {}
    rig.set("a", OK);
    let served = rig.gets(100, ms(20)).await;
    assert!(count(&served, 'a') > 35, "{served}");
}

#[tokio::test(start_paused = true)]
async fn latency_is_judged_by_route() {
    let rig = Rig::balanced("ab");
    rig.set("a/search", Status(200, 200)).set("b/users", Status(200, 200));
    let route = |path| rig.steady(Method::GET, path, 200, ms(50));
    let (searches, users) = tokio::join!(route("/search"), route("/users/1"));
    assert!(count(&searches, 'b') > 180 && count(&users, 'a') > 180, "{searches} {users}");
}

#[tokio::test(start_paused = true)]
async fn routes_that_never_repeat_go_by_the_latency_of_all_routes() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(200, 200));
    let mut served = String::new();
    for letters in 0..200_u8 {
        let name = String::from_iter([letters / 26, letters % 26].map(|it| char::from(b'a' + it)));
        served.push(rig.call(request(Method::GET, &format!("/{name}"))).await);
    }
    assert!(count(&served[20..], 'a') < 5, "{served}");
}

#[tokio::test(start_paused = true)]
async fn a_busy_route_keeps_its_record_among_many_rare_ones() {
    let rig = Rig::ordered("ab");
    rig.set("a/orders", Status(500, 0));
    for _ in 0..2 {
        assert_eq!(rig.call(request(Method::POST, "/orders")).await, '-');
    }
    tokio::time::sleep(ms(250)).await;
    // A read probes the endpoint and finds it well. With 31 other routes, all of them fit.
    for letter in ('a'..='z').chain('A'..='E') {
        assert_eq!(rig.call(request(Method::GET, &format!("/{letter}"))).await, 'a');
    }
    assert_eq!(rig.call(request(Method::POST, "/orders")).await, 'b');
    rig.call(request(Method::GET, "/another")).await;
    assert_eq!(
        rig.call(request(Method::POST, "/orders")).await,
        '-',
        "the idlest was not the one to go"
    );
}

#[tokio::test(start_paused = true)]
async fn each_route_avoids_the_replica_on_which_it_fails() {
    let rig = Rig::balanced("ab");
    rig.set("a/orders", Status(500, 10)).set("b/users", Status(500, 10));
    let route = |path| rig.steady(Method::POST, path, 500, ms(20));
    let (orders, users) = tokio::join!(route("/orders/1"), route("/users/1"));
    assert!(count(&orders, '-') + count(&users, '-') < 16, "{orders} {users}");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_fails_often_or_declines_gets_few_calls() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(400, 1));
    let served = rig.posts(1000, ms(10)).await;
    assert!((5..40).contains(&count(&served, '-')), "{served}");
    assert_eq!(rig.down(), "");

    rig.set("a", OK);
    let served = rig.posts(500, ms(10)).await;
    assert!(count(&served[300..], 'a') > 70, "{served}");
}

#[tokio::test(start_paused = true)]
async fn one_stray_failure_costs_a_replica_little() {
    let rig = Rig::balanced("ab");
    rig.gets(100, ms(1)).await;
    rig.set("a", Status(503, 0)).take_seen();
    while !rig.take_hosts().contains('a') {
        rig.get().await;
    }
    rig.set("a", OK);
    assert_eq!(rig.down(), "");
    let served = rig.gets(400, ms(1)).await;
    assert!((120..200).contains(&count(&served, 'a')), "{served}");
}

#[tokio::test(start_paused = true)]
async fn answers_that_all_replicas_decline_do_not_upset_the_balance() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(404, 10)).set("b", Status(404, 10));
    rig.gets(1000, ms(2)).await;
    let hosts = rig.take_hosts();
    assert!(hosts.len() == 1000 && (400..600).contains(&count(&hosts, 'a')), "{hosts}");
}

#[tokio::test(start_paused = true)]
async fn a_stream_counts_as_a_load_until_it_ends() {
    let rig = Rig::balanced("a");
    rig.set("a", Cut);
    let response = rig.send(request(Method::GET, "/")).await.unwrap();
    assert_eq!(rig.in_flight(), [1]);
    drop(response);
    assert_eq!((rig.in_flight(), rig.down()), (vec![0], String::new()));
    assert_eq!(rig.get().await, '-');
    assert_eq!((rig.in_flight(), rig.down()), (vec![0], "a".into()));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_has_the_usual_latency() {
    let rig = Rig::balanced("a");
    rig.set("a", Status(200, 80));
    rig.get().await;
    assert_eq!(rig.layer.snapshot()[0].latency, None);
    rig.get().await;
    rig.set("a", Status(200, 160)).get().await;
    // An eighth of the way from 80 ms to 160.
    assert_eq!(rig.layer.snapshot()[0].latency.map(|it| it.as_micros().div_ceil(10)), Some(9000));
    // A call after a long rest is a new measurement, which counts for half, or in full if it is far quicker.
    for (took, usual) in [(110, 100), (60, 80), (30, 30)] {
        tokio::time::sleep(secs(10)).await;
        let rig = rig.set("a", Status(200, took));
        rig.get().await;
        let latency = rig.layer.snapshot()[0].latency.unwrap();
        assert_eq!((latency.as_secs_f64() * 1000.0).round(), f64::from(usual));
        // Eight calls pass between two such measurements, and these leave the mean as it is.
        rig.set("a", Status(200, usual as u64)).gets(8, ms(100)).await;
    }
}
