use std::{sync::Arc, time::Duration};

use http::Response;
use seawall_core::{
    __private::Shared,
    Body, BoxError, ConfigError, Head, Hooks, Settings,
    config::{ByteSize, Callback, require},
};

use crate::{ChaosLayer, injector::Injector};

type OfHead<T> = Option<Callback<dyn Fn(Head<'_>) -> T + Send + Sync>>;

seawall_core::settings! {
    serde if feature = "serde";
    /// The settings of fault injection. Each rate is a share of the calls, from 0 to 1.
    pub struct ChaosConfig {
        /// Whether the switch starts on.
        enabled: bool = true,
        /// The share of calls that are delayed. These can get another fault as well.
        latency_rate: f64 = 0.0,
        /// How long they are delayed.
        latency: Duration = Duration::from_secs(1),
        /// The share of calls that fail with a connection reset, without reaching the upstream.
        error_rate: f64 = 0.0,
        /// The share of calls that get a substitute response, without reaching the upstream.
        response_rate: f64 = 0.0,
        /// The status of the substitute response.
        status: u16 = 503,
        /// The share of calls whose response body breaks.
        broken_body_rate: f64 = 0.0,
        /// How much of such a body arrives first.
        break_after: ByteSize = ByteSize(0),
        /// Makes the sequence of faults repeatable.
        seed: Option<u64> = None,
    }
    code {
        hooks: Hooks,
        only: OfHead<bool>,
        error: OfHead<BoxError>,
        response: OfHead<Response<Body>>,
    }
}

seawall_core::hooks!(ChaosConfig => ChaosLayer);

impl ChaosConfig {
    /// Leaves alone every request for which `only` is false.
    pub fn only(mut self, only: impl Fn(Head<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.only = Some(Callback(Arc::new(only)));
        self
    }

    /// Makes the injected error, in place of a connection reset.
    pub fn error(mut self, error: impl Fn(Head<'_>) -> BoxError + Send + Sync + 'static) -> Self {
        self.error = Some(Callback(Arc::new(error)));
        self
    }

    /// Makes the substitute response, in place of an empty one with `status`.
    pub fn response(
        mut self,
        response: impl Fn(Head<'_>) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        self.response = Some(Callback(Arc::new(response)));
        self
    }
}

impl Settings for ChaosConfig {
    type Layer = ChaosLayer;

    fn validate(&self) -> Result<(), ConfigError> {
        let is_share =
            |rate, name| require((0.0..=1.0).contains(&rate), name, "must be from 0 to 1");
        is_share(self.latency_rate, "latency_rate")?;
        let mut total = 0.0;
        for (rate, name) in [
            (self.error_rate, "error_rate"),
            (self.response_rate, "response_rate"),
            (self.broken_body_rate, "broken_body_rate"),
        ] {
            is_share(rate, name)?;
            total += rate;
            let rule = "error_rate, response_rate and broken_body_rate must add up to at most 1";
            require(total <= 1.0 + f64::EPSILON, name, rule)?;
        }
        require((200..600).contains(&self.status), "status", "must be from 200 to 599")
    }

    fn assemble(self, pipeline: &Hooks, previous: Option<&ChaosLayer>) -> ChaosLayer {
        let previous = previous.map(|previous| &*previous.0);
        ChaosLayer(Shared::new(Injector::new(self, pipeline, previous)))
    }
}
