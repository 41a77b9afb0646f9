use std::{fmt, time::Duration};

/// What a pipeline did for the calls that began in the scenario's window.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// How many calls were counted. In a mean, it is the total of all the runs.
    pub calls: usize,
    /// The share that got a 200 in time, from 0 to 1. A
    /// [share of capacity](crate::Scenario::share_of_capacity) may be a little over 1.
    pub served: f64,
    /// The attempts that reached the upstream during the fault, per call.
    pub load: f64,
    /// The mean time that they took, whatever their result.
    pub wait: Duration,
    /// The time within which 99% of them ended.
    pub p99: Duration,
    /// From the fault's end to the start of the last call that failed or was slow.
    pub recovery: Duration,
}

/// The figures that a [`Score`] should reach. Those left as `None` may be anything.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target {
    /// The least share served.
    pub served: Option<f64>,
    /// The most load.
    pub load: Option<f64>,
    /// The longest mean wait.
    pub wait: Option<Duration>,
    /// The longest recovery.
    pub recovery: Option<Duration>,
}

impl Score {
    /// The mean of each figure.
    ///
    /// # Panics
    /// If there are no scores.
    pub fn mean(scores: impl IntoIterator<Item = Self>) -> Self {
        let scores = Vec::from_iter(scores);
        assert!(!scores.is_empty(), "a mean needs at least one score");
        let count = scores.len() as f64;
        let number = |of: fn(&Self) -> f64| scores.iter().map(of).sum::<f64>() / count;
        let time =
            |of: fn(&Self) -> Duration| scores.iter().map(of).sum::<Duration>().div_f64(count);
        Self {
            calls: scores.iter().map(|score| score.calls).sum(),
            served: number(|score| score.served),
            load: number(|score| score.load),
            wait: time(|score| score.wait),
            p99: time(|score| score.p99),
            recovery: time(|score| score.recovery),
        }
    }

    /// A line for each figure that falls short of `target`.
    pub fn misses(&self, target: Target) -> Vec<String> {
        let Self { served, load, wait, recovery, .. } = *self;
        let misses = [
            target.served.filter(|&floor| served < floor).map(|floor| {
                format!("served {:.3}% is under {:.3}%", served * 100.0, floor * 100.0)
            }),
            target
                .load
                .filter(|&most| load > most)
                .map(|most| format!("load {load:.4} is over {most}")),
            target
                .wait
                .filter(|&most| wait > most)
                .map(|most| format!("wait {wait:.3?} is over {most:?}")),
            (target.recovery.filter(|&most| recovery > most))
                .map(|most| format!("recovery {recovery:.3?} is over {most:?}")),
        ];
        misses.into_iter().flatten().collect()
    }

    /// Checks the score, for a test.
    ///
    /// # Panics
    /// If it [misses](Self::misses) `target`, or that asks for nothing.
    #[track_caller]
    pub fn assert_meets(&self, target: Target) {
        assert!(
            target != Target::default(),
            "the target is empty; set one with `Scenario::expecting`"
        );
        let misses = self.misses(target);
        assert!(misses.is_empty(), "{} ({self})", misses.join("; "));
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (served, load) = (self.served * 100.0, self.load);
        let [wait, p99, recovery] = [self.wait, self.p99, self.recovery].map(|t| t.as_secs_f64());
        write!(
            f,
            "served {served:.2}%, load {load:.3}, wait {wait:.3} s, p99 {p99:.3} s, recovery {recovery:.2} s"
        )
    }
}
