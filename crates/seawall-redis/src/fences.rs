//! Runs the cache's scripts, and tells the server what this link has seen of its past.
//!
//! A server that has lost invalidations cannot say which, so it voids every record instead.
//! `scripts/fences.lua` has that side.

use std::sync::LazyLock;

use redis::{Script, ScriptInvocation, Value};
use seawall_core::{__private::sync::Mutex, BoxError};

macro_rules! scripts {
    ($($name:ident = $file:literal),*) => {$(
        pub(crate) static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("scripts/fences.lua"), include_str!($file)))
        });
    )*};
}

scripts! {
    GET = "scripts/get.lua",
    HEARTBEAT = "scripts/heartbeat.lua",
    PURGE = "scripts/purge.lua",
    PUT = "scripts/put.lua",
    REMOVE = "scripts/remove.lua"
}

pub(crate) struct Fences {
    key: String,
    /// The channel of invalidations.
    pub(crate) channel: String,
    seen: Mutex<Position>,
}

/// A point in a server's past.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Position {
    /// The server's replication ID, or nothing if this user may not ask for it.
    pub(crate) history: String,
    pub(crate) clock: u64,
}

impl Fences {
    pub(crate) fn new(prefix: &str, database: i64) -> Self {
        // Channels, unlike keys, are shared by all of a server's databases.
        let channel = format!("{prefix}invalidations:{database}");
        Self { key: format!("{prefix}fences"), channel, seen: Mutex::default() }
    }

    /// Runs `script`. `send` adds the script's own keys and arguments, and sends it.
    pub(crate) async fn run<F: Future<Output = Result<Value, BoxError>>>(
        &self,
        script: &'static Script,
        send: impl FnOnce(ScriptInvocation<'static>) -> F,
    ) -> Result<(Position, Value), BoxError> {
        let reported = self.seen.lock().clone();
        let mut command = script.key(&self.key);
        command.arg(&self.channel).arg(&reported.history).arg(reported.clock);
        let (history, clock, value) = redis::from_redis_value(send(command).await?)?;
        let position = Position { history, clock };

        let mut seen = self.seen.lock();
        if position.history == seen.history {
            seen.clock = seen.clock.max(clock);
        } else if *seen == reported {
            *seen = position.clone();
        } else {
            // Two servers are answering, and an invalidation that the old one took must be repeated.
            return Err("Redis failed over while the command was under way".into());
        }
        Ok((position, value))
    }
}
