use async_openai::{
    Client,
    config::Config,
    error::OpenAIError,
    types::chat::{CreateChatCompletionRequest, CreateChatCompletionResponse},
};
use axum::response::Response;
use futures_util::{StreamExt, future::join};
use http::HeaderMap;
use seawall::{ErrorKind, Pipeline, PipelineConfig};
use seawall_client_tests::async_openai::connect;
use secrecy::SecretString;
use serde_json::{Value, json};

use crate::mock::{
    Mock, be_quiet, feed, http_client, json, one_call_only, quick, refusing, standard,
};

/// The library's own configurations read the environment.
struct Local(String, SecretString);

impl Config for Local {
    fn headers(&self) -> HeaderMap {
        HeaderMap::from_iter([(http::header::AUTHORIZATION, "Bearer dummy".parse().unwrap())])
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.0)
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        &self.0
    }

    fn api_key(&self) -> &SecretString {
        &self.1
    }
}

fn openai(url: &str, pipeline: &Pipeline) -> Client<Local> {
    connect(Local(url.into(), "dummy".into()), http_client(), pipeline)
}

fn request() -> CreateChatCompletionRequest {
    CreateChatCompletionRequest { model: "small".into(), ..Default::default() }
}

async fn complete(client: &Client<Local>) -> Result<CreateChatCompletionResponse, OpenAIError> {
    client.chat().create(request()).await
}

fn answer(id: &str) -> Value {
    json!({ "id": id, "object": "chat.completion", "created": 1, "model": "small", "choices": [] })
}

fn failure(status: u16) -> Response {
    json(status, json!({ "error": { "message": "no" } }))
}

#[tokio::test]
async fn a_throttled_completion_is_sent_again_whole_from_a_spawned_task() {
    let mock = Mock::start(|n, _| if n == 1 { failure(429) } else { json(200, answer("a")) }).await;
    let client = openai(&mock.url, &quick(PipelineConfig::api()));
    assert_eq!(
        tokio::spawn(async move { complete(&client).await }).await.unwrap().unwrap().id,
        "a"
    );
    assert_eq!(mock.count(), 2);
    for received in mock.received() {
        assert_eq!(received.headers()["authorization"], "Bearer dummy");
        assert_eq!(received.body(), &serde_json::to_vec(&request()).unwrap());
    }
}

#[tokio::test]
async fn a_completion_that_may_have_run_is_sent_once() {
    let mock = Mock::start(|_, _| failure(500)).await;
    let error = complete(&openai(&mock.url, &quick(PipelineConfig::api()))).await.unwrap_err();
    assert!(matches!(error, OpenAIError::ApiError(it) if it.status_code == 500));
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn retries_do_not_multiply() {
    let mock = Mock::start(|_, _| failure(429)).await;
    let pipeline = quick(PipelineConfig::api().edit_retry(|it| it.retries(2)).throttle(false));
    let error = complete(&openai(&mock.url, &pipeline)).await.unwrap_err();
    assert!(matches!(error, OpenAIError::ApiError(it) if it.status_code == 429));
    assert_eq!(mock.count(), 3);
}

#[tokio::test]
async fn an_answer_streams_and_may_be_quiet() {
    let (events, body) = feed();
    let mut body = Some(body);
    let mock =
        Mock::start(move |_, _| ([("content-type", "text/event-stream")], body.take().unwrap()))
            .await;
    let client = openai(&mock.url, &standard());
    let mut stream = client.chat().create_stream(request()).await.unwrap();
    for id in ["a", "b"] {
        let send = async {
            be_quiet().await;
            events.send(Ok(format!("data: {}\n\n", answer(id)))).unwrap();
        };
        assert_eq!(join(stream.next(), send).await.0.unwrap().unwrap().id, id);
    }
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn errors_are_recognisable() {
    let mock = Mock::start(|_, _| json(200, answer("a"))).await;
    let limited = openai(&mock.url, &one_call_only());
    complete(&limited).await.unwrap();
    let Err(OpenAIError::Boxed(ours)) = complete(&limited).await else { panic!("not refused") };
    assert_eq!(ours.downcast_ref::<seawall::Error>().unwrap().kind(), ErrorKind::RateLimited);

    let (_socket, url) = refusing();
    let error = complete(&openai(&url, &standard())).await.unwrap_err();
    assert!(matches!(error, OpenAIError::Reqwest(theirs) if theirs.is_connect()));
}
