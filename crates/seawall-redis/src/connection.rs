//! The one connection that carries all commands, made when it is needed.
//!
//! After a failover the old primary may go on answering, and only a new connection finds the new one.
//! So a connection that is in use is regularly replaced, in the background.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{
    AsyncConnectionConfig, RedisConnectionInfo, RedisError, ScriptInvocation, ServerErrorKind,
    Value,
    aio::{MultiplexedConnection, PubSub},
};
use seawall_core::{__private::sync::Mutex, ConfigError, Error, Plain, Verdict};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tower::Service;

use crate::{
    contain::{catching, within},
    dial::{Dialer, Socket},
};

const RENEW_AFTER: Duration = Duration::from_secs(2);
/// How many commands may be unanswered. This bounds the replies that are in memory.
const MAX_IN_FLIGHT: usize = 1024;

type Attempt = Shared<BoxFuture<'static, Result<Established, RedisError>>>;

/// A type with no lifetime in it, or rustc could not prove that the layers' futures are `Send`.
pub(crate) struct Command(pub(crate) ScriptInvocation<'static>);

#[derive(Clone)]
pub(crate) struct Connection(Arc<State>);

struct State {
    opener: Arc<Opener>,
    current: Mutex<Option<Current>>,
    renewed: Notify,
}

struct Opener {
    /// An error if `ca_file` went away between validating the settings and building the link.
    dialer: Result<Dialer, ConfigError>,
    timeout: Duration,
}

struct Current {
    attempt: Attempt,
    renew_at: Instant,
    renewal: Option<AbortOnDropHandle<()>>,
}

/// A connection, which closes when its last command has let go of it.
#[derive(Clone)]
struct Established {
    commands: MultiplexedConnection,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Opener {
    async fn open(&self) -> io::Result<(&RedisConnectionInfo, Box<dyn Socket>)> {
        let dialer = self.dialer.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        Ok((&dialer.login, dialer.open().await?))
    }

    fn attempt(self: Arc<Self>) -> Attempt {
        let limit = self.timeout;
        let connect = async move {
            let (login, socket) = self.open().await?;
            let config = AsyncConnectionConfig::new()
                .set_response_timeout(None)
                .set_concurrency_limit(MAX_IN_FLIGHT);
            let (commands, driver) =
                MultiplexedConnection::new_with_config(login, socket, config).await?;
            let _driver = Arc::new(AbortOnDropHandle::new(tokio::spawn(driver)));
            Ok(Established { commands, _driver })
        };
        catching(within(limit, "connecting", connect)).boxed().shared()
    }
}

impl Current {
    fn new(attempt: Attempt) -> Self {
        Self { attempt, renew_at: Instant::now() + RENEW_AFTER, renewal: None }
    }

    fn needs_renewal(&self) -> bool {
        Instant::now() >= self.renew_at
            && self.renewal.as_ref().is_none_or(AbortOnDropHandle::is_finished)
    }
}

impl Connection {
    pub(crate) fn new(dialer: Result<Dialer, ConfigError>, timeout: Duration) -> Self {
        let opener = Arc::new(Opener { dialer, timeout });
        Self(Arc::new(State { opener, current: Mutex::new(None), renewed: Notify::new() }))
    }

    /// Opens a further connection, for subscribing.
    pub(crate) async fn subscriber(&self) -> Result<PubSub, RedisError> {
        let (login, socket) = self.0.opener.open().await?;
        PubSub::new(login, socket).await
    }

    /// Resolves when commands have moved to a new connection, and so perhaps to another server.
    pub(crate) async fn renewed(&self) {
        self.0.renewed.notified().await;
    }

    /// Lets go of an established connection, whose peer may have vanished without closing it.
    pub(crate) fn abandon(&self) {
        self.forget(|attempt| attempt.peek().is_some());
    }

    fn forget(&self, is_dead: impl FnOnce(&Attempt) -> bool) {
        let dead = self.0.current.lock().take_if(|current| is_dead(&current.attempt));
        drop(dead);
    }

    fn attempt(&self) -> Attempt {
        let mut slot = self.0.current.lock();
        if let Some(current) =
            slot.as_mut().filter(|current| !matches!(current.attempt.peek(), Some(Err(_))))
        {
            if current.needs_renewal() {
                current.renew_at = Instant::now() + RENEW_AFTER;
                current.renewal = Some(self.renew());
            }
            return current.attempt.clone();
        }
        let attempt = self.0.opener.clone().attempt();
        *slot = Some(Current::new(attempt.clone()));
        drop(slot);
        // A handshake may take longer than any one call waits.
        tokio::spawn(attempt.clone());
        attempt
    }

    /// Moves commands to a new connection once it is ready. If it fails, the old one stays.
    fn renew(&self) -> AbortOnDropHandle<()> {
        let (attempt, state) = (self.0.opener.clone().attempt(), Arc::downgrade(&self.0));
        AbortOnDropHandle::new(tokio::spawn(async move {
            if attempt.clone().await.is_ok()
                && let Some(state) = state.upgrade()
            {
                let old = state.current.lock().replace(Current::new(attempt));
                state.renewed.notify_one();
                drop(old);
            }
        }))
    }

    pub(crate) async fn run(self, command: Command) -> Result<Value, RedisError> {
        let attempt = self.attempt();
        let mut established = attempt.clone().await?;
        let result = catching(command.0.invoke_async(&mut established.commands)).await;
        if result.as_ref().is_err_and(needs_new_connection) {
            self.forget(|current| current.ptr_eq(&attempt));
        }
        result
    }
}

/// After a failover the old primary is read-only, and its name leads to the new one.
fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || error.kind() == ServerErrorKind::ReadOnly.into()
}

impl Service<Plain<Command>> for Connection {
    type Response = Plain<Value>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Plain<Value>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, command: Plain<Command>) -> Self::Future {
        let failure = |error| Error::new(error).with_verdict(Verdict::FAILURE);
        self.clone()
            .run(command.value)
            .map(move |result| result.map(Plain::new).map_err(failure))
            .boxed()
    }
}
