//! A streaming client of a model API, with no retry loop of its own.

mod model;

use std::io::Write;

use seawall::{BoxError, Health, Outcome, PipelineConfig, RequestBuilderExt, Resend, Verdict};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    ask(&model::serve().await?, "What is a seawall?", &mut std::io::stdout()).await
}

/// Tells apart two failures that the status does not.
fn judge(outcome: Outcome<'_>, start: &[u8]) -> Option<Verdict> {
    let start = String::from_utf8_lossy(start);
    if start.starts_with("event: error") && start.contains("overloaded_error") {
        // The model has produced nothing, so the POST may be sent again.
        return Some(Verdict::new(Health::Failure, Resend::Always));
    }
    (outcome.status()? == 429 && start.contains("insufficient_quota")).then_some(Verdict::IGNORE)
}

async fn ask(url: &str, prompt: &str, out: &mut impl Write) -> Result<(), BoxError> {
    let api = PipelineConfig::api().judge_body(judge).build()?;
    let request = reqwest::Client::new().post(url).json(&serde_json::json!({ "prompt": prompt }));
    let mut response = request.send_with(&api).await?.error_for_status()?;

    let mut unread = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        unread.extend_from_slice(&chunk);
        while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = unread.drain(..=end).collect();
            let Some(data) = line.strip_prefix(b"data:") else { continue };
            let event: serde_json::Value = serde_json::from_slice(data)?;
            write!(out, "{}", event["text"].as_str().ok_or("the model failed")?)?;
            out.flush()?;
        }
    }
    Ok(())
}
