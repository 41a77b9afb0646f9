use seawall_core::{__private::Budget, Hooks, Key, KeyHash, Settings};

use super::*;

#[tokio::test(start_paused = true)]
async fn retries_stop_when_the_budget_is_spent_and_successes_restore_it() {
    let rig = Rig::new(RetryConfig::default().budget(tokens(2).per_success(0.25)));
    rig.get(|_| status(503)).await.unwrap();
    assert_eq!((rig.calls(), rig.gave_up()), (3, vec![GiveUp::Budget]));
    for (successes, expected) in [(1, 0), (5, 1), (20, 2)] {
        for _ in 0..successes {
            rig.get(|_| status(200)).await.unwrap();
        }
        assert_eq!(rig.layer.tokens(), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn one_origin_cannot_spend_anothers_budget_and_a_reload_refills_neither() {
    let config = RetryConfig::default().budget(tokens(3).key(Key::origin()));
    let mut rig = Rig::new(config.clone());
    rig.get(|_| status(503)).await.unwrap();
    rig.layer = config.assemble(&Hooks::default(), Some(&rig.layer));
    rig.get(|_| status(503)).await.unwrap();
    assert_eq!(rig.calls(), 5);
    rig.send(Request::get("http://b.test/").body(Body::empty()).unwrap(), |_| status(503))
        .await
        .unwrap();
    assert_eq!(rig.calls(), 9);
}

#[test]
fn racing_withdrawals_lose_no_update() {
    let budget = Budget::new(tokens(10), None);
    let granted = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..100).map(|_| scope.spawn(|| budget.withdraw(KeyHash::NONE))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).filter(|granted| *granted).count()
    });
    assert_eq!(granted, 10);
}

#[tokio::test(start_paused = true)]
async fn a_slow_refill_adds_up_however_often_it_is_checked() {
    let budget = Budget::new(tokens(1).per_second(0.5), None);
    let start = Instant::now();
    assert!(budget.withdraw(KeyHash::NONE));
    while !budget.withdraw(KeyHash::NONE) {
        sleep(ms(100)).await;
    }
    assert_eq!(start.elapsed(), ms(2000));
}
