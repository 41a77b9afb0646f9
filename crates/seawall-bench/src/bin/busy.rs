//! The server preset on real sockets, in front of handlers that need more CPU than there is.
//! Exits with 1 if it serves too little.

use std::{process::ExitCode, time::Duration};

use axum::{Router, routing::get};
use seawall::{BoxError, Pipeline};
use seawall_bench::markdown;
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
    (WORK * served).div_duration_f64(LENGTH / 2)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, BoxError> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut table = markdown(["Handler", "Load", "Capacity served", "Target"]);
    let mut is_met = true;
    for (path, load, least) in [
        ("/work", 0.6, 0.595),
        ("/work", 2.0, 0.7),
        ("/wait-and-work", 2.0, 0.7),
        ("/work", 4.0, 0.5),
    ] {
        let share = goodput(path, load).await;
        let [served, target] = [share, least].map(|share| format!("{:.1}%", share * 100.0));
        table.add_row([path.to_owned(), load.to_string(), served, target]);
        is_met &= share >= least;
    }
    println!("{table}");
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
