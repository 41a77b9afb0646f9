use seawall_core::{Plain, context::DeadlineScope};

use super::*;

#[tokio::test(start_paused = true)]
async fn an_answer_that_ties_with_the_delay_is_not_hedged() {
    let run = run(after(100), get(), &[(100, status::<200>)]).await;
    assert_eq!((run.attempts(), run.events.len(), run.tokens), (1, 0, Some(100)));
}

#[tokio::test(start_paused = true)]
async fn the_first_success_wins() {
    let steps: [Step; 4] = [
        (DAY, status::<200>),
        (10_000, status::<201>),
        (2000, status::<202>),
        (3000, status::<203>),
    ];
    let run = run(after(1000).hedges(3), get(), &steps).await;
    assert_eq!((run.status(), run.took, run.attempts()), (202, 4000, 4));
    assert_eq!((run.starts, run.tokens), (vec![0, 1000, 2000, 3000], Some(97)));
    assert_eq!(run.events, ["hedge"; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_first_attempt_can_still_win() {
    let steps: [Step; 3] = [(5000, status::<200>), (DAY, status::<201>), (DAY, status::<202>)];
    let run = run(after(1000), get(), &steps).await;
    assert_eq!((run.status(), run.took, run.attempts()), (200, 5000, 3));
}

#[tokio::test(start_paused = true)]
async fn with_no_delay_all_attempts_start_at_once() {
    let run = run(after(0).hedges(3), get(), &[(DAY, status::<200> as _); 4]).await;
    assert_eq!(run.starts, [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_call_drops_every_attempt() {
    let alive = Arc::new(());
    let weak = Arc::downgrade(&alive);
    let upstream = service_fn(move |_: Plain<()>| {
        let alive = weak.upgrade();
        async move { Ok::<_, Error>(Plain::new((alive, sleep(ms(DAY)).await))) }
    });
    let call =
        after(10).build().unwrap().layer(upstream).oneshot(Plain { value: (), idempotent: true });
    let mut call = Box::pin(call);
    assert!(tokio::time::timeout(ms(100), &mut call).await.is_err());
    assert_eq!(Arc::strong_count(&alive), 4);
    drop(call);
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_the_budget_denies_leaves_the_others_running() {
    let config = after(100).budget(BudgetConfig::default().tokens(1));
    let run = run(config, get(), &[(300, status::<200>), (DAY, status::<201>)]).await;
    assert_eq!((run.status(), run.took), (200, 300));
    assert_eq!(run.events, ["hedge", "budget"]);
}

/// Runs a call inside a timeout.
async fn within(limit: u64, config: HedgeConfig, steps: &[Step]) -> Run {
    DeadlineScope::after(ms(limit)).run(ms(DAY), run(config, get(), steps)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn no_attempt_starts_at_the_deadline() {
    let run = within(200, after(100), &[(900, status::<200> as _); 2]).await;
    assert_eq!((run.starts, run.tokens), (vec![0, 100], Some(99)));
    assert_eq!(run.events, ["hedge", "deadline"]);

    let run = within(50, after(100), &[(10, status::<503>)]).await;
    assert_eq!((run.status(), run.took, run.tokens), (503, 10, Some(100)));
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_work_or_are_refused_by_name() {
    let config = HedgeConfig::default;
    for (config, name) in [
        (config().hedges(33), "hedges"),
        (config().percentile(0.95), "percentile"),
        (config().percentile(100.0), "percentile"),
        (config().percentile(f64::NAN), "percentile"),
        (config().pause(Duration::MAX), "pause"),
        (config().max_keys(0), "max_keys"),
        (config().budget(BudgetConfig::default().tokens(0)), "budget.tokens"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
    let steps = [(10, status::<503> as _); 33];
    for (config, attempts) in [
        (config().hedges(0), 1),
        (config().hedges(32).pause(Duration::ZERO).max_pause(Duration::ZERO), 33),
        (config().hedges(32).initial_delay(Duration::ZERO).budget(None), 33),
        (config().delay(Duration::MAX).replay_limit(usize::MAX), 3),
    ] {
        assert_eq!(run(config, get(), &steps).await.attempts(), attempts);
    }
    let endless = config().pause(Duration::MAX).max_pause(Duration::MAX);
    assert_eq!(within(DAY, endless, &steps).await.events, ["deadline"]);
}
