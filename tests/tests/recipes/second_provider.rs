use axum::{Router, routing::post};
use http::{HeaderMap, StatusCode};

use crate::serve;

recipe!("second_provider");

#[tokio::test]
async fn the_second_provider_answers_with_its_own_path_and_key() {
    for status in [StatusCode::TOO_MANY_REQUESTS, StatusCode::INTERNAL_SERVER_ERROR] {
        let refuse = post(async move || (status, [("retry-after", "600")]));
        let echo = post(async |headers: HeaderMap, body: String| {
            assert!(body.contains("Say hello."));
            let key = headers["authorization"].to_str().unwrap();
            ([("content-type", "text/event-stream")], format!("data: {key}\n\n"))
        });
        let first = serve(Router::new().route("/v1/chat/completions", refuse)).await;
        let second = serve(Router::new().route("/openai/chat/completions", echo)).await;
        let models = providers([(first + "/v1", "one".into()), (second + "/openai", "two".into())]);
        let mut output = Vec::new();
        complete(&reqwest::Client::new(), &models.unwrap(), "Say hello.", &mut output)
            .await
            .unwrap();
        assert_eq!(output, b"data: Bearer two\n\n");
    }
}
