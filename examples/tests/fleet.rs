//! Three gateway processes that share one Redis. Add `--nocapture` to see the figures.

#[path = "../../crates/seawall-redis/tests/redis/server.rs"]
mod server;

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use reqwest::{Client, StatusCode};
use server::Server;
use tokio::{
    net::TcpListener,
    time::{Instant, sleep, timeout},
};

const PIPELINES: &str = r#"
[pipelines.cached]
cache = { redis = true }

[pipelines.limited]
rate_limit = { rate = 100, redis = true }

[pipelines.both]
cache = { redis = true }
rate_limit = { rate = 1000000, redis = true }

[routes]
"/cached/{*rest}" = "cached"
"/limited/{*rest}" = "limited"
"/both/{*rest}" = "both"
"#;

struct Gateway {
    process: Child,
    url: String,
    admin: String,
}

impl Gateway {
    fn start(upstream: &str, config: &std::path::Path) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_gateway"))
            .args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", upstream])
            .arg("--config")
            .arg(config)
            .env("RUST_LOG", "error")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let [url, admin] = [(); 2].map(|()| {
            let line = lines.next().expect("the gateway did not start").unwrap();
            format!("http://{}", line.rsplit(' ').next().unwrap())
        });
        Self { process, url, admin }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

struct Fleet {
    gateways: [Gateway; 3],
    client: Client,
    config: std::path::PathBuf,
}

impl Fleet {
    /// The upstream numbers its responses, so two callers get the same body only from a cache.
    async fn start(redis: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let count = Arc::new(AtomicU32::new(0));
        let number = async move || {
            ([("cache-control", "max-age=600")], count.fetch_add(1, Relaxed).to_string())
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(number)).into_future());

        let config = format!("{}/fleet-{}.toml", env!("CARGO_TARGET_TMPDIR"), address.port());
        std::fs::write(&config, format!("[redis]\nurl = {:?}\n{PIPELINES}", redis.url())).unwrap();
        let gateways =
            [(); 3].map(|()| Gateway::start(&format!("http://{address}"), config.as_ref()));
        let client = Client::builder().no_proxy().build().unwrap();
        let fleet = Self { gateways, client, config: config.into() };
        fleet.shared_entry().await;
        fleet
    }

    async fn get(&self, gateway: usize, path: &str) -> (StatusCode, String) {
        let request = self.client.get(format!("{}{path}", self.gateways[gateway % 3].url));
        // Behind a load balancer, every instance is asked for the same host.
        let response = request.header("host", "shop.test").send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    }

    /// Fills entries through the first gateway until one is a hit in the others. Gives its path and body.
    async fn shared_entry(&self) -> (String, String) {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let search = async {
            loop {
                let path = format!("/cached/{}", NEXT.fetch_add(1, Relaxed));
                let filled = self.get(0, &path).await;
                // An entry goes to Redis in the background.
                sleep(Duration::from_millis(50)).await;
                if self.get(1, &path).await == filled && self.get(2, &path).await == filled {
                    return (path, filled.1);
                }
            }
        };
        timeout(Duration::from_secs(30), search).await.expect("no entry was shared")
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.config);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_entry_is_shared_and_a_purge_reaches_every_gateway() {
    let redis = Server::start();
    let fleet = Fleet::start(&redis).await;
    let (path, old) = fleet.shared_entry().await;

    let purge = format!("{}/pipelines/cached/cache/purge?key={path}", fleet.gateways[1].admin);
    let started = Instant::now();
    fleet.client.post(purge).send().await.unwrap().error_for_status().unwrap();
    for gateway in 0..3 {
        while fleet.get(gateway, &path).await.1 == old {
            assert!(started.elapsed() < Duration::from_secs(30), "the purge never arrived");
        }
    }
    println!("a purge reached all three in {:?}", started.elapsed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_gateways_admit_one_limit_between_them() {
    let redis = Server::start();
    let fleet = &Fleet::start(&redis).await;
    let (admitted, refused, started) = (&AtomicU32::new(0), &AtomicU32::new(0), Instant::now());
    join_all((0..9).map(|gateway| async move {
        while started.elapsed() < Duration::from_secs(5) {
            match fleet.get(gateway, "/limited/a").await.0 {
                StatusCode::OK => admitted.fetch_add(1, Relaxed),
                StatusCode::TOO_MANY_REQUESTS => refused.fetch_add(1, Relaxed),
                status => panic!("{status}"),
            };
            sleep(Duration::from_millis(5)).await;
        }
    }))
    .await;
    // The bucket starts full.
    let rate = (f64::from(admitted.load(Relaxed)) - 100.0) / started.elapsed().as_secs_f64();
    println!("{rate:.1} a second were admitted, and {refused:?} calls refused");
    assert!((95.0..=105.0).contains(&rate), "{rate}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn killing_freezing_and_restarting_redis_under_load_fails_no_request() {
    let mut redis = Server::start();
    let fleet = &Fleet::start(&redis).await;
    let (calls, is_over) = (&AtomicU32::new(0), &AtomicBool::new(false));
    let load = join_all((0..9).map(|gateway| async move {
        let mut slowest = Duration::ZERO;
        while !is_over.load(Relaxed) {
            let (path, started) =
                (format!("/both/{}", calls.fetch_add(1, Relaxed) / 2), Instant::now());
            assert_eq!(fleet.get(gateway, &path).await.0, StatusCode::OK);
            slowest = slowest.max(started.elapsed());
            sleep(Duration::from_millis(5)).await;
        }
        slowest
    }));
    let faults = async {
        let recover = async |fault| {
            let started = Instant::now();
            fleet.shared_entry().await;
            println!("entries were shared again {:?} after the {fault}", started.elapsed());
        };
        sleep(Duration::from_millis(500)).await;
        redis.kill();
        sleep(Duration::from_secs(2)).await;
        redis.restart();
        recover("restart").await;
        redis.signal("STOP");
        sleep(Duration::from_secs(4)).await;
        redis.signal("CONT");
        recover("thaw").await;
        is_over.store(true, Relaxed);
    };
    let (slowest, ()) = tokio::join!(load, faults);
    println!(
        "none of {calls:?} calls failed; the slowest took {:?}",
        slowest.iter().max().unwrap()
    );
}
