use http::{HeaderValue, Request, Response, StatusCode};
use seawall_core::{
    __private::NotProcessed,
    Body, BoxError, ConfigError, Hooks, Inner, IntoAnswer, Observer, Outcome, Overrides, Settings,
    Statuses,
    config::{ByteSize, Callback, require, require_statuses},
};

use crate::{Failure, FallbackLayer, Http, erased::HttpAnswer};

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
        /// Whether a fixed success also answers for a POST, PUT, PATCH or DELETE that failed. Set it
        /// only where those do not write, as with searches that are sent by POST.
        cover_writes: bool = false,
        /// Whether a function or a second service may be given any request, POST and PATCH too. In a
        /// pipeline, the same setting of the retry or the hedge turns this on.
        assume_idempotent: bool = false,
        /// The statuses after which the upstream has not acted on a request, so that any method may
        /// be sent again. In a pipeline, this holds for all of its layers.
        not_processed: Option<Statuses> = None,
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
    /// What these settings say about answers that prove a request to have had no effect.
    #[doc(hidden)]
    pub fn unprocessed(&self) -> NotProcessed {
        NotProcessed { statuses: self.not_processed.clone(), trust_should_retry: false }
    }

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

    /// Has `bound` wrap each answer of a function or a service, so that a pipeline can time it.
    #[doc(hidden)]
    pub fn bounded_by(
        mut self,
        bound: impl Fn(Option<Overrides>, HttpAnswer) -> HttpAnswer + Send + Sync + 'static,
    ) -> Self {
        self.substitute = self.substitute.map(|substitute| substitute.bounded_by(bound));
        self
    }

    pub(crate) fn policy(&self, pipeline: &Hooks) -> Policy {
        Policy {
            observer: self.hooks.observer("fallback", pipeline).trusting(self.unprocessed()),
            assume_idempotent: self.assume_idempotent,
            covers: self.covers.clone(),
            cover_writes: self.cover_writes,
            replay_limit: self.replay_limit.0,
        }
    }
}

impl Settings for FallbackConfig {
    type Layer = FallbackLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        require_statuses(self.not_processed.as_ref(), "not_processed")?;
        require((200..600).contains(&self.status), "status", "must be from 200 to 599")?;
        let has_no_content = matches!(self.status, 204 | 205 | 304);
        require(self.body.is_empty() || !has_no_content, "body", "must be empty with this status")?;
        let is_fixed_success = self.substitute.is_none() && self.status < 400;
        let rule = "has no effect unless the fallback is a fixed success";
        require(is_fixed_success || !self.cover_writes, "cover_writes", rule)?;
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
    pub(crate) covers: Option<Covers>,
    pub(crate) assume_idempotent: bool,
    pub(crate) cover_writes: bool,
    pub(crate) replay_limit: usize,
}
