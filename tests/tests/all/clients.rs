//! Each way to make a call, so that one test covers them all.

use futures_util::stream;
use http::{Method, StatusCode};
use seawall::{Body, BoxError, Pipeline, Report, RequestBuilderExt};
use tower::Layer;

use crate::support::{hyper_client, request, reqwest_client, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Hyper,
    SendWith,
    Middleware,
}

pub(crate) const CLIENTS: [Via; 3] = [Via::Hyper, Via::SendWith, Via::Middleware];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    Empty,
    Json,
    /// Of unknown length.
    Stream,
}

pub(crate) const PAYLOADS: [Payload; 3] = [Payload::Empty, Payload::Json, Payload::Stream];

impl Payload {
    pub(crate) fn text(self) -> &'static str {
        if self == Self::Empty { "" } else { "[1,2]" }
    }

    pub(crate) fn attach(self, request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        match self {
            Self::Empty => request,
            Self::Json => request.json(&[1, 2]),
            Self::Stream => request.body(streamed()),
        }
    }
}

pub(crate) fn streamed() -> reqwest::Body {
    reqwest::Body::wrap_stream(stream::iter(["[1,", "2]"].map(Ok::<_, BoxError>)))
}

/// A call to make.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) via: Via,
    pub(crate) http2: bool,
    pub(crate) method: Method,
    pub(crate) payload: Payload,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) text: String,
    pub(crate) attempts: u32,
}

impl Via {
    pub(crate) fn get(self) -> Call {
        self.call(Method::GET, Payload::Empty)
    }

    pub(crate) fn call(self, method: Method, payload: Payload) -> Call {
        Call { via: self, http2: false, method, payload }
    }
}

impl Call {
    pub(crate) fn over_http2(self, http2: bool) -> Self {
        Self { http2, ..self }
    }

    /// Makes the call with a new client.
    pub(crate) async fn send(&self, pipeline: &Pipeline, url: &str) -> Result<Answer, BoxError> {
        if self.via == Via::Hyper {
            let body = match self.payload {
                Payload::Stream => Body::new(streamed()),
                payload => payload.text().into(),
            };
            let client = pipeline.layer(hyper_client(self.http2));
            let response = client.oneshot(request(self.method.clone(), url, body)).await?;
            let (status, attempts) =
                (response.status(), Report::of(response.extensions()).attempts);
            return Ok(Answer { status, attempts, text: text(response).await });
        }
        let client = reqwest_client();
        let client = if self.http2 { client.http2_prior_knowledge() } else { client }.build()?;
        let request = self.payload.attach(client.request(self.method.clone(), url));
        let response = if self.via == Via::SendWith {
            request.send_with(pipeline).await?
        } else {
            with_middleware(client, pipeline).execute(request.build()?).await.map_err(|error| {
                match error {
                    error if error.is_timeout() => seawall::Error::new(error).into(),
                    reqwest_middleware::Error::Reqwest(error) => BoxError::from(error),
                    reqwest_middleware::Error::Middleware(error) => {
                        error.downcast::<seawall::Error>().unwrap().into()
                    }
                }
            })?
        };
        let (status, attempts) = (response.status(), Report::of(response.extensions()).attempts);
        Ok(Answer { status, attempts, text: response.text().await? })
    }
}

pub(crate) fn with_middleware(
    client: reqwest::Client,
    pipeline: &Pipeline,
) -> reqwest_middleware::ClientWithMiddleware {
    reqwest_middleware::ClientBuilder::new(client).with(pipeline.middleware()).build()
}
