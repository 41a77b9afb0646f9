use std::{fmt, sync::Arc, time::Duration};

use redis::{FromRedisValue, ScriptInvocation};
use seawall_cache::tier::Tier;
use seawall_circuit_breaker::{CircuitBreaker, CircuitBreakerConfig, CircuitBreakerLayer};
use seawall_core::{BoxError, CircuitState, EventKind, Hooks, Plain, Settings};
use seawall_timeout::{Timeout, TimeoutConfig};
use tokio::sync::Semaphore;
use tower::{Layer, ServiceExt};

use crate::{
    RedisConfig,
    connection::{Command, Connection},
    dial::Dialer,
    fences::Fences,
    subscription::Subscription,
    tier::READ_ROOM,
};

/// A link to Redis, which is a store for rate limits and gives a [cache tier](Self::tier).
///
/// Clones share two connections: one for commands, and one on which caches hear of invalidations.
#[derive(Clone)]
pub struct Redis(pub(crate) Arc<Link>);

pub(crate) struct Link {
    pub(crate) config: RedisConfig,
    /// What `ca_file` held when the link was built.
    pub(crate) authorities: Option<Vec<u8>>,
    /// For commands that a call waits for.
    pub(crate) urgent: Guarded,
    pub(crate) background: Guarded,
    pub(crate) fences: Arc<Fences>,
    /// A permit for each byte of the large records that may be in memory.
    pub(crate) read_room: Arc<Semaphore>,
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
        let (authorities, dialer) = (config.authorities(), Dialer::new(&config));
        let database = dialer.as_ref().map_or(0, |dialer| dialer.login.db());
        let fences = Arc::new(Fences::new(&config.prefix, database));
        let connection = Connection::new(dialer, config.background_timeout);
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
        let observer = Hooks::default().observer("redis", &hooks);
        Self(Arc::new(Link {
            urgent: guard(config.timeout),
            background: guard(config.background_timeout),
            subscription: Subscription::new(connection, fences.clone(), observer, &config),
            fences,
            read_room: Arc::new(Semaphore::new(READ_ROOM)),
            authorities,
            breaker,
            config,
        }))
    }

    /// The second tier for [`CacheConfig::tier`](seawall_cache::CacheConfig::tier).
    pub fn tier(&self) -> Arc<dyn Tier> {
        self.0.clone()
    }

    /// Returns the state of the link to Redis as it is now.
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
