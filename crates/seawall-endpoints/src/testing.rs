//! What the unit tests share.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{Moment, Shared},
    Hooks, KeyHash,
};

use crate::{
    EndpointsConfig,
    chooser::Chooser,
    health::Facts,
    list::Member,
    record::{Ending, Failure, FailureKind},
};

pub(crate) const READ: Facts =
    Facts { route: 1, caller: KeyHash::NONE, is_idempotent: true, can_move_on: true };
pub(crate) const URLS: [&str; 3] = ["http://a", "http://b", "http://c"];

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn at(millis: u64) -> Moment {
    Moment(1 << 40).after(ms(millis))
}

pub(crate) fn served(millis: u64) -> Ending {
    Ending::Served(ms(millis))
}

pub(crate) fn failure(kind: FailureKind) -> Ending {
    Ending::Failed(Failure { kind, ..Failure::default() })
}

pub(crate) fn chooser(config: EndpointsConfig) -> Shared<Chooser> {
    fastrand::seed(7);
    let observer = config.hooks.observer("endpoints", &Hooks::default());
    let chooser = Chooser { config, observer, live: Arc::default() };
    chooser.live.set(&chooser.config.urls).unwrap();
    Shared::new(chooser)
}

pub(crate) fn members<const N: usize>(chooser: &Chooser) -> [Arc<Member>; N] {
    std::array::from_fn(|place| chooser.live.list.load().members[place].clone())
}

impl crate::health::Health {
    /// Takes in a whole call on `route`.
    pub(crate) fn call(&mut self, route: u64, ending: Ending, now: Moment) -> Option<bool> {
        let ticket = self.enter(route, false, now);
        self.leave(ticket);
        self.ended(ticket, route, ending, now)
    }
}
