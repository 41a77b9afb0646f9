//! Redis as a store and a tier. Run the tests that need a server with `-- --include-ignored`.

mod cache;
mod rate;
mod server;
mod settings;

use std::time::Duration;

use http::{Request, Response};
use seawall_core::{Body, Error};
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
