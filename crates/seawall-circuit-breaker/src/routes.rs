//! Which of an upstream's routes a circuit's evidence is about.

use std::time::Duration;

use seawall_core::__private::{Moment, Route};

const MOST_SUSPECTS: usize = 32;
const MOST_TIMED: usize = 16;

/// The routes that have failed since the last success.
///
/// When there are too many, as when a path holds names, each stands for all that start as it does.
#[derive(Debug, Default)]
pub(crate) struct Suspects {
    routes: Vec<Route>,
    /// How much of each route has been given up to make room.
    trimmed: u32,
}

impl Suspects {
    pub(crate) fn covers(&self, route: Route) -> bool {
        self.routes.contains(&route.prefix(Route::WHOLE - self.trimmed))
    }

    pub(crate) fn add(&mut self, route: Route) {
        while !self.covers(route) {
            if self.routes.len() < MOST_SUSPECTS {
                return self.routes.push(route.prefix(Route::WHOLE - self.trimmed));
            }
            self.trimmed += 1;
            for known in std::mem::take(&mut self.routes) {
                self.add(known);
            }
        }
    }
}

/// A success that was timed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timed {
    pub(crate) route: Route,
    pub(crate) began: Moment,
    pub(crate) latency: Duration,
}

/// The latest timed success of each of the routes that had one last.
#[derive(Debug, Default)]
pub(crate) struct Latest(Vec<Timed>);

impl Latest {
    pub(crate) fn of(&self, route: Route) -> Option<Timed> {
        self.0.iter().copied().find(|known| known.route == route)
    }

    pub(crate) fn note(&mut self, success: Timed) {
        self.0.retain(|known| known.route != success.route);
        self.0.truncate(MOST_TIMED - 1);
        self.0.insert(0, success);
    }
}
