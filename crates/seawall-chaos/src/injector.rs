//! Decides which faults a call gets.

use std::{io, sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode, header::CACHE_CONTROL};
use seawall_core::{
    __private::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    Body, Error, EventKind, Fault, Head, Hooks, Observer,
};

use crate::ChaosConfig;

#[derive(Debug)]
pub(crate) struct Injector {
    config: ChaosConfig,
    observer: Observer,
    seed: u64,
    pub(crate) live: Arc<Live>,
}

/// What outlasts a reload.
#[derive(Debug, Default)]
pub(crate) struct Live {
    pub(crate) enabled: AtomicBool,
    pub(crate) injected: AtomicU64,
    calls: AtomicU64,
}

/// The faults of one call.
pub(crate) struct Faults {
    pub(crate) delay: Option<Duration>,
    /// What the caller gets in place of a call to the upstream.
    pub(crate) result: Option<Result<Response<Body>, Error>>,
    pub(crate) break_after: Option<usize>,
}

pub(crate) fn reset() -> Error {
    Error::new(io::Error::new(io::ErrorKind::ConnectionReset, "an injected fault"))
}

impl Injector {
    pub(crate) fn new(config: ChaosConfig, pipeline: &Hooks, previous: Option<&Self>) -> Self {
        let live = previous.map_or_else(Arc::default, |previous| previous.live.clone());
        // An operator's use of the switch stands, unless the setting itself has changed.
        if previous.is_none_or(|previous| previous.config.enabled != config.enabled) {
            live.enabled.store(config.enabled, Relaxed);
        }
        let seed = config.seed.unwrap_or_else(|| fastrand::u64(..));
        Self { observer: config.hooks.observer("chaos", pipeline), seed, config, live }
    }

    #[inline]
    pub(crate) fn faults(&self, head: Head<'_>) -> Option<Faults> {
        let applies = self.live.enabled.load(Relaxed)
            && self.config.only.as_ref().is_none_or(|only| only(head));
        if applies { self.draw(head) } else { None }
    }

    fn draw(&self, head: Head<'_>) -> Option<Faults> {
        let config = &self.config;
        // Each call's draws depend only on the seed and its number, so threads share no generator.
        let number = self.live.calls.fetch_add(1, Relaxed);
        let scrambled = fastrand::Rng::with_seed(number).u64(..);
        let mut random = fastrand::Rng::with_seed(scrambled ^ self.seed);
        let is_delayed = random.f64() < config.latency_rate;
        let mut rest = random.f64();
        let rates = [
            (Fault::Error, config.error_rate),
            (Fault::Response, config.response_rate),
            (Fault::BrokenBody, config.broken_body_rate),
        ];
        let fault = rates.into_iter().find_map(|(fault, rate)| {
            rest -= rate;
            (rest < 0.0).then_some(fault)
        });
        for fault in is_delayed.then_some(Fault::Latency).into_iter().chain(fault) {
            self.live.injected.fetch_add(1, Relaxed);
            self.observer.emit(EventKind::Chaos(fault));
        }
        (is_delayed || fault.is_some()).then(|| Faults {
            delay: is_delayed.then_some(config.latency),
            result: match fault {
                Some(Fault::Error) => Some(Err(self.error(head))),
                Some(Fault::Response) => Some(Ok(self.response(head))),
                _ => None,
            },
            break_after: (fault == Some(Fault::BrokenBody)).then_some(config.break_after.0),
        })
    }

    fn error(&self, head: Head<'_>) -> Error {
        self.config.error.as_ref().map_or_else(reset, |error| Error::new(error(head)))
    }

    fn response(&self, head: Head<'_>) -> Response<Body> {
        if let Some(response) = &self.config.response {
            return response(head);
        }
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::from_u16(self.config.status).unwrap_or_default();
        // A stored fault would outlast the switch.
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}
