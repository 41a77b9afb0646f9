//! What all clones of a layer share, and how it picks an endpoint from the list.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use seawall_core::{
    __private::{Moment, sync::Mutex},
    ConfigError, Observer, context,
};

use crate::{
    Endpoint, EndpointsConfig,
    health::{Facts, Probe, Standing, Survey},
    list::{List, Member},
};

/// Costs that are within this factor of each other may go either way, so that replicas which are
/// about equal share the calls.
const BLUR: f64 = 1.5;

/// The patience for a route that has not been measured.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// The least patience. Leaving a replica costs little, but the next in an ordered list is a worse one.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const LEAST_ORDERED_PATIENCE: Duration = Duration::from_secs(3);
/// A write cannot be sent to another endpoint anyway, and some take far longer than others.
const LEAST_ORDERED_WRITE_PATIENCE: Duration = Duration::from_secs(10);
/// A probe in an ordered list waits only as long as at a replica, but one in this many waits as long
/// as other calls. Otherwise an endpoint that came back slower than it was would never pass one.
const PATIENT_PROBES: u32 = 7;

#[derive(Debug)]
pub(crate) struct Chooser {
    pub(crate) config: EndpointsConfig,
    pub(crate) observer: Observer,
    pub(crate) live: Arc<Live>,
}

/// What a reload keeps.
#[derive(Debug, Default)]
pub(crate) struct Live {
    pub(crate) list: ArcSwap<List>,
    /// Lets one change of the list finish before the next begins.
    changing: Mutex<()>,
    /// How many calls must pass before the next probe of each kind. Without this, every call of a
    /// quiet client would be a probe.
    until_probe: [AtomicU32; 3],
    probes: AtomicU32,
}

/// An endpoint for an attempt.
#[derive(Clone, Debug)]
pub(crate) struct Pick {
    pub(crate) member: Arc<Member>,
    pub(crate) is_probe: bool,
    /// A latency in seconds that hardly any call of the route exceeds there.
    pub(crate) longest: Option<f64>,
}

/// An endpoint that has been looked at.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) member: &'a Arc<Member>,
    pub(crate) survey: Survey,
    is_probe: bool,
}

impl Candidate<'_> {
    #[inline]
    pub(crate) fn pick(self) -> Pick {
        Pick { member: self.member.clone(), is_probe: self.is_probe, longest: self.survey.longest }
    }
}

impl Live {
    pub(crate) fn set(&self, endpoints: &[Endpoint]) -> Result<(), ConfigError> {
        let _changing = self.changing.lock();
        self.list.store(Arc::new(List::new(endpoints, &self.list.load())?));
        Ok(())
    }

    #[inline]
    fn count_call(&self) {
        for calls in &self.until_probe {
            let _ = calls.fetch_update(Relaxed, Relaxed, |calls| calls.checked_sub(1));
        }
    }

    /// Whether this call may be a probe. One in 4, 8 or 20 may, by what a probe risks.
    fn claim(&self, probe: Probe) -> bool {
        let (kind, calls) = match probe {
            Probe::Cheap => (0, 4),
            Probe::Remeasure => (1, 8),
            Probe::Costly => (2, 20),
            Probe::Forgotten => return true,
        };
        self.until_probe[kind].compare_exchange(0, calls, Relaxed, Relaxed).is_ok()
    }

    /// Counts a probe, and says whether it is one of those that wait only briefly.
    fn is_brief_probe(&self) -> bool {
        self.probes.fetch_add(1, Relaxed) % PATIENT_PROBES != PATIENT_PROBES - 1
    }
}

