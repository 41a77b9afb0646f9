use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use redis::Value;
use seawall_cache::tier::{Invalidation, Listener, Lookup, Tier, TierFuture};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    fences::{GET, PURGE, PUT, REMOVE},
    handle::Link,
    subscription::encode,
};

/// Starts a record, before its fence in 20 digits. Records of the first release have neither.
const STAMP_TAG: &str = "SWr1";
const STAMP_LEN: usize = STAMP_TAG.len() + 20;

/// The largest record that is read at the first try. A larger one first needs room in [`READ_ROOM`].
const SMALL_RECORD: usize = 64 << 10;
/// How many bytes of larger records one link may be reading or holding.
pub(crate) const READ_ROOM: usize = 32 << 20;

/// A record, and the room that it takes until it is dropped.
struct Record {
    bytes: Vec<u8>,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Record {
    /// The value, without the stamp.
    fn as_ref(&self) -> &[u8] {
        let is_stamped = self.bytes.starts_with(STAMP_TAG.as_bytes());
        self.bytes.get(STAMP_LEN..).filter(|_| is_stamped).unwrap_or(&self.bytes)
    }
}

impl Link {
    fn record(&self, key: &str) -> String {
        format!("{}cache:{key}", self.config.prefix)
    }
}

impl Tier for Link {
    fn get<'a>(&'a self, key: &'a str) -> TierFuture<'a, Lookup> {
        Box::pin(async move {
            self.subscription.await_first(self.config.timeout).await?;
            let read = |most: usize| {
                self.fences.run(&GET, move |mut command| {
                    command.key(self.record(key)).arg(most);
                    self.urgent.run(command)
                })
            };
            let (mut found, mut room) = (read(SMALL_RECORD).await?, None);
            if let (_, Value::Int(len)) = found {
                let len = usize::try_from(len)?;
                let permits = len.min(READ_ROOM).try_into()?;
                room = Some(Arc::clone(&self.read_room).acquire_many_owned(permits).await?);
                found = read(len).await?;
            }
            let value = match found.1 {
                Value::BulkString(bytes) => Some(Bytes::from_owner(Record { bytes, _room: room })),
                _ => None,
            };
            Ok(Lookup { value, fence: found.0.clock })
        })
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Bytes,
        ttl: Duration,
        fence: u64,
    ) -> TierFuture<'a, ()> {
        let put = self.fences.run(&PUT, move |mut command| {
            let record = [format!("{STAMP_TAG}{fence:020}").as_bytes(), &value].concat();
            command.key(self.record(key)).arg(record).arg(ttl.as_millis() as u64).arg(fence);
            self.background.run(command)
        });
        Box::pin(async { put.await.map(drop) })
    }

    fn invalidate<'a>(&'a self, invalidation: &'a Invalidation) -> TierFuture<'a, ()> {
        let script = match invalidation {
            Invalidation::Key(_) => &REMOVE,
            Invalidation::Prefix(_) => &PURGE,
        };
        let invalidate = self.fences.run(script, move |mut command| {
            command.arg(encode(invalidation));
            match invalidation {
                Invalidation::Key(key) => command.key(self.record(key)),
                Invalidation::Prefix(prefix) => command.arg(self.record(prefix)),
            };
            self.background.run(command)
        });
        Box::pin(async {
            // A write can store its response without any lookup having come before it.
            self.subscription.start_late();
            invalidate.await.map(drop)
        })
    }

    fn subscribe(&self, listener: Listener) {
        self.subscription.add(listener);
    }
}
