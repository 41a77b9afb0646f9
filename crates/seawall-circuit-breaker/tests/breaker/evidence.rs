//! What the failures that opened a circuit cover, and for how long.

use seawall_circuit_breaker::CircuitBreakerConfig as Config;
use seawall_core::{CircuitState, ErrorKind};
use tokio::time::Instant;

use crate::rig::*;

async fn is_admitted(rig: &Rig, uri: &str, status: u16) -> bool {
    rig.start_at(uri).answer(status).await.is_ok()
}

async fn opened_by(config: Config, uri: impl Fn(usize) -> String) -> Rig {
    let rig = Rig::new(config);
    for number in 0..100 {
        is_admitted(&rig, &uri(number), 500).await;
    }
    assert_eq!(rig.state(), CircuitState::Open);
    rig
}

#[tokio::test(start_paused = true)]
async fn a_broken_route_does_not_shut_out_another() {
    let rig = opened_by(Config::default(), |number| format!("/reports/{number}")).await;
    assert!(!is_admitted(&rig, "/reports/7000", 200).await);
    assert!(is_admitted(&rig, "/users/1", 200).await);
    assert_eq!(rig.state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_route_that_fails_too_is_refused_from_then_on() {
    let rig = opened_by(Config::default(), |_| "/reports".into()).await;
    assert!(is_admitted(&rig, "/users/1", 500).await);
    assert!(!is_admitted(&rig, "/users/2", 200).await);
}

#[tokio::test(start_paused = true)]
async fn paths_with_names_in_them_count_as_what_they_start_with() {
    let name = |number: usize| "x".repeat(number + 1);
    let rig = opened_by(Config::default(), |number| format!("/api/files/{}", name(number))).await;
    assert!(!is_admitted(&rig, "/api/files/unseen", 200).await);
    assert!(is_admitted(&rig, "/api/users/unseen", 200).await);

    let rig = opened_by(Config::default(), |number| format!("/{}", name(number))).await;
    assert!(!is_admitted(&rig, "/unseen", 200).await);
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_the_users_own_covers_every_route_and_does_not_expire() {
    let rig = opened_by(hair_trigger(), |_| "/reports".into()).await;
    assert!(!is_admitted(&rig, "/users", 200).await);
    pass(3600.0).await;
    let _probe = rig.start();
    rig.refused().await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_nobody_has_looked_at_is_forgotten() {
    for (lull, state) in [(5.0, CircuitState::Open), (5.1, CircuitState::Closed)] {
        let rig = Rig::opened(Config::default()).await;
        pass(lull).await;
        let _first = rig.start();
        assert_eq!(rig.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_short_lull_callers_wait_for_the_first_probe() {
    let rig = Rig::opened(Config::default().hold(secs(0.5))).await;
    pass(4.0).await;
    let [probe, held] = [(); 2].map(|()| rig.start());
    pass(0.4).await;
    probe.answer(200).await.unwrap();
    held.answer(200).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_takes_as_long_as_the_failures_did() {
    let rig = Rig::new(Config::default().hold(secs(0.01)));
    let calls: Vec<_> = (0..20).map(|_| rig.start()).collect();
    pass(0.2).await;
    for call in calls {
        call.answer(503).await.unwrap();
    }
    rig.stay_down(30.0).await;
    let began = Instant::now();
    assert_eq!(rig.start().answer(200).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(began.elapsed(), secs(0.2));
}