impl Chooser {
    /// The endpoint for a call's first attempt, which may be a probe.
    #[inline]
    pub(crate) fn first<'a>(&self, list: &'a List, facts: Facts, now: Moment) -> Option<Pick> {
        self.live.count_call();
        let look = |member: &'a Arc<Member>| {
            let mut health = member.health.lock();
            health.looked_at(facts.route);
            let survey = health.survey(facts, self.config.is_ordered(), now);
            let is_probe = survey.probe.is_some_and(|it| self.live.claim(it));
            Some(Candidate { member, survey, is_probe })
        };
        self.search(list, Standing::Ready, look).map(Candidate::pick)
    }

    /// The best of the endpoints that `is_open` allows, for a later attempt.
    pub(crate) fn best<'a>(
        &self,
        list: &'a List,
        facts: Facts,
        is_open: impl Fn(&Member, &Survey) -> bool,
    ) -> Option<Candidate<'a>> {
        let now = Moment::now();
        let look = |member: &'a Arc<Member>| {
            let survey = member.health.lock().survey(facts, self.config.is_ordered(), now);
            is_open(member, &survey).then_some(Candidate { member, survey, is_probe: false })
        };
        let good = if self.config.is_ordered() { Standing::Ready } else { Standing::Sound };
        self.search(list, good, look)
    }

    /// Finds a probe, or an endpoint whose standing is `good`, or else the least bad one.
    ///
    /// Among replicas it compares two good ones from random places in the list. That takes the same
    /// time for any number of them, and clients that know the same do not all choose the same.
    #[inline]
    fn search<'a>(
        &self,
        list: &'a List,
        good: Standing,
        look: impl Fn(&'a Arc<Member>) -> Option<Candidate<'a>>,
    ) -> Option<Candidate<'a>> {
        let (members, is_ordered) = (&list.members, self.config.is_ordered());
        let mut best: Option<Candidate<'a>> = None;
        let mut found = None;
        for _ in 0..if is_ordered { 1 } else { 2 } {
            let start = match found {
                _ if is_ordered || members.len() < 2 => 0,
                Some(found) => found + fastrand::usize(1..members.len()),
                None => fastrand::usize(..members.len()),
            };
            let taken = found.take();
            for place in (start..start + members.len()).map(|it| it % members.len()) {
                let Some(next) = (Some(place) != taken).then(|| look(&members[place])).flatten()
                else {
                    continue;
                };
                if next.is_probe {
                    return Some(next);
                }
                best = Some(best.map_or(next, |best| self.better(best, next, good)));
                if next.survey.standing <= good {
                    found = Some(place);
                    break;
                }
            }
            if found.is_none() {
                break;
            }
        }
        best
    }

    #[inline]
    fn better<'a>(
        &self,
        best: Candidate<'a>,
        next: Candidate<'a>,
        good: Standing,
    ) -> Candidate<'a> {
        let blur =
            || (1.0 + fastrand::f64() * (BLUR - 1.0)) / (1.0 + fastrand::f64() * (BLUR - 1.0));
        let [best_standing, standing] = [best, next].map(|it| it.survey.standing.max(good));
        let is_cheaper =
            || !self.config.is_ordered() && next.survey.cost_over(&best.survey) < blur();
        let (mut winner, loser) = match standing.cmp(&best_standing) {
            std::cmp::Ordering::Less => (next, best),
            std::cmp::Ordering::Equal if is_cheaper() => (next, best),
            _ => (best, next),
        };
        // A route takes about as long at one replica as at another.
        if !self.config.is_ordered() {
            winner.survey.longest = winner.survey.longest.or(loser.survey.longest);
        }
        winner
    }

    /// How long `pick` may leave a call unanswered, if this layer can tell.
    #[inline]
    pub(crate) fn patience(&self, pick: &Pick, facts: Facts) -> Option<Duration> {
        let least = match self.config.patience {
            Some(patience) => return Some(patience),
            None if !self.config.is_ordered() => LEAST_PATIENCE,
            None if pick.is_probe && pick.longest.is_some() && self.live.is_brief_probe() => {
                LEAST_PATIENCE
            }
            None if facts.is_idempotent => LEAST_ORDERED_PATIENCE,
            None => pick.longest.map(|_| LEAST_ORDERED_WRITE_PATIENCE)?,
        };
        Some(match pick.longest {
            Some(longest) if longest <= least.as_secs_f64() => least,
            // The next endpoint may be silent too, so a call that is short of time waits less.
            Some(longest) => {
                let longest = Duration::try_from_secs_f64(longest).unwrap_or(Duration::MAX);
                let share = context::time_left().map_or(longest, |left| left / 4);
                share.clamp(longest / 2, longest).max(least)
            }
            None => FIRST_PATIENCE,
        })
    }
}

#[cfg(test)]
mod tests;
