//! Workers that each begin a call when their last one ends.

use std::{cell::RefCell, iter::StepBy, ops::RangeFrom, rc::Rc};

use tokio::{
    task::{JoinHandle, spawn_local},
    time::{Duration, sleep, sleep_until, timeout},
};

use super::Callers;
use crate::{Call, Client, Traffic, joined};

/// The workers of one [`Traffic`], at work.
pub(super) struct ClosedLoop {
    list: Rc<RefCell<List>>,
    workers: Vec<JoinHandle<Vec<Call>>>,
}

/// What the workers take their calls from.
pub(super) struct List {
    /// The numbers of the calls to come.
    pub(super) numbers: StepBy<RangeFrom<usize>>,
    /// How many items are left, if the list has an end.
    pub(super) left: Option<usize>,
}

impl List {
    fn take(&mut self) -> Option<usize> {
        if let Some(left) = &mut self.left {
            *left = left.checked_sub(1)?;
        }
        self.numbers.next()
    }
}

impl ClosedLoop {
    pub(super) fn start<C: Client>(
        callers: &Rc<Callers<C>>,
        traffic: &Traffic,
        workers: usize,
        list: List,
    ) -> Self {
        let list = Rc::new(RefCell::new(list));
        let spawn = |n| spawn_local(work(callers.clone(), n, traffic.clone(), list.clone()));
        Self { workers: (0..workers).map(spawn).collect(), list }
    }

    /// Waits for the workers, adds their calls to `calls`, and gives the number of items left.
    pub(super) async fn finish(self, calls: &mut Vec<Call>) -> usize {
        for worker in self.workers {
            calls.extend(joined(worker.await));
        }
        self.list.borrow().left.unwrap_or(0)
    }
}

async fn work<C: Client>(
    callers: Rc<Callers<C>>,
    worker: usize,
    traffic: Traffic,
    list: Rc<RefCell<List>>,
) -> Vec<Call> {
    let (began, span) = (callers.began, traffic.span(callers.scenario.duration));
    let is_batch = list.borrow().left.is_some();
    let mut calls = Vec::new();
    sleep_until(began + span.start).await;
    loop {
        let start = began.elapsed();
        if start >= span.end {
            return calls;
        }
        let Some(number) = list.borrow_mut().take() else { return calls };
        let time_left = if is_batch { span.end - start } else { Duration::MAX };
        let call =
            timeout(callers.patience().min(time_left), callers.call(worker, &traffic, number));
        let outcome = call.await;
        let (took, gave_up) = (began.elapsed() - start, outcome.is_err());
        let status = outcome.ok().flatten();
        calls.push(Call { route: traffic.route, start, took, status, gave_up });
        if took.is_zero() && !is_batch {
            sleep(Duration::from_millis(1)).await;
        }
    }
}
