use http::{HeaderValue, Request, Response, StatusCode};
use seawall_core::{
    Body, BoxError, ConfigError, ErrorKind, Health, Hooks, Inner, IntoAnswer, Observer, Outcome,
    Settings, Verdict,
    config::{ByteSize, Callback, require},
};

use crate::{Failure, FallbackLayer, Http};

type Covers = Callback<dyn Fn(Outcome<'_>) -> Option<bool> + Send + Sync>;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of a fallback for HTTP: a fixed response, unless code gives a function or a service.
    pub struct FallbackConfig {
        /// The status of the fixed response.
        status: u16 = 200,
        /// The body of the fixed response.
        body: String = String::new(),
        /// The content type of the fixed response.
        content_type: String = "text/plain; charset=utf-8".into(),
        /// The most bytes of a streaming request body to keep for a function or a second service.
        replay_limit: ByteSize = ByteSize(1 << 20),
    }
    code {
        hooks: Hooks,
        covers: Option<Covers>,
        substitute: Option<Http>,
    }
}

seawall_core::hooks!(FallbackConfig => FallbackLayer);

impl FallbackConfig {
    /// Changes which outcomes get the fallback. `None` leaves an outcome to the default rule.
    pub fn covers(
        mut self,
        covers: impl Fn(Outcome<'_>) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        self.covers = Some(Callback(std::sync::Arc::new(covers)));
        self
    }

    /// Answers with what `function` makes of the request and the failure.
    pub fn function<F, T>(
        mut self,
        function: impl Fn(Request<Body>, Failure) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
        T: IntoAnswer<Answer = Response<Body>> + 'static,
    {
        self.substitute = Some(Http::function(function));
        self
    }

    /// Sends the request to `backup`, where that cannot duplicate a write.
    pub fn service<S>(mut self, backup: S) -> Self
    where
        S: Inner<Request<Body>, Future: Send> + Send + Sync + 'static,
        S::Response: IntoAnswer<Answer = Response<Body>>,
    {
        self.substitute = Some(Http::service(backup));
        self
    }

    pub(crate) fn policy(&self, pipeline: &Hooks) -> Policy {
        Policy {
            observer: self.hooks.observer("fallback", pipeline),
            covers: self.covers.clone(),
            replay_limit: self.replay_limit.0,
        }
    }
}

impl Settings for FallbackConfig {
    type Layer = FallbackLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require((200..600).contains(&self.status), "status", "must be from 200 to 599")?;
        let has_no_content = matches!(self.status, 204 | 205 | 304);
        require(self.body.is_empty() || !has_no_content, "body", "must be empty with this status")?;
        let is_valid = HeaderValue::from_str(&self.content_type).is_ok();
        require(is_valid, "content_type", "must be a valid header value")
    }

    fn assemble(self, pipeline: &Hooks, _previous: Option<&FallbackLayer>) -> FallbackLayer {
        let policy = self.policy(pipeline);
        let substitute = self.substitute.unwrap_or_else(|| {
            let status = StatusCode::from_u16(self.status).unwrap_or_default();
            let content_type = HeaderValue::try_from(self.content_type).ok();
            Http::fixed(status, content_type.filter(|value| !value.is_empty()), self.body.into())
        });
        FallbackLayer::of(policy, substitute)
    }
}

/// When to fall back, whatever the substitute.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) observer: Observer,
    covers: Option<Covers>,
    pub(crate) replay_limit: usize,
}

impl Policy {
    #[inline]
    pub(crate) fn covers(&self, outcome: Outcome<'_>, verdict: Verdict) -> bool {
        let chosen = self.covers.as_ref().and_then(|covers| covers(outcome));
        chosen.unwrap_or_else(|| verdict.health != Health::Success && !blames_request(outcome))
    }
}

/// A request that a guard turned down must not get round it by way of the fallback.
fn blames_request(outcome: Outcome<'_>) -> bool {
    let kind = match outcome {
        Outcome::Error(error) => Some(error.kind()),
        Outcome::Response(response) => response.extensions().get().copied(),
        Outcome::Value(_) => None,
    };
    matches!(kind, Some(ErrorKind::Rejected | ErrorKind::RequestTooLarge))
}
