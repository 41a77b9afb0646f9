//! All that is known about one endpoint, and what that means for a call that could go to it.

use std::{collections::VecDeque, time::Duration};

use seawall_core::{__private::Moment, KeyHash};

use crate::record::{Ending, Failure, FailureKind, Pause, Record};

/// How many routes have a record of their own. The one that was used least lately makes room.
const ROUTES: usize = 32;
/// A wait that an endpoint asks for keeps calls away for at most this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Evidence that is this old no longer stands, however few calls there have been since.
const FORGOTTEN: Duration = Duration::from_secs(300);
/// This many failures in a row are worth a line in the log. Fewer are common in a partial fault.
const NOTEWORTHY: u8 = 4;
/// This many seconds are added to each latency, since smaller differences are mostly noise.
const NOISE: f64 = 0.015;
/// A share of failures this large doubles an endpoint's cost. The cost grows with its square, so a
/// stray failure matters little and steady ones much.
const DOUBLING_FAULTS: f64 = 1.0 / 16.0;
/// An ordered list passes over an endpoint while more than this share of its calls fails.
const MOST_FAULTS: f64 = 0.25;
/// This many calls in flight double an endpoint's cost.
const ROOM: usize = 2;

/// What the choice of an endpoint needs to know about a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    pub(crate) route: u64,
    pub(crate) caller: KeyHash,
    pub(crate) is_idempotent: bool,
    /// Whether the call would go on to another endpoint if its own failed or were silent. Such a
    /// call makes a probe that costs its caller little.
    pub(crate) can_move_on: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    whole: Record,
    routes: Vec<(u64, Record)>,
    in_flight: usize,
    /// The calls in flight that no later call has overtaken, oldest first. A hang shows here first.
    unanswered: VecDeque<Ticket>,
    sent: u64,
    served_at: Moment,
    is_reported_down: bool,
}

/// A call in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    number: u64,
    pub(crate) sent_at: Moment,
    /// The route's usual latency here, in seconds.
    pub(crate) usual: Option<f64>,
    is_probe: bool,
    /// Whether the endpoint is down for bodies that broke, so that a good head proves nothing.
    pub(crate) doubts_body: bool,
}

/// How likely an endpoint is to serve a call, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// Its latest calls all succeeded.
    Sound,
    Ready,
    /// It works, but wants no calls for this long.
    Paused(Duration),
    /// It has failed this often in a row, where failures on the call's route count twice.
    Failing(u8),
    Silent,
}

/// Why a call should go to an endpoint that it would not otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    /// Its latency is old.
    Remeasure,
    /// It was down, and the call can go on to another if it still is.
    Cheap,
    /// It was down, and the call is lost if it still is.
    Costly,
    /// It was down so long ago that this says nothing.
    Forgotten,
}

/// An endpoint as one call finds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Survey {
    pub(crate) standing: Standing,
    pub(crate) probe: Option<Probe>,
    pub(crate) paused_for: Duration,
    pub(crate) served_at: Moment,
    /// The usual latency in seconds, of the call's route and of all routes.
    pub(crate) usual: [Option<f64>; 2],
    /// A latency that hardly any call of the route exceeds.
    pub(crate) longest: Option<f64>,
    /// What the endpoint's calls in flight, its lateness and its failures multiply its cost by.
    pub(crate) burden: f64,
}

impl Survey {
    /// What a call here costs, over what it costs at `rival`.
    ///
    /// Latency is squared. Otherwise an endpoint that is ten times as slow as the rest would still
    /// get a call whenever they had ten in flight.
    #[inline]
    pub(crate) fn cost_over(&self, rival: &Self) -> f64 {
        let slowness = match (self.usual, rival.usual) {
            ([Some(own), _], [Some(other), _]) | ([None, Some(own)], [None, Some(other)]) => {
                (own + NOISE) / (other + NOISE)
            }
            // An endpoint that has not been measured gets the benefit of the doubt.
            _ => 1.0,
        };
        slowness * slowness * self.burden / rival.burden
    }
}

impl Health {
    /// Notes that a new call is considering this endpoint, which is what makes its failures fade.
    #[inline]
    pub(crate) fn looked_at(&mut self, route: u64) {
        self.place(route).into_iter().for_each(|place| self.routes[place].1.looked_at());
        self.whole.looked_at();
    }

