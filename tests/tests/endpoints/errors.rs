//! Failures that are worth another attempt only because there is another endpoint.

use http::{Method, Request, Response};
use seawall::{Body, Error, PipelineConfig, Verdict};
use tower::{Layer, service_fn};

use crate::{
    rig::{OK, Rig, ordered},
    support::{Seen, request},
};

/// The hosts that a call goes to, when each fails with an error that no layer knows.
async fn tried(config: PipelineConfig, method: Method) -> String {
    let seen = Seen::new();
    let log = seen.clone();
    let hosts = service_fn(move |request: Request<Body>| {
        log.push(request.uri().host().unwrap().to_owned());
        let error = Error::new("the answer is not HTTP").secondhand(false);
        std::future::ready(Err::<Response<Body>, _>(error))
    });
    let client = ordered(config, "ab").build().unwrap().layer(hosts);
    client.oneshot(request(method, "http://service/items", "")).await.unwrap_err();
    seen.all().concat()
}

#[tokio::test(start_paused = true)]
async fn an_unknown_error_sends_a_read_to_each_endpoint_once_and_a_write_to_no_other() {
    assert_eq!(tried(PipelineConfig::standard(), Method::GET).await, "ab");
    assert_eq!(tried(PipelineConfig::standard(), Method::POST).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_the_users_judge_calls_final_goes_to_no_other_endpoint() {
    let config = PipelineConfig::standard().judge(|_| Some(Verdict::FAILURE));
    assert_eq!(tried(config, Method::GET).await, "a");
}

#[tokio::test(start_paused = true)]
async fn a_client_error_that_is_set_to_be_retried_goes_to_the_next_endpoint() {
    for status in [400, 404] {
        let config = PipelineConfig::standard().edit_retry(|retry| retry.statuses([status]));
        let reply = move |host, _| if host == 'a' { (status, 0, 10) } else { OK };
        let rig = Rig::new(ordered(config, "ab"), reply);
        rig.call(Method::GET).await;
        assert_eq!(rig.hosts(), "ab", "{status}");
    }
}
