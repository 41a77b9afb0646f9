//! Bodies that break, on real sockets and on paused time.

mod elsewhere;
mod property;
mod resuming;
mod server;
mod small;
mod timing;
mod uploads;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use seawall::{Body, BoxError, Pipeline, PipelineConfig, RequestBuilderExt};
use tower::Layer;
use tower_http::decompression::Decompression;

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The standard settings, with short waits between attempts.
fn quick() -> PipelineConfig {
    PipelineConfig::standard().edit_retry(|retry| retry.delay(millis(1)))
}

fn standard() -> Pipeline {
    quick().build().unwrap()
}

/// Bytes that differ at every offset and for every `seed`.
fn file(len: usize, seed: u64) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Via {
    Reqwest,
    Middleware,
    Hyper,
    /// hyper beneath tower-http's decompression, which is also what reqwest decompresses with.
    Gunzip,
}

impl Via {
    async fn send(
        self,
        pipeline: &Pipeline,
        method: Method,
        url: &str,
        headers: HeaderMap,
    ) -> Result<Response<Body>, BoxError> {
        let reqwest = reqwest::Client::builder().no_proxy().build()?;
        let hyper = Client::builder(TokioExecutor::new()).build_http();
        let mut request = Request::builder().method(&method).uri(url).body(Body::empty())?;
        *request.headers_mut() = headers.clone();
        let response = match self {
            Self::Hyper => return Ok(pipeline.layer(hyper).oneshot(request).await?),
            Self::Gunzip => {
                return Ok(pipeline.layer(Decompression::new(hyper)).oneshot(request).await?);
            }
            Self::Reqwest => {
                reqwest.request(method, url).headers(headers).send_with(pipeline).await?
            }
            Self::Middleware => {
                let client = reqwest_middleware::ClientBuilder::new(reqwest);
                let client = client.with(pipeline.middleware()).build();
                client.request(method, url).headers(headers).send().await?
            }
        };
        Ok(Response::from(response).map(Body::new))
    }

    /// The bytes that the caller reads, and the error that ends them, if any.
    async fn read(
        self,
        pipeline: &Pipeline,
        url: &str,
        range: Option<&str>,
    ) -> (Vec<u8>, Option<BoxError>) {
        let range = range.map(|range| (http::header::RANGE, range.parse().unwrap()));
        match self.send(pipeline, Method::GET, url, HeaderMap::from_iter(range)).await {
            Ok(response) => read(response.into_body()).await,
            Err(error) => (Vec::new(), Some(error)),
        }
    }

    /// Asserts that the caller reads `expected` and no error.
    async fn expect(self, pipeline: &Pipeline, url: &str, expected: &[u8]) {
        let (bytes, error) = self.read(pipeline, url, None).await;
        assert!(error.is_none() && bytes == expected, "{self:?}: {} bytes, {error:?}", bytes.len());
    }
}

async fn read(mut body: Body) -> (Vec<u8>, Option<BoxError>) {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Err(error) => return (bytes, Some(error.into())),
        }
    }
    (bytes, None)
}
