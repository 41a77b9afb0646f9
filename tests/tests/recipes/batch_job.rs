use std::sync::{Arc, Mutex};

use axum::{Router, response::IntoResponse};
use http::StatusCode;

use crate::serve;

recipe!("batch_job");

#[tokio::test]
async fn each_line_is_applied_once_through_throttling_and_failures_are_listed() {
    let seen = Arc::new(Mutex::new((0, Vec::new())));
    let shared = seen.clone();
    let api = async move |line: String| {
        let (requests, applied) = &mut *shared.lock().unwrap();
        *requests += 1;
        if (10..20).contains(requests) {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "100")]).into_response();
        }
        applied.push(line.parse::<u32>().unwrap());
        // This line is applied and then fails, so sending it again would apply it twice.
        if line == "33" { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }
            .into_response()
    };
    let url = serve(Router::new().fallback(api)).await;

    let lines: String = (1..=50).map(|number| format!("{number}\n")).collect();
    assert_eq!(send_all(&url, &lines).await, [33]);
    let (requests, applied) = &mut *seen.lock().unwrap();
    applied.sort_unstable();
    assert_eq!((*requests, &*applied), (60, &Vec::from_iter(1..=50)));
}
