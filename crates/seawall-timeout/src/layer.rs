use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use seawall_core::{
    Hooks, Observer, Settings, Shared,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{TimeoutConfig, TimeoutMode};

/// Applies a [`Timeout`]. Clones share their count of abandoned work.
#[derive(Clone, Debug)]
pub struct TimeoutLayer {
    pub(crate) duration: Duration,
    /// `None` for [`USUAL`], which spares each call its reference counts.
    policy: Option<Shared<Policy>>,
}

/// The policy of every timeout that has only its duration set. Such a timeout has no state.
static USUAL: LazyLock<Shared<Policy>> =
    LazyLock::new(|| Policy::new(TimeoutConfig::default(), &Hooks::default(), Arc::default()));

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: TimeoutConfig,
    pub(crate) observer: Observer,
    pub(crate) abandoned: Arc<AtomicUsize>,
}

impl Policy {
    fn new(config: TimeoutConfig, pipeline: &Hooks, abandoned: Arc<AtomicUsize>) -> Shared<Self> {
        Shared::new(Self { observer: config.observer(pipeline), config, abandoned })
    }
}

impl TimeoutLayer {
    /// A cooperative timeout. With a duration of zero, every call has already timed out.
    pub fn new(duration: Duration) -> Self {
        TimeoutConfig::from(duration).assemble(&Hooks::default(), None)
    }

    /// A timeout that answers on time and lets the work run on.
    pub fn abandoning(duration: Duration) -> Self {
        TimeoutConfig::from(duration)
            .mode(TimeoutMode::Abandoning)
            .assemble(&Hooks::default(), None)
    }

    /// How many abandoned calls are still running.
    pub fn abandoned(&self) -> usize {
        self.policy().abandoned.load(Relaxed)
    }

    pub(crate) fn assemble(
        config: TimeoutConfig,
        pipeline: &Hooks,
        previous: Option<&Self>,
    ) -> Self {
        let abandoned = previous.and_then(|it| it.policy.as_ref()).map(|it| it.abandoned.clone());
        let is_usual = config.is_usual() && pipeline.is_empty() && abandoned.is_none();
        Self {
            duration: config.duration,
            policy: (!is_usual)
                .then(|| Policy::new(config, pipeline, abandoned.unwrap_or_default())),
        }
    }

    /// Everything but the duration.
    #[inline(always)]
    pub(crate) fn policy(&self) -> &Shared<Policy> {
        self.policy.as_ref().unwrap_or_else(|| &USUAL)
    }
}

seawall_core::layer! {
    wraps TimeoutLayer =>
    /// Fails calls that take too long.
    Timeout
}
