use std::{fmt, sync::Arc, time::Duration};

use redis::{FromRedisValue, ScriptInvocation};
use seawall_cache::tier::Tier;
use seawall_circuit_breaker::{CircuitBreaker, CircuitBreakerConfig, CircuitBreakerLayer};
use seawall_core::{BoxError, CircuitState, EventKind, Hooks, Plain, Settings};
use seawall_timeout::{Timeout, TimeoutConfig};
use tower::{Layer, ServiceExt};

use crate::{
    RedisConfig,
    connection::{Command, Connection},
    subscription::Subscription,
};

/// A link to Redis, which is a store for rate limits and gives a [cache tier](Self::tier).
///
/// Clones share two connections: one for commands, and one on which caches hear of invalidations.
#[derive(Clone)]
pub struct Redis(pub(crate) Arc<Link>);

pub(crate) struct Link {
    pub(crate) config: RedisConfig,
    /// For commands that a call waits for.
    pub(crate) urgent: Guarded,
    pub(crate) background: Guarded,
    pub(crate) subscription: Arc<Subscription>,
    breaker: CircuitBreakerLayer,
}

/// The live figures of a [`Redis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RedisSnapshot {
    /// Whether commands are being sent, which is to say that the breaker is closed.
    pub available: bool,
    /// Whether caches are hearing of other instances' invalidations.
    pub subscribed: bool,
}

impl Redis {
    pub(crate) fn new(config: RedisConfig, pipeline: &Hooks) -> Self {
        let client = config.url.client().expect("the settings have been validated");
        let connection = Connection::new(client.clone(), config.background_timeout);
        let stale = connection.clone();
        let mut hooks = pipeline.clone();
        for listener in config.listeners.clone() {
            hooks.listen(move |event| listener(event));
        }
        hooks.set_name("redis");
        let breaker = CircuitBreakerConfig::default()
            .consecutive_failures(5)
            .open_for(Duration::from_millis(500))
            .on_event(move |event| {
                if let EventKind::Circuit { to: CircuitState::Open, .. } = event.kind {
                    stale.abandon();
                }
            })
            .assemble(&hooks, None);
        let guard = |duration| {
            let timeout = TimeoutConfig::default().duration(duration).assemble(&hooks, None);
            Guarded(breaker.layer(timeout.layer(connection.clone())))
        };
        Self(Arc::new(Link {
            urgent: guard(config.timeout),
            background: guard(config.background_timeout),
            subscription: Subscription::new(client, &config),
            breaker,
            config,
        }))
    }

    /// The second tier for [`CacheConfig::tier`](seawall_cache::CacheConfig::tier).
    pub fn tier(&self) -> Arc<dyn Tier> {
        self.0.clone()
    }

    /// The live figures.
    pub fn snapshot(&self) -> RedisSnapshot {
        RedisSnapshot {
            available: self.0.breaker.handle().state() == CircuitState::Closed,
            subscribed: self.0.subscription.is_in_place(),
        }
    }
}

impl fmt::Debug for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Redis").field(&self.0.config).finish()
    }
}

/// The connection, behind the breaker and a timeout.
pub(crate) struct Guarded(CircuitBreaker<Timeout<Connection>>);

impl Guarded {
    pub(crate) async fn run<T: FromRedisValue>(
        &self,
        script: ScriptInvocation<'static>,
    ) -> Result<T, BoxError> {
        let reply = self.0.clone().oneshot(Plain::new(Command(script))).await?;
        Ok(T::from_redis_value(reply.value)?)
    }
}
