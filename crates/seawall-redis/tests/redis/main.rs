//! Redis as a store and a tier. Run the tests that need a server with `-- --include-ignored`.

mod access;
mod cache;
mod failover;
mod formats;
mod proxy;
mod rate;
mod server;
mod settings;
#[cfg(feature = "tls")]
mod tls;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Request, Response};
use proxy::Proxy;
use seawall_core::{Body, Error, Event};
use seawall_redis::{Redis, RedisConfig};
use server::Server;
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Patient, so that a busy machine does not pass for an outage.
fn config(server: &Server) -> RedisConfig {
    RedisConfig::default().url(server.url()).timeout(ms(1000))
}

fn link(server: &Server) -> Redis {
    config(server).build().unwrap()
}

fn query<T: redis::FromRedisValue>(server: &Server, command: &[&str]) -> T {
    let mut client = redis::Client::open(server.url()).unwrap();
    redis::Cmd::new().arg(command).query(&mut client).unwrap()
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(ms(10)).await;
        }
    };
    timeout(ms(20_000), wait).await.expect("it never came to pass");
}

/// The causes that events have carried.
#[derive(Clone, Debug, Default)]
struct Causes(Arc<Mutex<String>>);

impl Causes {
    fn listener(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let text = self.0.clone();
        move |event| text.lock().unwrap().extend(event.cause)
    }

    fn mention(&self, words: &str) -> bool {
        self.0.lock().unwrap().contains(words)
    }
}