    #[inline]
    pub(crate) fn survey(&self, facts: Facts, is_ordered: bool, now: Moment) -> Survey {
        let (whole, route) = (&self.whole, self.place(facts.route).map(|it| &self.routes[it].1));
        // A route's own results count in full. Those of other routes prove less about it.
        let faults = route.map_or(0.0, |it| it.faults(now)).max(whole.faults(now) / 2.0);
        let lateness = self.lateness(now);
        let records = || route.into_iter().chain([whole]);
        let pauses = records().map(|it| it.paused_for(facts.caller, LONGEST_PAUSE, now));
        let paused_for = pauses.max().unwrap_or_default();
        let (standing, probe) = if records().any(Record::is_down) {
            self.survey_down(route, facts.can_move_on, now)
        } else if !paused_for.is_zero() {
            (Standing::Paused(paused_for), None)
        } else if is_ordered && route.unwrap_or(whole).faults(now) > MOST_FAULTS {
            (Standing::Failing(0), None)
        } else {
            let is_sound = route.unwrap_or(whole).is_sound() && lateness < 2.0;
            let is_stale = !is_ordered && route.is_some_and(|it| it.is_stale(now));
            let probe = is_stale.then_some(Probe::Remeasure);
            (if is_sound { Standing::Sound } else { Standing::Ready }, probe)
        };
        let penalty = 1.0 + (faults / DOUBLING_FAULTS).powi(2);
        Survey {
            standing,
            probe: probe.filter(|_| paused_for.is_zero()),
            paused_for,
            served_at: self.served_at,
            usual: [route.and_then(Record::usual), whole.usual()],
            longest: route.and_then(Record::longest),
            burden: (self.in_flight + ROOM) as f64 * lateness.powi(2) * penalty,
        }
    }

    fn survey_down(
        &self,
        route: Option<&Record>,
        can_move_on: bool,
        now: Moment,
    ) -> (Standing, Option<Probe>) {
        let down = || route.into_iter().chain([&self.whole]).filter(|it| it.is_down());
        let standing = match down().any(Record::is_silent) {
            true => Standing::Silent,
            false => Standing::Failing(route.map_or(0, Record::failures) + self.whole.failures()),
        };
        let probe = match () {
            () if down().all(|it| it.idle_for(now) >= FORGOTTEN) => Probe::Forgotten,
            () if down().any(|it| it.is_costly(can_move_on)) => Probe::Costly,
            () => Probe::Cheap,
        };
        (standing, down().all(|it| it.wants_probe(can_move_on, now)).then_some(probe))
    }

    /// How many times its usual latency the oldest unanswered call has waited, and at least 1.
    #[inline]
    fn lateness(&self, now: Moment) -> f64 {
        self.unanswered.front().map_or(1.0, |oldest| {
            let waited = now.since(oldest.sent_at).as_secs_f64();
            let usual = oldest.usual.or(self.whole.usual());
            usual.map_or(1.0, |usual| ((waited + NOISE) / (usual + NOISE)).max(1.0))
        })
    }

    #[inline]
    fn place(&self, route: u64) -> Option<usize> {
        self.routes.iter().position(|(known, _)| *known == route)
    }

    #[inline]
    fn route_mut(&mut self, route: u64, now: Moment) -> &mut Record {
        let place = self.place(route).unwrap_or_else(|| {
            let idlest = (0..self.routes.len()).max_by_key(|&it| self.routes[it].1.idle_for(now));
            if let Some(idlest) = idlest.filter(|_| self.routes.len() >= ROUTES) {
                self.routes.swap_remove(idlest);
            }
            self.routes.push((route, self.whole.for_new_route()));
            self.routes.len() - 1
        });
        &mut self.routes[place].1
    }

    /// Counts a call as in flight, until [`leave`](Self::leave).
    #[inline]
    pub(crate) fn enter(&mut self, route: u64, is_probe: bool, now: Moment) -> Ticket {
        self.whole.sent(now);
        let record = self.route_mut(route, now);
        record.sent(now);
        let (usual, doubts_body) = (record.usual(), record.breaks_bodies());
        (self.sent, self.in_flight) = (self.sent + 1, self.in_flight + 1);
        let ticket = Ticket { number: self.sent, sent_at: now, usual, is_probe, doubts_body };
        self.unanswered.push_back(ticket);
        ticket
    }

    #[inline]
    pub(crate) fn leave(&mut self, ticket: Ticket) {
        self.in_flight -= 1;
        if let Ok(place) = self.unanswered.binary_search_by_key(&ticket.number, |it| it.number) {
            self.unanswered.remove(place);
        }
    }

    /// Takes in how a call ended. Says whether the endpoint is up, if that has changed.
    #[inline]
    pub(crate) fn ended(
        &mut self,
        ticket: Ticket,
        route: u64,
        ending: Ending,
        now: Moment,
    ) -> Option<bool> {
        if !matches!(ending, Ending::Failed(_)) {
            self.served_at = now;
            while self.unanswered.pop_front_if(|it| it.number <= ticket.number).is_some() {}
        }
        if !matches!(ending, Ending::Failed(Failure { kind: FailureKind::Unreachable, .. })) {
            self.route_mut(route, now).ended(ticket.number, ending, ticket.is_probe, now);
        }
        self.whole.ended(ticket.number, ending, ticket.is_probe, now);
        let least = if self.is_reported_down { 1 } else { NOTEWORTHY };
        let is_down = self.whole.failures() >= least;
        (std::mem::replace(&mut self.is_reported_down, is_down) != is_down).then_some(!is_down)
    }

    /// Keeps a caller away from one route, or else from all.
    pub(crate) fn pause(&mut self, route: Option<u64>, pause: Pause) {
        match route {
            Some(route) => self.route_mut(route, pause.since).pause(pause),
            None => self.whole.pause(pause),
        }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn whole(&self) -> &Record {
        &self.whole
    }
}

#[cfg(test)]
mod tests;
