use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use seawall_core::{Hooks, Settings};

use super::*;

const CALLS: usize = 6000;

/// Makes 200 calls a second. `attempt` gives an attempt's mean milliseconds and its status, from
/// the seconds since the start and a random number. Gives the p99 and the attempts per call.
async fn drive(layer: &HedgeLayer, attempt: fn(u64, f64) -> (u64, u16)) -> (Duration, f64) {
    let (began, attempts) = (Instant::now(), Arc::new(AtomicU32::new(0)));
    let counter = attempts.clone();
    let service = layer.layer(service_fn(move |_| {
        let mut random = fastrand::Rng::with_seed(counter.fetch_add(1, Relaxed).into());
        let (millis, status) = attempt(began.elapsed().as_secs(), random.f64());
        async move {
            sleep(ms(millis).mul_f64(0.5 + random.f64())).await;
            Response::builder().status(status).body(Body::empty())
        }
    }));
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..CALLS {
        let (service, started) = (service.clone(), Instant::now());
        calls
            .spawn(async move { service.oneshot(get()).await.map(|_| started.elapsed()).unwrap() });
        sleep(ms(5)).await;
    }
    let mut latencies = calls.join_all().await;
    latencies.sort();
    let figures = (latencies[CALLS * 99 / 100], f64::from(attempts.load(Relaxed)) / CALLS as f64);
    println!("p99 and load: {figures:?}");
    figures
}

#[tokio::test(start_paused = true)]
async fn the_defaults_cut_a_slow_tail_for_little_load() {
    let tail = |_, random| (if random < 0.02 { 2000 } else { 20 }, 200);
    let (p99, load) = drive(&HedgeLayer::default(), tail).await;
    assert!(p99 < ms(100) && load < 1.1);
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_is_slow_for_all_gets_little_more_load() {
    assert!(drive(&HedgeLayer::default(), |_, _| (4000, 200)).await.1 < 1.1);
    let slows_down = |second, _| (if second < 10 { 20 } else { 4000 }, 200);
    assert!(drive(&HedgeLayer::default(), slows_down).await.1 < 1.1);
    assert!(drive(&after(50).build().unwrap(), |_, _| (4000, 200)).await.1 < 1.03);
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_is_down_gets_little_more_load_and_teaches_no_delay() {
    let layer = HedgeLayer::default();
    assert!(drive(&layer, |_, _| (20, 503)).await.1 < 1.03);
    assert_eq!(layer.snapshot().delay, ms(1000));
}

#[tokio::test(start_paused = true)]
async fn the_delay_is_measured_for_each_key_and_outlasts_a_reload() {
    let config = HedgeConfig::default().hedges(1).budget(steady());
    let layer = config.clone().build().unwrap();
    let attempts = async |layer: &HedgeLayer, origin: &str, millis| {
        let upstream = service_fn(move |_| async move {
            sleep(ms(millis)).await;
            status::<200>()
        });
        let reply = layer.layer(upstream).oneshot(Request::get(origin).body(()).unwrap()).await;
        Outcome::of(&reply).attempts()
    };
    for _ in 0..16 {
        assert_eq!(attempts(&layer, "http://fast.test", 20).await, 1);
    }
    assert_eq!(attempts(&layer, "http://fast.test", 500).await, 2);
    let layer = config.assemble(&Hooks::default(), Some(&layer));
    assert_eq!((layer.snapshot().delay, layer.snapshot().tokens), (ms(23), Some(99)));
    assert_eq!(attempts(&layer, "http://new.test", 1000).await, 1);
    assert_eq!(attempts(&layer, "http://new.test", 1001).await, 2);
}

#[tokio::test(start_paused = true)]
async fn calls_that_start_before_there_is_a_measurement_use_it_when_it_comes() {
    for (usual, hedged_at) in [(20, 50), (60, 100)] {
        let service =
            HedgeLayer::default().layer(service_fn(move |request: Request<()>| async move {
                let is_slow = request.uri() == "/slow" && context::attempt() == 1;
                sleep(ms(if is_slow { 2000 } else { usual })).await;
                status::<200>()
            }));
        let call = |path| service.clone().oneshot(Request::get(path).body(()).unwrap());
        let started = Instant::now();
        futures_util::future::join_all(["/"; 16].into_iter().chain(["/slow"]).map(call)).await;
        assert_eq!(started.elapsed(), ms(hedged_at + usual));
    }
}

/// Makes 20 calls at once, whose attempts take what `millis` gives for their number. Gives the
/// attempts of all, and the time that the last call took.
async fn burst(millis: fn(u32) -> u64) -> (u32, Duration) {
    let service = HedgeLayer::default().layer(service_fn(move |_| async move {
        sleep(ms(millis(context::attempt()))).await;
        status::<200>()
    }));
    let (started, calls) = (Instant::now(), (0..20).map(|_| service.clone().oneshot(get())));
    let replies = futures_util::future::join_all(calls).await;
    (replies.iter().map(|reply| Outcome::of(reply).attempts()).sum(), started.elapsed())
}

#[tokio::test(start_paused = true)]
async fn while_no_answer_is_prompt_only_one_call_is_hedged() {
    assert_eq!(burst(|_| 3000).await, (21, ms(3000)));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_wins_lets_the_other_slow_calls_be_hedged() {
    let (attempts, took) = burst(|attempt| if attempt == 1 { DAY } else { 10 }).await;
    assert!(attempts == 40 && took < ms(3000), "{attempts} in {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_is_hedged_in_the_end_though_no_answer_was_prompt() {
    let (attempts, took) = burst(|attempt| if attempt == 1 { DAY } else { 20_000 }).await;
    assert!(attempts >= 40 && took < ms(33_000), "{attempts} in {took:?}");
}
