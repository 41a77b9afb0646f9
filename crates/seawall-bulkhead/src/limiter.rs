//! What all clones of a layer share.

use std::sync::Arc;

use seawall_core::{
    __private::{Keyed, Owner, Route, WaitingRoom, sync::atomic::AtomicBool},
    Call, Error, ErrorKind, Observer, context,
};

use crate::{
    BulkheadConfig,
    compartment::{Arrival, Ceiling, Compartment},
    lag::Lag,
};

#[derive(Debug)]
pub(crate) struct Limiter {
    pub(crate) config: BulkheadConfig,
    pub(crate) observer: Observer,
    pub(crate) lag: Arc<Lag>,
    pub(crate) live: Arc<Live>,
}

/// What a reload keeps.
#[derive(Debug)]
pub(crate) struct Live {
    pub(crate) compartments: Keyed<Compartment>,
    pub(crate) ceiling: Ceiling,
    pub(crate) room: WaitingRoom,
    pub(crate) adapts: AtomicBool,
}

impl Owner for Limiter {
    type State = Compartment;

    #[inline]
    fn keyed(&self) -> &Keyed<Compartment> {
        &self.live.compartments
    }
}

impl Limiter {
    /// Tells an adaptive limit that a call has arrived. A fixed limit reads no clock and no path.
    #[inline]
    pub(crate) fn arrive(&self, compartment: &Compartment, request: &impl Call) -> Option<Arrival> {
        self.config.limit.is_none().then(|| {
            let (slot, at) = (compartment.routes.find(Route::of(request)), context::arrival());
            compartment.routes.get(slot).note_arrival(at);
            Arrival { slot, at }
        })
    }

    /// Whether the runtime is too far behind to take this call on.
    #[inline]
    pub(crate) fn lags(&self, compartment: &Compartment, arrival: Arrival) -> bool {
        self.config.max_lag.is_some_and(|max_lag| {
            self.lag.is_too_long(compartment.routes.get(arrival.slot), max_lag, arrival.at)
        })
    }

    pub(crate) fn refuse(&self) -> Error {
        self.observer.refusal(ErrorKind::BulkheadFull, None)
    }
}
