//! The endpoints that one call has been to, and where its next attempt goes.

use std::{sync::Arc, time::Duration};

use seawall_core::{
    __private::{Moment, Shared, sync::Mutex},
    context::{self, EndpointId, Itinerary, Prospect},
};

use crate::{
    chooser::{Candidate, Chooser, Pick},
    health::{Facts, Probe, Standing, Survey},
    list::{List, Member},
};

/// A call that has been to this many endpoints, or been turned away this often, tries no new one.
pub(crate) const MOST_STOPS: usize = 64;

#[derive(Debug)]
pub(crate) struct Trip {
    pub(crate) chooser: Shared<Chooser>,
    facts: Facts,
    /// Whether this is a write that is safe to repeat only at the endpoint which has seen its key.
    is_keyed: bool,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    stops: Vec<Stop>,
    /// The endpoints whose content differs from that of the download in progress.
    ruled_out: Vec<EndpointId>,
    latest: EndpointId,
    answered_by: EndpointId,
    /// Where the next attempt goes, once the layer above has been promised that.
    booked: Option<Pick>,
    /// Whether that attempt stands in for one that was turned away or is silent, and so is free.
    is_detour: bool,
    /// The endpoint of a keyed write, and how many attempts may have had their effect there.
    bound: Option<Pick>,
    in_doubt: u32,
}

#[derive(Debug)]
struct Stop {
    endpoint: EndpointId,
    /// When the endpoint's circuit or queue turned the attempt away.
    turned_away_at: Option<Moment>,
}

/// Why an attempt would leave its endpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Detour {
    /// It was refused.
    Refused,
    /// It is waiting for the endpoint's circuit or queue.
    Waiting,
    /// It was sent, and has had no answer.
    Silent,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttemptEnd {
    /// It got a response.
    pub(crate) is_answered: bool,
    /// It may have had its effect.
    pub(crate) is_in_doubt: bool,
    /// Another endpoint is booked in its place.
    pub(crate) is_detour: bool,
}

impl Log {
    fn has_tried(&self, member: &Member) -> bool {
        self.stops.iter().any(|stop| stop.endpoint == member.id) || self.is_ruled_out(member)
    }

    fn is_ruled_out(&self, member: &Member) -> bool {
        self.ruled_out.contains(&member.id)
    }

    /// Whether the endpoint has turned this call away, and has served none since.
    fn is_closed(&self, member: &Member, survey: &Survey) -> bool {
        let mut stops = self.stops.iter().filter(|stop| stop.endpoint == member.id);
        stops.any(|stop| stop.turned_away_at >= Some(survey.served_at))
    }
}

impl Trip {
    pub(crate) fn new(chooser: &Shared<Chooser>, facts: Facts, is_keyed: bool) -> Arc<Self> {
        Arc::new(Self { chooser: chooser.clone(), facts, is_keyed, log: Mutex::default() })
    }

    /// The endpoint for an attempt after the first.
    pub(crate) fn next(&self, list: &List) -> Option<Pick> {
        let mut log = self.log.lock();
        let booked = log
            .booked
            .take()
            .filter(|it| list.members.iter().any(|member| member.id == it.member.id));
        let best = || self.untried(list, &log).or_else(|| self.any(list, &log));
        log.bound.clone().or(booked).or_else(|| best().map(Candidate::pick))
    }

    /// Notes an attempt at `member`.
    pub(crate) fn visit(&self, member: &Arc<Member>) {
        let mut log = self.log.lock();
        (log.latest, log.is_detour) = (member.id, false);
        if log.stops.len() < MOST_STOPS {
            log.stops.push(Stop { endpoint: member.id, turned_away_at: None });
        }
        if self.is_keyed {
            log.bound = Some(Pick { member: member.clone(), is_probe: false, longest: None });
            log.in_doubt += 1;
        }
    }

    /// Notes the end of an attempt at `member`.
    pub(crate) fn end(&self, member: &Member, end: AttemptEnd) {
        let AttemptEnd { is_answered, is_in_doubt, is_detour } = end;
        let mut log = self.log.lock();
        (log.latest, log.is_detour) = (member.id, is_detour);
        if is_answered {
            log.answered_by = member.id;
        }
        if self.is_keyed && !is_in_doubt {
            log.in_doubt = log.in_doubt.saturating_sub(1);
            log.bound = log.bound.take().filter(|_| log.in_doubt > 0);
        }
    }

