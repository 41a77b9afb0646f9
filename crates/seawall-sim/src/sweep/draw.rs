//! What every kind of case draws its numbers with.

use std::{fmt::Display, ops::Range, time::Duration};

use fastrand::Rng;

use crate::{Behaviour, Scenario};

/// A kind's name, and the function that draws a case of it.
pub(super) type Kind = (&'static str, fn(&mut Draw) -> Scenario);

/// The source of one case's numbers.
pub(super) struct Draw {
    number: u64,
    pub(super) dice: Rng,
}

impl Draw {
    pub(super) fn new(number: u64) -> Self {
        Self { number, dice: Rng::with_seed(number).fork() }
    }

    /// A number in `range`, as likely in each order of magnitude.
    pub(super) fn scale(&mut self, range: Range<f64>) -> f64 {
        range.start * (range.end / range.start).powf(self.dice.f64())
    }

    /// A whole number, drawn as by [`scale`](Self::scale).
    pub(super) fn count(&mut self, range: Range<f64>) -> usize {
        self.scale(range).round() as usize
    }

    /// A scenario whose name is the case's number and `description`.
    pub(super) fn scenario(&self, description: impl Display) -> Scenario {
        Scenario::new(format!("{}: {description}", self.number))
    }
}

pub(super) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(super) fn answering_in(seconds: f64) -> Behaviour {
    Behaviour::answering_in(secs(seconds))
}

/// A second more than the slowest healthy answer, where the mean is `latency`.
pub(super) fn slow_after(latency: f64) -> Duration {
    secs(1.0 + 1.5 * latency)
}
