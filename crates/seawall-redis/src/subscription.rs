//! Hears of other instances' invalidations, and empties the caches when some may have been missed.

use std::{
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::StreamExt;
use redis::{Client, Value};
use seawall_cache::tier::{Invalidation, Listener};
use seawall_core::{
    __private::sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    BoxError,
};
use tokio::{
    runtime::Handle,
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::RedisConfig;

/// How long the connection may be quiet before it is tested.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Starting,
    InPlace,
    Lost,
}

pub(crate) struct Subscription {
    source: Source,
    listeners: Mutex<Vec<Listener>>,
    state: watch::Sender<State>,
    /// Whether a cache may have stored something while nobody was listening.
    has_gap: AtomicBool,
    task: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
struct Source {
    client: Client,
    channel: String,
    timeout: Duration,
}

pub(crate) fn encode(invalidation: &Invalidation) -> String {
    match invalidation {
        Invalidation::Key(key) => format!("key {key}"),
        Invalidation::Prefix(prefix) => format!("prefix {prefix}"),
    }
}

fn decode(message: &[u8]) -> Option<Invalidation> {
    match str::from_utf8(message).ok()?.split_once(' ')? {
        ("key", key) => Some(Invalidation::Key(key.into())),
        ("prefix", prefix) => Some(Invalidation::Prefix(prefix.into())),
        _ => None,
    }
}

impl Subscription {
    pub(crate) fn new(client: Client, config: &RedisConfig) -> Arc<Self> {
        // Channels, unlike keys, are shared by all of a server's databases.
        let database = client.get_connection_info().redis_settings().db();
        let channel = format!("{}invalidations:{database}", config.prefix);
        Arc::new(Self {
            source: Source { client, channel, timeout: config.background_timeout },
            listeners: Mutex::default(),
            state: watch::Sender::new(State::Starting),
            has_gap: AtomicBool::new(false),
            task: Mutex::default(),
        })
    }

    pub(crate) fn channel(&self) -> &str {
        &self.source.channel
    }

    pub(crate) fn is_in_place(&self) -> bool {
        *self.state.borrow() == State::InPlace
    }

    pub(crate) fn add(self: &Arc<Self>, listener: Listener) {
        // After a reload, the cache may hold what it stored before it had this tier.
        listener.missed();
        self.listeners.lock().push(listener);
        self.start();
    }

    /// Waits for the first try at subscribing, so that its success need not empty the caches.
    pub(crate) async fn await_first(self: &Arc<Self>, limit: Duration) -> Result<(), BoxError> {
        /// Notes a read that goes on unheard, also if it is dropped while it waits.
        struct Unheard<'a>(&'a Subscription);

        impl Drop for Unheard<'_> {
            fn drop(&mut self) {
                self.0.has_gap.fetch_or(!self.0.is_in_place(), SeqCst);
            }
        }

        self.start();
        if *self.state.borrow() == State::Starting {
            let (_unheard, mut state) = (Unheard(self), self.state.subscribe());
            timeout(limit, state.wait_for(|state| *state != State::Starting)).await??;
        }
        Ok(())
    }

    /// Starts the task, if there is a runtime, and again if its runtime has gone.
    fn start(self: &Arc<Self>) {
        let mut task = self.task.lock();
        if task.as_ref().is_none_or(JoinHandle::is_finished)
            && let Ok(runtime) = Handle::try_current()
        {
            self.has_gap.fetch_or(task.is_some(), SeqCst);
            *task = Some(runtime.spawn(self.source.clone().run(Arc::downgrade(self))));
        }
    }

    /// Passes on an invalidation, or with `None`, the news that some were missed.
    fn tell(&self, invalidation: Option<&Invalidation>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.is_closed());
        let open = listeners.clone();
        drop(listeners);
        for listener in open {
            invalidation.map_or_else(|| listener.missed(), |heard| listener.invalidate(heard));
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.get_mut().iter().for_each(JoinHandle::abort);
    }
}

impl Source {
    async fn run(self, owner: Weak<Subscription>) {
        loop {
            let _ = self.listen(&owner).await;
            if let Some(owner) = owner.upgrade() {
                owner.has_gap.store(true, SeqCst);
                owner.state.send_replace(State::Lost);
            }
            sleep(RECONNECT).await;
        }
    }

    /// Subscribes, and passes on messages until the connection fails.
    async fn listen(&self, owner: &Weak<Subscription>) -> Result<Infallible, BoxError> {
        let connection = timeout(self.timeout, self.client.get_async_pubsub()).await??;
        let (mut commands, mut messages) = connection.split();
        timeout(self.timeout, commands.subscribe(&self.channel)).await??;
        if let Some(owner) = owner.upgrade() {
            if owner.has_gap.swap(false, SeqCst) {
                owner.tell(None);
            }
            owner.state.send_replace(State::InPlace);
        }
        loop {
            match timeout(HEARTBEAT, messages.next()).await {
                Ok(message) => {
                    let heard = decode(message.ok_or("the connection closed")?.get_payload_bytes());
                    owner.upgrade().ok_or("the link is gone")?.tell(heard.as_ref());
                }
                Err(_) => drop(timeout(self.timeout, commands.ping::<Value>()).await??),
            }
        }
    }
}
