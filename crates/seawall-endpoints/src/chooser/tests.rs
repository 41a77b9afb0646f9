use std::{cell::RefCell, collections::HashMap};

use super::*;
use crate::testing::{READ, URLS, at, chooser, members, ms};

fn candidate(member: &Arc<Member>) -> Candidate<'_> {
    Candidate { member, survey: member.health.lock().survey(READ, false, at(0)), is_probe: false }
}

#[test]
fn every_pair_of_replicas_is_compared_about_as_often() {
    for count in [2, 3] {
        let chooser = chooser(EndpointsConfig::balanced(&URLS[..count]));
        let (list, pairs) = (chooser.live.list.load(), count * (count - 1));
        let mut compared = HashMap::<_, usize>::new();
        for _ in 0..200 * pairs {
            let seen = RefCell::new(Vec::new());
            chooser.search(&list, Standing::Ready, |member| {
                seen.borrow_mut().push(member.id.0);
                Some(candidate(member))
            });
            *compared.entry(seen.take()).or_default() += 1;
        }
        assert_eq!(compared.len(), pairs);
        assert!(compared.values().all(|times| (150..250).contains(times)), "{compared:?}");
    }
}

#[test]
fn a_replica_that_costs_a_little_more_wins_sometimes_and_one_that_costs_half_as_much_more_never() {
    let chooser = chooser(EndpointsConfig::balanced(URLS));
    let [a, b] = members(&chooser);
    // One of two draws from 1 to 1.5 is over 1.2 times the other in 15% of cases.
    for (cost, wins) in [(0.66, 1000..1001), (1.0, 450..550), (1.2, 110..190), (1.5, 0..1)] {
        let (best, mut next) = (candidate(&a), candidate(&b));
        next.survey.burden *= cost;
        let is_won = |_: &u32| chooser.better(best, next, Standing::Ready).member.id == b.id;
        let won = (0..1000).filter(is_won).count();
        assert!(wins.contains(&won), "at {cost} times the cost it won {won}");
    }
}

#[test]
fn an_ordered_list_is_patient_except_with_a_probe_whose_latency_is_known() {
    let chooser = chooser(EndpointsConfig::ordered(URLS));
    let [member] = members(&chooser);
    for (is_probe, longest, patience) in [
        (false, Some(0.1), 3000),
        (true, Some(0.1), 500),
        (true, Some(2.0), 2000),
        (true, None, 3000),
    ] {
        let pick = Pick { member: member.clone(), is_probe, longest };
        assert_eq!(chooser.patience(&pick, READ), Some(ms(patience)), "{pick:?}");
    }
}

#[test]
fn every_seventh_probe_in_an_ordered_list_is_as_patient_as_other_calls() {
    let chooser = chooser(EndpointsConfig::ordered(URLS));
    let [member] = members(&chooser);
    let probe = Pick { member, is_probe: true, longest: Some(0.1) };
    let patient = (1..=14).filter(|_| chooser.patience(&probe, READ) == Some(ms(3000)));
    assert!(patient.eq([7, 14]));
}
