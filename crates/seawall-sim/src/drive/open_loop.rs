//! Calls that begin at times fixed in advance, and wait for nobody.

use std::collections::VecDeque;

use fastrand::Rng;
use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Duration, sleep_until, timeout_at},
};

use super::Callers;
use crate::{Call, Client, Traffic, joined};

/// The start of one call.
pub(super) struct Arrival<'a> {
    at: Duration,
    traffic: &'a Traffic,
    client: usize,
}

/// Every arrival, in order. Each stream has its own dice, so a shorter run starts as a longer does.
pub(super) fn schedule(
    traffic: &[Traffic],
    duration: Duration,
    clients: usize,
    dice: Rng,
) -> Vec<Arrival<'_>> {
    let mut others = dice.clone().fork();
    let (mut first, mut arrivals) = (Some(dice), Vec::new());
    for traffic in traffic {
        let times = traffic.arrivals(duration, first.take().unwrap_or_else(|| others.fork()));
        let mut picks = others.fork();
        let arrival = |at| Arrival { at, traffic, client: picks.usize(..clients) };
        arrivals.extend(times.into_iter().map(arrival));
    }
    arrivals.sort_by_key(|arrival| arrival.at);
    arrivals
}

/// Makes the calls, numbered from 0, and waits for them all.
pub(super) async fn play<C: Client>(callers: &Callers<C>, arrivals: &[Arrival<'_>]) -> Vec<Call> {
    let mut calls = Calls { callers, waiting: VecDeque::new(), ended: Vec::new() };
    for (number, arrival) in arrivals.iter().enumerate() {
        calls.settle(arrival.at).await;
        if callers.began.elapsed() < arrival.at {
            sleep_until(callers.began + arrival.at).await;
        }
        calls.begin(arrival, number);
    }
    calls.settle(Duration::MAX).await;
    calls.ended
}

/// The calls in the order they began. Only the oldest can be the next to run out of patience,
/// which spares each call a timer of its own.
struct Calls<'a, C> {
    callers: &'a Callers<C>,
    /// Each call as it will stand if its caller gives up, and its task.
    waiting: VecDeque<(Call, JoinHandle<Call>)>,
    ended: Vec<Call>,
}

impl<C: Client> Calls<'_, C> {
    fn begin(&mut self, &Arrival { at: start, traffic, client }: &Arrival<'_>, number: usize) {
        let (route, began) = (traffic.route, self.callers.began + start);
        let call = self.callers.call(client, traffic, number);
        let task = spawn_local(async move {
            let status = call.await;
            Call { route, start, took: began.elapsed(), status, gave_up: false }
        });
        let took = self.callers.patience();
        self.waiting.push_back((Call { route, start, took, status: None, gave_up: true }, task));
    }

    /// Collects the oldest calls that have ended, or whose callers give up by `time`.
    async fn settle(&mut self, time: Duration) {
        while let Some((abandoned, mut task)) = self
            .waiting
            .pop_front_if(|(call, task)| task.is_finished() || call.start + call.took <= time)
        {
            let outcome = if task.is_finished() {
                Ok((&mut task).await)
            } else {
                timeout_at(self.callers.began + abandoned.start + abandoned.took, &mut task).await
            };
            self.ended.push(match outcome {
                Ok(call) => joined(call),
                Err(_) => {
                    task.abort();
                    abandoned
                }
            });
        }
    }
}
