use std::{
    sync::Arc,
    task::{Context, Poll},
};

use seawall_core::{
    Answer, Call, Error, ErrorKind, Hooks, KeyHash, Observer, Outgoing, Overrides, Settings,
    Shared,
    admit::{Admission, Admit},
    deadline,
    keyed::{Keyed, Lease, Owner, State},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    wrap::fill,
};

use crate::{
    BulkheadConfig, adaptive,
    compartment::{Bounds, Compartment},
    permit::{Running, Waiter, millis},
    queue::Rank,
};

/// Limits the calls in progress. Clones share their permits.
#[derive(Clone, Debug)]
pub struct BulkheadLayer(Shared<Limiter>);

seawall_core::layer! {
    wraps BulkheadLayer =>
    /// A service behind a [`BulkheadLayer`].
    Bulkhead
}

/// The live figures of a bulkhead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BulkheadSnapshot {
    /// The calls that hold a permit, over all keys.
    pub running: usize,
    /// The calls that wait for one, over all keys.
    pub queued: usize,
    /// The limit; with several keys, the lowest.
    pub limit: usize,
    /// The keys that have a limit of their own.
    pub keys: usize,
}

#[derive(Debug)]
pub(crate) struct Limiter {
    pub(crate) config: BulkheadConfig,
    pub(crate) observer: Observer,
    /// If the limit adapts, the milliseconds after which a call is slow.
    pub(crate) slow: Option<u64>,
    pub(crate) live: Arc<Live>,
}

/// What a reload keeps.
#[derive(Debug)]
pub(crate) struct Live {
    compartments: Keyed<Compartment>,
    pub(crate) bounds: Bounds,
    pub(crate) adapts: AtomicBool,
}

impl BulkheadLayer {
    /// A fixed limit, with the default queue.
    ///
    /// # Panics
    ///
    /// If `limit` is 0. [`BulkheadConfig::build`] gives an error instead.
    #[track_caller]
    pub fn new(limit: usize) -> Self {
        match BulkheadConfig::default().limit(limit).build() {
            Ok(layer) => layer,
            Err(error) => panic!("{}", error.within("bulkhead")),
        }
    }

    pub(crate) fn assemble(
        config: BulkheadConfig,
        observer: Observer,
        previous: Option<&Self>,
    ) -> Self {
        let live = previous.map(|previous| previous.0.live.clone()).unwrap_or_else(|| {
            Arc::new(Live {
                compartments: Keyed::new(0),
                bounds: Bounds::default(),
                adapts: AtomicBool::new(false),
            })
        });
        let adapts = config.limit.is_none();
        live.compartments.set_max_keys(config.max_keys);
        live.bounds.set(&config);
        live.adapts.store(adapts, SeqCst);
        for compartment in live.compartments.states() {
            if !adapts {
                compartment.reset();
            }
            compartment.grant(&live.bounds);
        }
        let slow =
            adapts.then_some((config.max_backlog.as_secs_f64() * adaptive::SLOW * 1e3) as u64);
        Self(Shared::new(Limiter { config, observer, slow, live }))
    }

    /// The live figures.
    pub fn snapshot(&self) -> BulkheadSnapshot {
        let Live { compartments, bounds, .. } = &*self.0.live;
        let limits = compartments.states().map(|compartment| compartment.limit(bounds));
        BulkheadSnapshot {
            running: compartments.states().map(Compartment::running).sum(),
            queued: compartments.states().map(Compartment::queued).sum(),
            limit: limits.min().unwrap_or_default(),
            keys: compartments.keys(),
        }
    }
}

/// An adaptive limit.
impl Default for BulkheadLayer {
    fn default() -> Self {
        BulkheadConfig::default().assemble(&Hooks::default(), None)
    }
}

impl Owner for Limiter {
    type State = Compartment;

    #[inline]
    fn keyed(&self) -> &Keyed<Compartment> {
        &self.live.compartments
    }
}

impl Limiter {
    pub(crate) fn refuse(&self, compartment: &Compartment) -> Error {
        compartment.note_refusal();
        self.observer.refuse(ErrorKind::BulkheadFull, None)
    }
}

impl Admit for BulkheadLayer {
    type Pass = Running;
    type Wait = Waiter;

    #[inline(always)]
    fn admit<R: Call>(
        &self,
        request: &Outgoing<'_, R>,
        running: &mut Option<Running>,
    ) -> Admission<Waiter> {
        let limiter = &*self.0;
        let key = request.key(&limiter.config.key);
        let (place, compartment) = limiter.keyed().locate(key);
        let mut now = 0;
        if limiter.slow.is_some() {
            now = millis(deadline::moment());
            compartment.note_arrival(now);
        }
        if compartment.try_enter(&limiter.live.bounds, || limiter.keyed().holds(place, key)) {
            fill(running, Some(Running::new(place, compartment, now)));
            return Admission::Admitted;
        }
        self.admit_leased(key, now, request.overrides(), running)
    }

    fn poll_wait(&self, waiter: &mut Waiter, cx: &mut Context<'_>) -> Poll<Result<Running, Error>> {
        waiter.poll(cx)
    }

    #[inline(always)]
    fn enter(running: &mut Running) -> impl Sized {
        running.escort.watch()
    }

    #[inline(always)]
    fn finish<A: Answer>(&self, running: &mut Running, result: &mut Result<A, Error>) {
        running.finish(&self.0, result);
    }

    #[inline(always)]
    fn release(&self, running: &mut Running) {
        running.release(&self.0);
    }
}

impl BulkheadLayer {
    fn admit_leased(
        &self,
        key: KeyHash,
        now: u64,
        overrides: Option<&Overrides>,
        running: &mut Option<Running>,
    ) -> Admission<Waiter> {
        let Limiter { config, live, .. } = &*self.0;
        let compartment = Lease::new(&self.0, key);
        let rank = Rank {
            priority: overrides.map(|overrides| overrides.priority).unwrap_or_default(),
            is_first_attempt: deadline::attempt() == 1,
        };
        if compartment.try_enter(&live.bounds, || true) {
            *running = Some(Running::new(compartment.place(), &compartment, now));
            Admission::Admitted
        } else if config.queue > 0
            && !config.max_wait.is_zero()
            && let Some(place) = compartment.join(rank, config, &live.bounds)
        {
            Admission::Waiting(Waiter::new(compartment, place))
        } else {
            Admission::Refused(self.0.refuse(&compartment))
        }
    }
}
