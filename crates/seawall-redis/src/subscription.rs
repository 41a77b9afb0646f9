//! Hears of other instances' invalidations, and empties the caches when some may have been missed.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    pin::pin,
    sync::{Arc, Once, Weak},
    time::Duration,
};

use futures_util::{StreamExt, TryFutureExt, future::select};
use seawall_cache::tier::{Invalidation, Listener};
use seawall_core::{
    __private::sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    BoxError, EventKind, Observer,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{
    RedisConfig,
    connection::{Command, Connection},
    contain::{catching, within},
    fences::{Fences, HEARTBEAT},
};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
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
    connection: Connection,
    fences: Arc<Fences>,
    observer: Observer,
    /// The channel of this link's own heartbeats.
    echo_channel: String,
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
    pub(crate) fn new(
        connection: Connection,
        fences: Arc<Fences>,
        observer: Observer,
        config: &RedisConfig,
    ) -> Arc<Self> {
        let random = RandomState::new().hash_one(());
        let echo_channel = format!("{}heartbeat:{random:016x}", config.prefix);
        let timeout = config.background_timeout;
        Arc::new(Self {
            source: Source { connection, fences, observer, echo_channel, timeout },
            listeners: Mutex::default(),
            state: watch::Sender::new(State::Starting),
            has_gap: AtomicBool::new(false),
            task: Mutex::default(),
        })
    }

    pub(crate) fn is_in_place(&self) -> bool {
        *self.state.borrow() == State::InPlace
    }

    pub(crate) fn add(self: &Arc<Self>, listener: Listener) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.is_closed());
        listeners.push(listener);
        drop(listeners);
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
            let settled = state.wait_for(|state| *state != State::Starting);
            within(limit, "subscribing", settled.err_into::<BoxError>()).await?;
        }
        Ok(())
    }

    /// Starts the task without waiting for it, so the caches may store something unheard.
    pub(crate) fn start_late(self: &Arc<Self>) {
        self.has_gap.fetch_or(!self.is_in_place(), SeqCst);
        self.start();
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

    fn now_in_place(&self) {
        if self.has_gap.swap(false, SeqCst) {
            self.tell(None);
        }
        self.state.send_replace(State::InPlace);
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
            let Err(cause) = catching(self.listen(&owner)).await;
            self.connection.abandon();
            if let Some(owner) = owner.upgrade() {
                owner.has_gap.store(true, SeqCst);
                if owner.state.send_replace(State::Lost) != State::Lost {
                    self.observer.emit_with_cause(EventKind::StoreFailed, &*cause);
                }
            }
            sleep(RECONNECT).await;
        }
    }

    /// Subscribes, and passes on messages until the connection fails or no longer gets them all.
    async fn listen(&self, owner: &Weak<Subscription>) -> Result<Infallible, BoxError> {
        let owner = || owner.upgrade().ok_or("the link is gone");
        let connection = within(self.timeout, "connecting", self.connection.subscriber()).await?;
        let (mut commands, mut messages) = connection.split();
        within(self.timeout, "subscribing", commands.subscribe(&self.fences.channel)).await?;
        // A first lookup is waiting. After a loss, only a heartbeat shows that all is well again.
        if *owner()?.state.borrow() == State::Starting {
            owner()?.now_in_place();
        }
        within(self.timeout, "subscribing", commands.subscribe(&self.echo_channel)).await?;

        let echo = Notify::new();
        let hear = pin!(async {
            while let Some(message) = messages.next().await {
                if message.get_channel_name() == self.echo_channel {
                    echo.notify_one();
                } else {
                    owner()?.tell(decode(message.get_payload_bytes()).as_ref());
                }
            }
            Err("the subscription's connection closed".into())
        });
        let check = pin!(async {
            let mut history = None;
            loop {
                within(self.timeout, "a heartbeat", self.heartbeat(&mut history, &echo)).await?;
                owner()?.now_in_place();
                let _ = timeout(HEARTBEAT_EVERY, self.connection.renewed()).await;
            }
        });
        select(check, hear).await.factor_first().0
    }

    /// Sends a message the way that invalidations go, and waits for it. It is late or lost if the
    /// subscription is dead, is left on an old primary, or has too many messages piled up.
    async fn heartbeat(&self, history: &mut Option<String>, echo: &Notify) -> Result<(), BoxError> {
        let sent = self.fences.run(&HEARTBEAT, |mut command| {
            command.arg(&self.echo_channel);
            self.connection.clone().run(Command(command)).err_into()
        });
        let (position, _) = sent.await?;
        if position.history.is_empty() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(target: "seawall", "Redis refuses INFO, so a restart or a failover may go unnoticed: allow `+info`");
            });
        }
        if *history.get_or_insert_with(|| position.history.clone()) != position.history {
            return Err("Redis has restarted or failed over".into());
        }
        echo.notified().await;
        Ok(())
    }
}
