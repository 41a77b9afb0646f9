use seawall_core::{Dispatch, ErrorKind, Hooks, Settings};
use seawall_timeout::{TimeoutMode, cancellation, time_left};
use tower::Service;

use super::*;

fn abandoning(millis: u64) -> TimeoutConfig {
    TimeoutConfig::from(ms(millis)).mode(TimeoutMode::Abandoning)
}

#[tokio::test(start_paused = true)]
async fn the_caller_leaves_on_time_and_the_work_runs_on() {
    let log = Log::default();
    let (layer, work_log) = (log.layer(abandoning(1000)), log.clone());
    let inner = handler(move || {
        let log = work_log.clone();
        async move {
            assert_eq!(time_left(), Some(ms(1000)));
            sleep(ms(3000)).await;
            log.push(format!("cancelled: {}", cancellation().is_cancelled()));
            ok()
        }
    });
    let (result, took) = timed(&layer, inner).await;
    assert_eq!(
        (result.unwrap_err().kind(), took, layer.abandoned()),
        (ErrorKind::Timeout, 1000, 1)
    );
    sleep(ms(2001)).await;
    assert_eq!(log.lines(), ["timeout head", "cancelled: true", "late finished"]);
    assert_eq!(layer.abandoned(), 0);
}

#[tokio::test(start_paused = true)]
async fn work_that_ends_in_time_answers_its_caller() {
    let log = Log::default();
    let layer = log.layer(abandoning(1000));
    let (result, took) = timed(&layer, taking(400)).await;
    assert_eq!((result.is_ok(), took, layer.abandoned()), (true, 400, 0));
    assert!(log.lines().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_caller_or_else_the_hook() {
    let panics_after = |millis| {
        handler(move || async move {
            sleep(ms(millis)).await;
            std::panic::resume_unwind(Box::new("broken"))
        })
    };
    let log = Log::default();
    let layer = log.layer(abandoning(1000));
    let early = tokio::spawn(layer.layer(panics_after(10)).oneshot(Request::new(())));
    assert_eq!(early.await.unwrap_err().into_panic().downcast_ref(), Some(&"broken"));
    timed(&layer, panics_after(2000)).await.0.unwrap_err();
    sleep(ms(2000)).await;
    assert_eq!(log.lines(), ["timeout head", "late panicked"]);
}

#[tokio::test(start_paused = true)]
async fn abandoned_work_is_capped_in_count_and_in_time() {
    let log = Log::default();
    let config = abandoning(100).max_abandoned(2).max_overrun(ms(5000));
    let layer = log.layer(config.clone());
    let hang = || timed(&layer, handler(std::future::pending));
    let _ = tokio::join!(hang(), hang(), hang());
    assert_eq!(layer.abandoned(), 2);
    assert_eq!(log.lines().iter().filter(|line| *line == "late dropped").count(), 1);

    let reloaded = config.assemble(&Hooks::default(), Some(&layer));
    let (result, took) = timed(&reloaded, taking(1)).await;
    assert_eq!((result.unwrap_err().kind(), took), (ErrorKind::TooManyAbandoned, 0));
    sleep(ms(4999)).await;
    assert_eq!(layer.abandoned(), 2);
    sleep(ms(2)).await;
    assert_eq!(layer.abandoned(), 0);
    assert!(timed(&layer, taking(1)).await.0.is_ok());
}

#[tokio::test]
async fn abandoned_work_that_is_always_ready_to_go_on_is_dropped_too() {
    let layer = abandoning(1).max_overrun(ms(1)).build().unwrap();
    let restless = || async {
        loop {
            tokio::task::yield_now().await;
        }
    };
    timed(&layer, handler(restless)).await.0.unwrap_err();
    let dropped = async {
        while layer.abandoned() > 0 {
            sleep(ms(1)).await;
        }
    };
    tokio::time::timeout(ms(30_000), dropped).await.unwrap();
}

#[tokio::test]
async fn work_that_blocked_past_its_overrun_stops_at_its_next_await() {
    let log = Log::default();
    let (layer, work_log) = (log.layer(abandoning(50).max_overrun(ms(1))), log.clone());
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let inner = handler(move || {
        let (log, blocked) = (work_log.clone(), blocked.clone());
        async move {
            let _ = blocked.lock().unwrap().recv();
            tokio::task::yield_now().await;
            log.push("went on");
            ok()
        }
    });
    timed(&layer, inner).await.0.unwrap_err();
    sleep(ms(5)).await;
    drop(unblock);
    while layer.abandoned() > 0 {
        sleep(ms(1)).await;
    }
    assert!(!log.lines().contains(&"went on".into()));
}

#[tokio::test(start_paused = true)]
async fn a_result_that_the_caller_never_took_is_reported() {
    let log = Log::default();
    let call = log.layer(abandoning(1000)).layer(taking(10)).call(Request::new(()));
    sleep(ms(20)).await;
    drop(call);
    assert_eq!(log.lines(), ["late finished"]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_from_outside_stays_until_the_work_ends() {
    let permit = Arc::new(());
    let mut service = TimeoutLayer::abandoning(ms(100)).layer(taking(500));
    let mut call = std::pin::pin!(Dispatch::new(&mut service, Request::new(())));
    call.as_mut().await.unwrap_err();
    call.take_notes().unwrap().detached[0].hold(permit.clone());
    sleep(ms(399)).await;
    assert_eq!(Arc::strong_count(&permit), 2);
    sleep(ms(2)).await;
    assert_eq!(Arc::strong_count(&permit), 1);
}

#[tokio::test]
async fn work_that_blocks_its_thread_is_left_behind() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Arc::new(Mutex::new(released));
    let inner = handler(move || {
        released.lock().unwrap().recv().unwrap_err();
        async { ok() }
    });
    assert!(timed(&TimeoutLayer::abandoning(ms(20)), inner).await.0.unwrap_err().is_timeout());
    drop(release);
}
