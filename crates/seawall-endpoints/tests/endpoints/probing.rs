//! How an endpoint that was down gets its traffic back.

use http::Method;
use seawall_endpoints::EndpointsConfig;
use tokio::time::sleep;

use crate::rig::{OK, Reply::*, Rig, count, ms, secs};

#[tokio::test(start_paused = true)]
async fn reads_probe_ever_less_often_down_to_once_a_second() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Refused).gets(400, ms(10)).await, "b".repeat(400));
    assert_eq!(rig.take_gaps("a"), [250, 500, 1000, 1000, 1000]);
}

#[tokio::test(start_paused = true)]
async fn writes_that_a_probe_would_lose_probe_five_times_less_often() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(500, 0)).posts(1500, ms(10)).await;
    assert_eq!(rig.take_gaps("a"), [10, 1250, 2500, 5000, 5000]);
}

#[tokio::test(start_paused = true)]
async fn writes_that_can_go_on_probe_as_reads_do() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Refused).posts(200, ms(10)).await, "b".repeat(200));
    assert_eq!(rig.take_gaps("a"), [250, 500, 1000]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_failure_is_probed_after_four_times_as_long() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(503, 500)).gets(100, ms(10)).await;
    rig.take_seen();
    rig.gets(800, ms(10)).await;
    let gaps = rig.take_gaps("a");
    assert!(gaps.len() > 1 && gaps.iter().all(|gap| (2500..=2510).contains(gap)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_client_probes_with_few_of_its_calls() {
    let reader = Rig::ordered("ab");
    reader.set("a", Refused).gets(18, secs(10)).await;
    assert_eq!(reader.take_gaps("a"), [10_000, 40_000, 40_000, 40_000, 40_000]);

    let writer = Rig::ordered("ab");
    writer.set("a", Status(500, 0)).posts(44, secs(10)).await;
    assert_eq!(writer.take_gaps("a"), [10_000, 10_000, 200_000, 200_000]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_forgotten_after_five_minutes() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(500, 0)).posts(3, secs(10)).await;
    rig.set("a", OK);
    assert_eq!(rig.posts(4, secs(100)).await, "bbba");
}

#[tokio::test(start_paused = true)]
async fn where_there_are_reads_no_write_is_spent_on_a_probe() {
    let rig = Rig::balanced("ab");
    rig.set("a", Status(503, 0)).gets(250, ms(20)).await;
    let (_, writes) = tokio::join!(rig.gets(1000, ms(20)), rig.posts(1000, ms(20)));
    assert_eq!(writes, "b".repeat(1000));

    rig.set("a", OK);
    let (_, writes) = tokio::join!(rig.gets(300, ms(20)), rig.posts(300, ms(20)));
    assert!(count(&writes[200..], 'a') > 30, "{writes}");
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_has_its_traffic_back_within_seconds_of_recovering() {
    for reply in [Refused, Status(500, 0), Status(503, 900), Hang, Cut] {
        for method in [Method::GET, Method::POST] {
            let (replicas, mirrors) = (Rig::balanced("ab"), Rig::ordered("ab"));
            for (rig, least) in [(replicas, 30), (mirrors, 100)] {
                rig.steady(method.clone(), "/", 50, ms(20)).await;
                let outage = async {
                    rig.set("a", reply);
                    sleep(secs(30)).await;
                    rig.set("a", OK);
                };
                let (served, ()) =
                    tokio::join!(rig.steady(method.clone(), "/", 2000, ms(20)), outage);
                assert!(count(&served[1900..], 'a') >= least, "{reply:?} {method}: {served}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_whose_bodies_break_is_back_only_once_a_body_has_arrived() {
    let rig = Rig::ordered("ab");
    assert_eq!(rig.set("a", Cut).get().await, '-');
    sleep(secs(1)).await;
    let probe = rig.send(crate::rig::request(Method::GET, "/")).await.unwrap();
    assert_eq!((rig.take_hosts(), rig.down()), ("aa".into(), "a".into()));
    // A caller who wants only the head has been served.
    drop(probe);
    assert_eq!(rig.down(), "");
}

#[tokio::test(start_paused = true)]
async fn slow_answers_from_before_a_fault_do_not_end_it() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(200, 1000));
    let fault = async {
        sleep(ms(995)).await;
        rig.set("a", Status(500, 0));
    };
    let (served, ()) = tokio::join!(rig.posts(200, ms(10)), fault);
    assert_eq!(count(&served, '-'), 2, "{served}");
}

#[tokio::test(start_paused = true)]
async fn slow_failures_from_before_a_recovery_do_not_undo_it() {
    let rig = Rig::ordered("ab");
    rig.set("a", Status(500, 1000));
    let recovery = async {
        sleep(ms(495)).await;
        rig.set("a", OK);
    };
    let late_failures = async {
        sleep(ms(1495)).await;
        assert_eq!(rig.down(), "");
    };
    let (served, ..) = tokio::join!(rig.posts(500, ms(10)), recovery, late_failures);
    // Their share alone keeps calls away for the two seconds in which it fades.
    assert_eq!(served[360..], "a".repeat(140));
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_broken_at_one_endpoint_leaves_it_the_others() {
    let rig = Rig::ordered("ab");
    rig.set("a/reports", Status(500, 0));
    let route = |path| rig.steady(Method::GET, path, 500, ms(20));
    let (reports, users) = tokio::join!(route("/reports/1"), route("/users/1"));
    assert!(reports == "b".repeat(500) && count(&users, 'a') > 490, "{reports} {users}");
    assert!(rig.take_seen().len() < 1020);
}

#[tokio::test(start_paused = true)]
async fn a_refused_connection_is_not_held_against_the_route() {
    let rig = Rig::ordered("ab");
    rig.set("a", Refused).post().await;
    sleep(ms(250)).await;
    assert_eq!([rig.set("a", OK).get().await, rig.post().await], ['a', 'a']);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_could_not_leave_its_endpoint_is_as_seldom_a_probe_as_any_other() {
    let keyed = || http::Request::post("/").header("idempotency-key", "7").body("".into()).unwrap();
    let upload = || http::Request::put("/").body("content".into()).unwrap();
    for (request, fault) in [(keyed as fn() -> _, Status(500, 0)), (upload, Hang)] {
        let rig = Rig::new(EndpointsConfig::ordered(["http://a", "http://b"]).patience(ms(100)));
        rig.set("a", fault).set("b", Status(200, 0));
        for _ in 0..600 {
            let _ = tokio::time::timeout(secs(1), rig.call(request())).await;
            tokio::time::sleep(ms(100)).await;
        }
        let probes = crate::rig::count(&rig.take_hosts(), 'a');
        assert!((3..20).contains(&probes), "{fault:?}: {probes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mirror_that_comes_back_slower_than_it_was_has_its_traffic_back() {
    let rig = Rig::ordered("ab");
    rig.gets(20, ms(100)).await;
    rig.set("a", Hang).gets(100, ms(100)).await;
    let served = rig.set("a", Status(200, 700)).gets(300, ms(100)).await;
    assert!(served.ends_with(&"a".repeat(100)), "{served}");
}
