//! The one connection that carries all commands, made when it is needed.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{
    AsyncConnectionConfig, Client, RedisError, ScriptInvocation, ServerErrorKind, Value,
    aio::MultiplexedConnection,
};
use seawall_core::{__private::sync::Mutex, Error, Plain, Verdict};
use tower::Service;

type Attempt = Shared<BoxFuture<'static, Result<MultiplexedConnection, RedisError>>>;

/// A type with no lifetime in it, or rustc could not prove that the layers' futures are `Send`.
pub(crate) struct Command(pub(crate) ScriptInvocation<'static>);

#[derive(Clone)]
pub(crate) struct Connection(Arc<State>);

struct State {
    client: Client,
    config: AsyncConnectionConfig,
    attempt: Mutex<Option<Attempt>>,
}

impl Connection {
    pub(crate) fn new(client: Client, timeout: Duration) -> Self {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(timeout))
            .set_response_timeout(None);
        Self(Arc::new(State { client, config, attempt: Mutex::new(None) }))
    }

    /// Lets go of an established connection, whose peer may have vanished without closing it.
    pub(crate) fn abandon(&self) {
        self.forget(|attempt| attempt.peek().is_some());
    }

    fn forget(&self, is_dead: impl FnOnce(&mut Attempt) -> bool) {
        let dead = self.0.attempt.lock().take_if(is_dead);
        drop(dead);
    }

    fn attempt(&self) -> Attempt {
        let mut current = self.0.attempt.lock();
        if let Some(attempt) =
            current.as_ref().filter(|attempt| !matches!(attempt.peek(), Some(Err(_))))
        {
            return attempt.clone();
        }
        let (client, config) = (self.0.client.clone(), self.0.config.clone());
        let connect =
            async move { client.get_multiplexed_async_connection_with_config(&config).await };
        let attempt = current.insert(connect.boxed().shared()).clone();
        drop(current);
        // A handshake may take longer than any one call waits.
        tokio::spawn(attempt.clone());
        attempt
    }

    async fn run(self, command: Command) -> Result<Value, RedisError> {
        let attempt = self.attempt();
        let result = command.0.invoke_async(&mut attempt.clone().await?).await;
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
