//! A node's capacity, and the attempts that it has in progress.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc, time::Duration};

use tokio::sync::Semaphore;

/// Times, earliest first.
type Times = BinaryHeap<Reverse<Duration>>;

/// Workers behind an endless first-in-first-out queue.
pub(super) enum Workers {
    Unlimited,
    /// Nothing leaves the queue, so an attempt's turn is known when it arrives, and its work takes
    /// up a worker whether or not anyone awaits it.
    Finishing {
        count: usize,
        free_at: Times,
    },
    /// An attempt that is dropped gives up its place in the queue, or its worker.
    Cancelling(Arc<Semaphore>),
}

impl Workers {
    pub(super) fn new(count: Option<usize>, cancels: bool) -> Self {
        match count {
            None => Self::Unlimited,
            Some(count) if cancels => Self::Cancelling(Arc::new(Semaphore::new(count))),
            Some(count) => Self::Finishing { count, free_at: Times::new() },
        }
    }

    /// The queue to wait in, where a turn cannot be known in advance.
    pub(super) fn queue(&self) -> Option<Arc<Semaphore>> {
        match self {
            Self::Cancelling(queue) => Some(queue.clone()),
            _ => None,
        }
    }

    /// When work that is ready at `now` starts.
    pub(super) fn next_start(&self, now: Duration) -> Duration {
        match self {
            Self::Finishing { count, free_at } if free_at.len() == *count => {
                free_at.peek().map_or(now, |&Reverse(free)| free.max(now))
            }
            _ => now,
        }
    }

    /// Keeps the worker that is free soonest busy until `end`.
    pub(super) fn book_until(&mut self, end: Duration) {
        if let Self::Finishing { count, free_at } = self {
            if free_at.len() == *count {
                free_at.pop();
            }
            free_at.push(Reverse(end));
        }
    }
}

/// The attempts that a node has received and not yet answered.
#[derive(Default)]
pub(super) struct InProgress {
    awaited: usize,
    /// When each piece of work that outlives its caller ends.
    abandoned: Times,
}

impl InProgress {
    pub(super) fn enter(&mut self) {
        self.awaited += 1;
    }

    /// Notes that an attempt is no longer awaited, though its work may go on until `lingers`.
    pub(super) fn leave(&mut self, lingers: Option<Duration>) {
        self.awaited -= 1;
        self.abandoned.extend(lingers.map(Reverse));
    }

    pub(super) fn count(&mut self, now: Duration) -> usize {
        while self.abandoned.peek().is_some_and(|&Reverse(end)| end <= now) {
            self.abandoned.pop();
        }
        self.awaited + self.abandoned.len()
    }
}
