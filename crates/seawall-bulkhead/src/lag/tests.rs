use tokio::{task::yield_now, time::advance};

use super::*;

const MAX_LAG: Duration = Duration::from_millis(50);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn route(latency: Duration) -> RouteStats {
    let route = RouteStats::default();
    route.note_latency(latency, false);
    route
}

/// Has the timer tick once for each of `ticks`, that many milliseconds late. Says whether the lag
/// is then sustained.
async fn tick(lag: &Arc<Lag>, ticks: &[u64]) -> bool {
    for &late in ticks {
        lag.note_work(&route(ms(5)), MAX_LAG, Moment::now());
        yield_now().await;
        advance(TICK + ms(late)).await;
        yield_now().await;
    }
    lag.behind_since.load(Relaxed) != 0
}

#[tokio::test(start_paused = true)]
async fn a_lag_is_sustained_after_a_second_of_late_ticks_of_which_one_is_at_most_a_third() {
    for (ticks, is_sustained) in
        [(&[100; 9][..], false), (&[100; 10], true), (&[900; 2], false), (&[50; 30], false)]
    {
        assert_eq!(tick(&Arc::default(), ticks).await, is_sustained, "{ticks:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn seven_ticks_on_time_make_up_for_a_lag_of_any_length() {
    let lag = Arc::default();
    assert!(tick(&lag, &[300; 20]).await);
    assert!(tick(&lag, &[0; 6]).await);
    assert!(!tick(&lag, &[0]).await);
}

#[tokio::test(start_paused = true)]
async fn a_route_may_lag_by_four_times_its_latency_up_to_half_a_second() {
    let lag = Arc::default();
    tick(&lag, &[300; 4]).await;
    let since = Moment(lag.behind_since.load(Relaxed));
    for (latency, most) in [(5, 50), (100, 400), (1000, 500)] {
        let is_refused =
            |late| lag.is_too_long(&route(ms(latency)), MAX_LAG, since.after(ms(late)));
        assert_eq!([most, most + 1].map(is_refused), [false, true], "a route of {latency} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_is_not_cheap_starts_the_timer() {
    for (latency, starts) in [(CHEAP / 2, false), (CHEAP, true)] {
        let lag = Arc::<Lag>::default();
        lag.note_work(&route(latency), MAX_LAG, Moment::now());
        assert_eq!(lag.is_running.load(Relaxed), starts, "{latency:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_without_work_ends_the_refusals_and_later_work_is_timed_again() {
    let lag = Arc::default();
    assert!(tick(&lag, &[300; 4]).await);
    assert!(!tick(&lag, &[990]).await);
    assert!(tick(&lag, &[300; 4]).await);
}
