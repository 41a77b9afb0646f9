//! Which of an upstream's routes a circuit's evidence is about.

use seawall_core::__private::Route;

const MOST_SUSPECTS: usize = 32;
const PROMPT_SLOTS: usize = 16;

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

/// Some of the routes that were last seen to answer promptly. A new one may push another out.
#[derive(Debug, Default)]
pub(crate) struct PromptRoutes([Option<u16>; PROMPT_SLOTS]);

impl PromptRoutes {
    pub(crate) fn contains(&self, route: Route) -> bool {
        let (slot, tag) = place(route);
        self.0[slot] == Some(tag)
    }

    pub(crate) fn note(&mut self, route: Route, is_prompt: bool) {
        let (slot, tag) = place(route);
        if is_prompt || self.contains(route) {
            self.0[slot] = is_prompt.then_some(tag);
        }
    }
}

fn place(route: Route) -> (usize, u16) {
    (route.spread() as usize % PROMPT_SLOTS, route.spread() as u16)
}
