//! The server preset on real sockets, in front of handlers that need more CPU than there is.
//!
//! Run with `cargo test -p seawall-tests --test busy_server -- --ignored --test-threads 1`.

use std::time::Duration;

use axum::{Router, routing::get};
use seawall::Pipeline;
use tokio::{
    net::TcpListener,
    runtime,
    sync::oneshot,
    time::{Instant, sleep, sleep_until},
};

const WORK: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(2);
/// Calls are counted in the second half, when a queue would be longer than the callers' patience.
const LENGTH: Duration = Duration::from_secs(10);

/// Holds the thread as computing would, but leaves the core to the callers.
async fn work() {
    std::thread::sleep(WORK);
}

async fn wait_and_work() {
    sleep(Duration::from_millis(2)).await;
    work().await;
}

/// Calls a server of one thread at `load` times its capacity. Gives the share of that capacity
/// which is answered in time.
async fn goodput(path: &str, load: f64) -> f64 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}{path}", listener.local_addr().unwrap());
    let (_stop, stopped) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        runtime.unwrap().block_on(async {
            let app = Router::new()
                .route("/work", get(work))
                .route("/wait-and-work", get(wait_and_work))
                .layer(Pipeline::server().respond());
            tokio::spawn(axum::serve(TcpListener::from_std(listener).unwrap(), app).into_future());
            let _ = stopped.await;
        });
    });

    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
    let (start, gap) = (Instant::now(), WORK.div_f64(load));
    let mut counted = Vec::new();
    for at in (0..).map(|call| gap * call).take_while(|&at| at < LENGTH) {
        sleep_until(start + at).await;
        let call = tokio::spawn(client.get(&url).send());
        counted.extend((at >= LENGTH / 2).then_some(call));
    }
    let mut served = 0;
    for call in counted {
        served += u32::from(call.await.unwrap().is_ok_and(|response| response.status() == 200));
    }
    let share = (WORK * served).div_duration_f64(LENGTH / 2);
    println!("{path} at {load} times the capacity: {:.0}% of it served", share * 100.0);
    share
}

#[tokio::test]
#[ignore = "takes 10 s of real time"]
async fn a_handler_that_holds_its_thread_is_served_near_capacity() {
    assert!(goodput("/work", 2.0).await >= 0.7);
}

#[tokio::test]
#[ignore = "takes 10 s of real time"]
async fn a_handler_that_waits_before_it_holds_its_thread_is_served_near_capacity() {
    assert!(goodput("/wait-and-work", 2.0).await >= 0.7);
}

#[tokio::test]
#[ignore = "takes 10 s of real time"]
async fn a_deep_overload_leaves_over_half_the_capacity() {
    // In a debug build, the refusals themselves take much of the thread's time.
    assert!(goodput("/work", 4.0).await >= 0.5);
}

#[tokio::test]
#[ignore = "takes 10 s of real time"]
async fn a_server_with_time_to_spare_refuses_nobody() {
    assert!(goodput("/work", 0.6).await >= 0.595);
}
