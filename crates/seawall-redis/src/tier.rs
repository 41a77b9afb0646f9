use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use redis::{Script, ScriptInvocation};
use seawall_cache::tier::{Invalidation, Listener, Lookup, Tier, TierFuture};

use crate::{handle::Link, subscription::encode};

macro_rules! scripts {
    ($($name:ident = $file:literal),*) => {$(
        static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("scripts/fences.lua"), include_str!($file)))
        });
    )*};
}

scripts! {
    GET = "scripts/get.lua",
    PUT = "scripts/put.lua",
    REMOVE = "scripts/remove.lua",
    SWEEP = "scripts/sweep.lua"
}

impl Link {
    fn record(&self, key: &str) -> String {
        format!("{}cache:{key}", self.config.prefix)
    }

    fn command(&self, script: &'static Script) -> ScriptInvocation<'static> {
        script.key(format!("{}fences", self.config.prefix))
    }

    fn announcing(
        &self,
        script: &'static Script,
        invalidation: &Invalidation,
    ) -> ScriptInvocation<'static> {
        let mut command = self.command(script);
        command.arg(self.subscription.channel()).arg(encode(invalidation));
        command
    }
}

impl Tier for Link {
    fn get<'a>(&'a self, key: &'a str) -> TierFuture<'a, Lookup> {
        Box::pin(async move {
            self.subscription.await_first(self.config.timeout).await?;
            let mut command = self.command(&GET);
            command.key(self.record(key));
            let (fence, value): (u64, Option<Vec<u8>>) = self.urgent.run(command).await?;
            Ok(Lookup { value: value.map(Bytes::from), fence })
        })
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Bytes,
        ttl: Duration,
        fence: u64,
    ) -> TierFuture<'a, ()> {
        let mut command = self.command(&PUT);
        command.key(self.record(key)).arg(&*value).arg(ttl.as_millis() as u64).arg(fence);
        Box::pin(self.background.run(command))
    }

    fn invalidate<'a>(&'a self, invalidation: &'a Invalidation) -> TierFuture<'a, ()> {
        Box::pin(async move {
            match invalidation {
                Invalidation::Key(key) => {
                    let mut command = self.announcing(&REMOVE, invalidation);
                    command.key(self.record(key));
                    self.background.run(command).await
                }
                Invalidation::Prefix(prefix) => {
                    let mut cursor = 0_u64;
                    loop {
                        let mut command = self.announcing(&SWEEP, invalidation);
                        command.arg(self.record(prefix) + "*").arg(cursor);
                        cursor = self.background.run(command).await?;
                        if cursor == 0 {
                            return Ok(());
                        }
                    }
                }
            }
        })
    }

    fn subscribe(&self, listener: Listener) {
        self.subscription.add(listener);
    }
}
