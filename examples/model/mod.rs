//! A model API for the example to call.

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
};
use futures_util::{StreamExt, stream};

const ANSWER: &str = "A wall that keeps the sea out.\n";

/// Starts a server that is throttled, then overloaded in two ways, then answers once, and then has
/// no credit left. Gives its URL.
pub(crate) async fn serve() -> io::Result<String> {
    let requests = Arc::new(AtomicU32::new(0));
    let app = Router::new().fallback(async move || answer(requests.fetch_add(1, Relaxed)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

fn answer(request: u32) -> Response {
    let word = |text| Event::default().data(serde_json::json!({ "text": text }).to_string());
    let events = match request {
        0 => return (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "200")]).into_response(),
        1 => {
            return (StatusCode::INTERNAL_SERVER_ERROR, [("x-should-retry", "true")])
                .into_response();
        }
        2 => vec![Event::default().event("error").data(r#"{"type":"overloaded_error"}"#)],
        3 => ANSWER.split_inclusive(' ').map(word).collect(),
        4 => return (StatusCode::TOO_MANY_REQUESTS, "insufficient_quota").into_response(),
        _ => return StatusCode::BAD_REQUEST.into_response(),
    };
    let slowly = stream::iter(events).then(async |event| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok::<_, Infallible>(event)
    });
    Sse::new(slowly).into_response()
}

#[cfg(test)]
#[tokio::test]
async fn the_answer_comes_whole_after_passing_failures_and_a_spent_credit_is_not_retried() {
    let (url, mut out) = (serve().await.unwrap(), Vec::new());
    crate::ask(&url, "?", &mut out).await.unwrap();
    assert_eq!(out, ANSWER.as_bytes());

    let error = crate::ask(&url, "?", &mut out).await.unwrap_err();
    let status = error.downcast_ref::<reqwest::Error>().unwrap().status();
    assert_eq!(status, Some(StatusCode::TOO_MANY_REQUESTS));
}
