use std::{ops::Range, time::Duration};

use fastrand::Rng;

use crate::{Behaviour, Target};

/// A script: when calls arrive, and how the upstream behaves meanwhile.
///
/// Calls are GETs with distinct URLs. They arrive at random (Poisson) and wait for nobody.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scenario {
    name: String,
    pub(crate) rate: f64,
    pub(crate) duration: Duration,
    pub(crate) window: Range<Duration>,
    healthy: Behaviour,
    fault: Option<Behaviour>,
    spells: Vec<(Range<Duration>, Behaviour)>,
    bursts: Vec<(Duration, usize)>,
    pub(crate) workers: Option<usize>,
    pub(crate) patience: Duration,
    pub(crate) served_within: Duration,
    pub(crate) recovered_within: Duration,
    pub(crate) is_virtual: bool,
    target: Target,
}

impl Scenario {
    /// 200 calls a second for 150 s to a healthy upstream, with a fault window from 30 s to 90 s.
    pub fn new(name: impl Into<String>) -> Self {
        let secs = Duration::from_secs;
        Self {
            name: name.into(),
            rate: 200.0,
            duration: secs(150),
            window: secs(30)..secs(90),
            healthy: Behaviour::default(),
            fault: None,
            spells: Vec::new(),
            bursts: Vec::new(),
            workers: None,
            patience: secs(30),
            served_within: secs(10),
            recovered_within: secs(1),
            is_virtual: true,
            target: Target::default(),
        }
    }

    /// Sets the mean number of calls a second.
    ///
    /// # Panics
    /// If `per_second` is not a number, 0 or more.
    pub fn rate(self, per_second: f64) -> Self {
        assert!(per_second.is_finite() && per_second >= 0.0, "rate must be a number, 0 or more");
        Self { rate: per_second, ..self }
    }

    /// Sets how long calls keep arriving.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Sets when the fault begins and ends. A [`Score`](crate::Score) is about the calls begun then.
    pub fn window(self, window: Range<Duration>) -> Self {
        Self { window, ..self }
    }

    /// Sets how the upstream behaves when nothing else is scripted.
    pub fn healthy(self, healthy: Behaviour) -> Self {
        Self { healthy, ..self }
    }

    /// Sets how the upstream behaves throughout the window.
    pub fn fault(self, fault: Behaviour) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// Adds a spell of behaviour, which overrides the fault and any spell added before it.
    pub fn spell(mut self, during: Range<Duration>, behaviour: Behaviour) -> Self {
        self.spells.push((during, behaviour));
        self
    }

    /// Adds `calls` that all arrive at once.
    pub fn burst(mut self, at: Duration, calls: usize) -> Self {
        self.bursts.push((at, calls));
        self
    }

    /// Gives the upstream this many workers behind an endless first-in-first-out queue. Work whose
    /// caller has left is still done. Without workers there is no limit on capacity.
    ///
    /// # Panics
    /// If `workers` is 0.
    pub fn workers(self, workers: usize) -> Self {
        assert!(workers > 0, "workers must be at least 1");
        Self { workers: Some(workers), ..self }
    }

    /// Sets when a caller gives up and drops its call. The default is 30 s.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets how soon a 200 must come for the call to count as served. The default is 10 s.
    pub fn served_within(self, served_within: Duration) -> Self {
        Self { served_within, ..self }
    }

    /// Sets how long a call may take and still count as back to normal. The default is 1 s.
    pub fn recovered_within(self, recovered_within: Duration) -> Self {
        Self { recovered_within, ..self }
    }

    /// Runs on the real clock, for a layer that uses sockets or reads `std::time::Instant`. A run
    /// then takes as long as its script, and does not repeat exactly.
    pub fn in_real_time(self) -> Self {
        Self { is_virtual: false, ..self }
    }

    /// Sets what a pipeline should reach here.
    pub fn expecting(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a pipeline should reach here.
    pub fn target(&self) -> Target {
        self.target
    }

    pub(crate) fn behaviour_at(&self, time: Duration) -> &Behaviour {
        let spell = self.spells.iter().rfind(|(during, _)| during.contains(&time));
        let fault = self.fault.as_ref().filter(|_| self.window.contains(&time));
        spell.map(|(_, behaviour)| behaviour).or(fault).unwrap_or(&self.healthy)
    }

    /// When each call begins, in order, in the whole milliseconds that tokio's timers keep.
    pub(crate) fn arrivals(&self, dice: &mut Rng) -> Vec<Duration> {
        // With no call in the window, any pipeline would score perfectly.
        assert!(self.window.start < self.duration, "the window must begin before `duration` ends");
        let (mut time, end) = (0.0, self.duration.as_secs_f64());
        let mut arrivals: Vec<_> = std::iter::from_fn(|| {
            time -= (1.0 - dice.f64()).ln() / self.rate;
            (time < end).then(|| Duration::from_millis((time * 1000.0) as u64))
        })
        .collect();
        for &(at, calls) in &self.bursts {
            let index = arrivals.partition_point(|&arrival| arrival < at);
            arrivals.splice(index..index, std::iter::repeat_n(at, calls));
        }
        arrivals
    }
}
