//! Downloads a URL to a file, with a progress bar. It has no retry loop: the pipeline resumes a
//! download that breaks or stalls, and the loop below sees only the file's bytes.
//!
//! `cargo run --example download -- URL FILE`

use std::{env, path::Path};

use indicatif::{ProgressBar, ProgressStyle};
use seawall::{BoxError, Pipeline, RequestBuilderExt};
use tokio::{fs, io::AsyncWriteExt};

async fn download(url: &str, path: &Path, bar: &ProgressBar) -> Result<(), BoxError> {
    let (client, pipeline) = (reqwest::Client::new(), Pipeline::standard());
    let mut response = client.get(url).send_with(&pipeline).await?.error_for_status()?;
    bar.set_length(response.content_length().unwrap_or(0));

    // The file gets its name only once it is whole.
    let partial = path.with_added_extension("part");
    let mut file = fs::File::create(&partial).await?;
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk).await?;
        bar.inc(chunk.len() as u64);
    }
    file.flush().await?;
    bar.finish();
    Ok(fs::rename(partial, path).await?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, path] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: download URL FILE".into());
    };
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    download(url, path.as_ref(), &ProgressBar::no_length().with_style(style)).await
}

#[cfg(test)]
#[path = "download/tests.rs"]
mod tests;
