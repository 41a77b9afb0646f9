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

#[cfg(test)]
mod tests {
    use super::*;

    /// A route beneath `/users`, with a name that does not look like an id.
    fn user(number: usize) -> Route {
        Route::of(&http::Request::get(format!("/users/u{number}")).body(()).unwrap())
    }

    #[test]
    fn one_suspect_too_many_makes_all_that_start_alike_suspect() {
        let mut suspects = Suspects::default();
        (0..MOST_SUSPECTS).for_each(|number| suspects.add(user(number)));
        assert!(!suspects.covers(user(99)));
        suspects.add(user(MOST_SUSPECTS));
        assert!(suspects.covers(user(99)) && !suspects.covers(Route::default()));
    }

    #[test]
    fn only_the_routes_that_succeeded_last_keep_their_time() {
        let mut latest = Latest::default();
        for number in (0..=MOST_TIMED).chain([5, 5]) {
            latest.note(Timed {
                route: user(number),
                began: Moment::ZERO,
                latency: Duration::ZERO,
            });
        }
        let kept = (0..=MOST_TIMED).filter(|&number| latest.of(user(number)).is_some());
        assert!(kept.eq(1..=MOST_TIMED));
    }
}