    /// Books another endpoint in place of `member`, if one is worth the `detour`.
    pub(crate) fn book_detour(&self, member: &Member, detour: Detour) -> bool {
        let (list, mut log) = (self.chooser.live.list.load(), self.log.lock());
        // An attempt that was not sent is itself no reason for a keyed write to stay.
        if log.stops.len() >= MOST_STOPS || log.in_doubt > u32::from(detour != Detour::Silent) {
            return false;
        }
        let is_open = |other: &Member, survey: &Survey| {
            let is_free = other.id != member.id
                && survey.paused_for.is_zero()
                && !log.is_ruled_out(other)
                && !log.is_closed(other, survey);
            let is_ready = survey.standing <= Standing::Ready;
            is_free
                && match detour {
                    Detour::Refused => true,
                    Detour::Waiting => is_ready || survey.probe == Some(Probe::Cheap),
                    Detour::Silent => survey.standing == Standing::Sound && !log.has_tried(other),
                }
        };
        let untried =
            |other: &Member, survey: &Survey| is_open(other, survey) && !log.has_tried(other);
        let best = self.chooser.best(&list, self.facts, untried);
        let Some(best) = best.or_else(|| self.chooser.best(&list, self.facts, is_open)) else {
            return false;
        };
        let stop = log.stops.iter_mut().rfind(|stop| stop.endpoint == member.id);
        if let Some(stop) = stop.filter(|_| detour != Detour::Silent) {
            stop.turned_away_at = Some(Moment::now());
        }
        (log.booked, log.is_detour) = (Some(best.pick()), true);
        true
    }

    /// The best endpoint that the call has not tried, and that is worth trying at once.
    fn untried<'a>(&self, list: &'a List, log: &Log) -> Option<Candidate<'a>> {
        (log.stops.len() < MOST_STOPS).then_some(())?;
        self.chooser.best(list, self.facts, |member, survey| {
            !log.has_tried(member)
                && survey.paused_for.is_zero()
                && (survey.standing != Standing::Silent || survey.probe.is_some())
        })
    }

    /// The best of all endpoints. One that has asked for a wait is left out if that is too long.
    fn any<'a>(&self, list: &'a List, log: &Log) -> Option<Candidate<'a>> {
        let left = context::time_left().unwrap_or(Duration::MAX);
        let best = |within| {
            let is_open =
                |it: &Member, survey: &Survey| !log.is_ruled_out(it) && survey.paused_for <= within;
            self.chooser.best(list, self.facts, is_open)
        };
        best(left / 2).or_else(|| best(Duration::MAX))
    }
}

impl Itinerary for Trip {
    fn prospect(&self) -> Prospect {
        let (list, mut log) = (self.chooser.live.list.load(), self.log.lock());
        if log.bound.is_some() {
            return Prospect::Spent(None);
        }
        let untried = self.untried(&list, &log);
        let best = untried.or_else(|| self.any(&list, &log));
        log.booked = best.map(Candidate::pick);
        match untried.map(|it| it.survey.standing) {
            Some(Standing::Sound) => Prospect::Sound,
            Some(_) => Prospect::Doubtful,
            None => {
                let other = best.filter(|it| it.member.id != log.latest);
                Prospect::Spent(other.map(|it| it.survey.paused_for))
            }
        }
    }

    fn take_detour(&self) -> bool {
        std::mem::take(&mut self.log.lock().is_detour)
    }

    fn answered_by(&self) -> EndpointId {
        self.log.lock().answered_by
    }

    fn has_replicas(&self) -> bool {
        !self.chooser.config.is_ordered()
    }

    fn return_to(&self, endpoint: EndpointId) {
        let (list, mut log) = (self.chooser.live.list.load(), self.log.lock());
        log.stops.clear();
        let home = self.chooser.best(&list, self.facts, |member, _| member.id == endpoint);
        log.booked = home.map(Candidate::pick);
    }

    fn rule_out(&self, endpoint: EndpointId) {
        let mut log = self.log.lock();
        if !log.ruled_out.contains(&endpoint) {
            log.ruled_out.push(endpoint);
        }
    }
}

#[cfg(test)]
mod tests;
