//! What all clones of a layer share.

use std::sync::Arc;

use seawall_core::{
    __private::{Keyed, Moment, Owner, WaitingRoom, sync::atomic::AtomicBool},
    Error, ErrorKind, Observer,
};

use crate::{
    BulkheadConfig,
    compartment::{Bounds, Compartment},
};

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
    pub(crate) compartments: Keyed<Compartment>,
    pub(crate) bounds: Bounds,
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

/// A time in milliseconds, which is as fine as the adaptive limit needs.
#[inline]
pub(crate) fn millis(time: impl Into<Moment>) -> u64 {
    time.into().0 / 1_000_000
}

impl Limiter {
    /// Tells an adaptive limit that a call has arrived, and gives the time. A fixed limit reads no clock.
    #[inline]
    pub(crate) fn note_arrival(&self, compartment: &Compartment) -> u64 {
        if self.slow.is_none() {
            return 0;
        }
        let now = millis(Moment::now());
        compartment.note_arrival(now);
        now
    }

    pub(crate) fn refuse(&self, compartment: &Compartment) -> Error {
        compartment.note_refusal();
        self.observer.refuse(ErrorKind::BulkheadFull, None)
    }
}
