//! 1 GiB in one call, with a pipeline at both ends. Both are on one thread, whose heap is measured.

use seawall::{BoxError, Pipeline, RetryConfig};
use tokio::time::Instant;

use crate::{
    Line, Paired, Side,
    server::{self, GIB},
    verdict,
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Upload,
    Download,
}

pub(crate) fn measure(direction: Direction, rounds: u16) -> Result<Vec<Line>, BoxError> {
    let (runtime, client) = (server::foreground()?, server::client()?);
    let bare = server::start(&runtime, server::routes(None))?;
    let protected = server::start(&runtime, server::routes(Some(&Pipeline::server())))?;
    let pipeline = Pipeline::standard();
    let mut peaks = [0, 0];
    let paired = Paired::measure(rounds, |side| {
        let (url, pipeline) =
            if side == Side::Base { (&bare, None) } else { (&protected, Some(&pipeline)) };
        let (began, mut moved) = (Instant::now(), Ok(0));
        let heap = allocation_counter::measure(|| {
            moved = runtime.block_on(transfer(direction, &client, url, pipeline));
        });
        if moved? != GIB {
            return Err("the body was cut short".into());
        }
        peaks[side as usize] = heap.bytes_max.max(peaks[side as usize]);
        Ok(1024.0 / began.elapsed().as_secs_f64())
    })?;
    let is_bounded = peaks[1] <= peaks[0] + RetryConfig::default().replay_limit.0 as u64;
    let [base, subject] = peaks.map(|peak| (peak >> 10).to_string());
    let target = verdict("within the replay limit", is_bounded);
    Ok(vec![
        paired.throughput(&format!("{direction:?} of 1 GiB, MiB/s")),
        [format!("{direction:?} of 1 GiB, peak heap in KiB"), base, subject, String::new(), target],
    ])
}

/// Gives the bytes that arrived.
async fn transfer(
    direction: Direction,
    client: &reqwest::Client,
    url: &str,
    pipeline: Option<&Pipeline>,
) -> Result<usize, BoxError> {
    let url = format!("{url}/large");
    match direction {
        Direction::Upload => {
            let request = client.put(url).body(reqwest::Body::wrap_stream(server::gibibyte()));
            Ok(server::send(request, pipeline).await?.text().await?.parse()?)
        }
        Direction::Download => {
            let (mut response, mut len) = (server::send(client.get(url), pipeline).await?, 0);
            while let Some(chunk) = response.chunk().await? {
                len += chunk.len();
            }
            Ok(len)
        }
    }
}
