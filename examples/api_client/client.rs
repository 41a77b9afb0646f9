use std::{fmt, sync::Arc};

use http::{Extensions, HeaderValue, Method, StatusCode, header::CONTENT_TYPE};
use reqwest::{RequestBuilder, Response};
use seawall::{BoxError, ErrorKind, Pipeline, PipelineConfig, Registry, RequestBuilderExt};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub(crate) struct ShopConfig {
    url: String,
    token: String,
    resilience: seawall::Config,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) id: u32,
    pub(crate) name: String,
}

/// Make one and keep it. Clones share connections, cookies, circuits and budgets.
#[derive(Clone)]
pub(crate) struct Shop {
    config: Arc<ShopConfig>,
    http: reqwest::Client,
    pipeline: Pipeline,
    options: Extensions,
}

impl Shop {
    /// `hooks` adds the application's own hooks to every call.
    pub(crate) fn new(
        config: ShopConfig,
        hooks: impl Fn(PipelineConfig) -> PipelineConfig + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let versioned = |pipeline: PipelineConfig| {
            pipeline.before(|head| {
                head.headers.insert("x-api-version", HeaderValue::from_static("2"));
                Ok(())
            })
        };
        let registry = Registry::builder().edit("shop", versioned).edit("shop", hooks);
        Ok(Self {
            pipeline: registry.build(&config.resilience)?.get("shop")?.for_one_client(),
            http: reqwest::Client::builder().cookie_store(true).build()?,
            config: Arc::new(config),
            options: Extensions::new(),
        })
    }

    /// This client, with `Overrides`, a `RequestLayer` or a `Mock` on its requests.
    pub(crate) fn with(&self, option: impl Clone + Send + Sync + 'static) -> Self {
        let mut shop = self.clone();
        shop.options.insert(option);
        shop
    }

    pub(crate) async fn log_in(&self, user: &str) -> Result<(), ShopError> {
        self.send(self.request(Method::PUT, "session").form(&[("user", user)])).await.map(drop)
    }

    pub(crate) async fn item(&self, id: u32) -> Result<Item, ShopError> {
        Ok(self.send(self.request(Method::GET, &format!("items/{id}"))).await?.json().await?)
    }

    pub(crate) async fn put_json(&self, item: &Item) -> Result<Item, ShopError> {
        Ok(self.send(self.request(Method::PUT, "echo").json(item)).await?.json().await?)
    }

    pub(crate) async fn put_xml(&self, item: &Item) -> Result<Item, ShopError> {
        let xml = quick_xml::se::to_string(item).map_err(seawall::Error::new)?;
        let request = self.request(Method::PUT, "echo").header(CONTENT_TYPE, "application/xml");
        let text = self.send(request.body(xml)).await?.text().await?;
        Ok(quick_xml::de::from_str(&text).map_err(seawall::Error::new)?)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http
            .request(method, format!("{}/{path}", self.config.url))
            .bearer_auth(&self.config.token)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, ShopError> {
        let response = request.send_with(&self.pipeline).with_all(self.options.clone()).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(ShopError::Status(status)),
        }
    }
}

/// Every way that a call can fail, whether in a layer, in reqwest or while its body is read.
#[derive(Debug)]
pub(crate) enum ShopError {
    Status(StatusCode),
    Timeout,
    TooLarge,
    Refused(ErrorKind),
    Other(seawall::Error),
}

impl From<seawall::Error> for ShopError {
    fn from(error: seawall::Error) -> Self {
        match error.kind() {
            _ if error.is_timeout() => Self::Timeout,
            ErrorKind::RequestTooLarge | ErrorKind::ResponseTooLarge => Self::TooLarge,
            kind if error.is_refusal() => Self::Refused(kind),
            _ => Self::Other(error),
        }
    }
}

impl From<reqwest::Error> for ShopError {
    fn from(error: reqwest::Error) -> Self {
        seawall::Error::new(error).into()
    }
}

impl fmt::Display for ShopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "the shop answered {status}"),
            Self::Timeout => f.write_str("the shop took too long"),
            Self::TooLarge => f.write_str("a body was too large"),
            Self::Refused(kind) => write!(f, "the call was not made: {}", kind.as_str()),
            Self::Other(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ShopError {}
