//! Measures the cache. Build it with `--release`.
//!
//! - `measure hit`: the time that a hit takes.
//! - `measure memory BYTES`: peak resident memory (on Linux) after ten times the capacity in distinct
//!   bodies of about that size, streamed by 256 callers at once.

use std::{convert::Infallible, hint::black_box, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall_cache::CacheLayer;
use seawall_core::{Body, BoxError};
use tokio::{task::JoinSet, time::Instant};
use tower::{Layer, Service, ServiceExt, service_fn};

const CALLERS: usize = 256;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["hit"] => {
            println!("by max-age: {:?}", hit(CacheLayer::default(), "max-age=600").await?);
            println!("by ttl: {:?}", hit(CacheLayer::new(Duration::from_secs(600)), "").await?);
            Ok(())
        }
        ["memory", size] => memory(size.parse()?).await,
        _ => Err("usage: measure hit | measure memory BYTES".into()),
    }
}

fn response(cache_control: &str, body: Body) -> http::Result<Response<Body>> {
    Response::builder()
        .header("cache-control", cache_control)
        .header("content-type", "application/json")
        .header("content-language", "en")
        .header("etag", "\"5f3a9c\"")
        .header("server", "example")
        .header("x-frame-options", "DENY")
        .body(body)
}

/// The best of many rounds, for a 1 KiB body with 8 headers each way (the cache adds `Date` and
/// `Content-Length`). Building and dropping the request are left out; dropping the response is not.
async fn hit(layer: CacheLayer, cache_control: &'static str) -> Result<Duration, BoxError> {
    const ROUND: u32 = 100;
    let upstream = move |_| async move { response(cache_control, vec![b'x'; 1024].into()) };
    let mut service = layer.layer(service_fn(upstream));
    let request = Request::get("/catalog/items/42?full=1")
        .header("host", "shop.example")
        .header("user-agent", "curl/8.5.0")
        .header("accept", "application/json")
        .header("accept-encoding", "gzip")
        .header("accept-language", "en")
        .header("x-client", "web")
        .header("x-request-id", "9b1deb4d-3b7d")
        .header("connection", "keep-alive")
        .body(())?;
    service.call(request.clone()).await?;
    let mut best = Duration::MAX;
    for _ in 0..5000 {
        let (requests, spares) =
            (vec![request.clone(); ROUND as usize], vec![request.clone(); ROUND as usize]);
        let start = Instant::now();
        spares.into_iter().for_each(|request| drop(black_box(request)));
        let dropping = start.elapsed();
        let start = Instant::now();
        for request in requests {
            black_box(service.call(request).now_or_never().ok_or("not a hit")??);
        }
        let hits = start.elapsed();
        // A round that was interrupted while dropping would look too good.
        if dropping < hits / 3 {
            best = best.min((hits - dropping) / ROUND);
        }
    }
    Ok(best)
}

fn resident(field: &str) -> Result<usize, BoxError> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or("no such field")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? * 1024)
}

async fn memory(size: usize) -> Result<(), BoxError> {
    static CHUNK: [u8; 16 * 1024] = [b'x'; 16 * 1024];
    let idle = resident("VmRSS:")?;
    let layer = CacheLayer::default();
    let capacity = layer.snapshot().capacity;
    let service = layer.layer(service_fn(async |request: Request<()>| {
        let len: usize = request.extensions().get().copied().unwrap_or_default();
        let chunks = stream::iter((0..len).step_by(CHUNK.len())).then(move |at| async move {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(Frame::data(Bytes::from_static(
                &CHUNK[..CHUNK.len().min(len - at)],
            )))
        });
        let mut response = response("max-age=600", Body::new(StreamBody::new(chunks)))?;
        if len.is_multiple_of(2) {
            response.headers_mut().insert("content-length", len.into());
        }
        Ok::<_, http::Error>(response)
    }));

    let count = (10 * capacity / size.max(512)).max(CALLERS);
    let mut callers = JoinSet::<Result<(), BoxError>>::new();
    for caller in 0..CALLERS {
        let service = service.clone();
        callers.spawn(async move {
            for number in (caller..count).step_by(CALLERS) {
                let len = size / 2 + number.wrapping_mul(2_654_435_761) % size.max(1);
                let request = Request::get(format!("/items/{number}")).extension(len).body(())?;
                let mut body = service.clone().oneshot(request).await?.into_body();
                while body.frame().await.transpose()?.is_some() {}
            }
            Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<Result<(), _>>()?;
    let growth = resident("VmHWM:")? - idle;
    let (ratio, stored) = (growth as f64 / capacity as f64, layer.snapshot().stored_bytes >> 20);
    println!(
        "{count} entries: peak {} MiB over idle, {ratio:.2} of capacity; {stored} MiB stored",
        growth >> 20
    );
    Ok(())
}
