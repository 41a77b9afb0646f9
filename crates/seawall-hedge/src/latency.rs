//! A percentile of recent latencies, from a histogram whose counts fade.

use std::time::Duration;

use seawall_core::__private::{
    Evictability, State,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};
use tokio::time::Instant;

/// Buckets are a quarter of a doubling wide, from 1 ms, which is what timers resolve, to 4 hours.
/// The last one also takes everything longer.
const PER_DOUBLING: f64 = 4.0;
const BUCKETS: usize = 96;
/// How many samples lie between two workings-out of the percentile.
const REFRESH: u32 = 16;
/// What a sample adds, so that a lone one survives a few halvings.
const WEIGHT: u32 = 16;
/// How many more calls may be hedged for each hedge that wins.
const HEDGES_PER_WIN: u32 = 4;

pub(crate) struct Latencies {
    counts: [AtomicU32; BUCKETS],
    samples: AtomicU32,
    /// The percentile in milliseconds; 0 until it is known.
    millis: AtomicU32,
    /// How many more calls may be hedged before the upstream next answers promptly.
    hedges: AtomicU32,
}

impl Latencies {
    #[inline]
    pub(crate) fn percentile(&self) -> Option<Duration> {
        let millis = self.millis.load(Relaxed);
        (millis > 0).then(|| Duration::from_millis(millis.into()))
    }

    pub(crate) fn claim_hedge(&self) -> bool {
        self.hedges.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub(crate) fn hedge_won(&self) {
        self.hedges.update(Relaxed, Relaxed, |left| left.saturating_add(HEDGES_PER_WIN));
    }

    #[inline]
    pub(crate) fn answered_promptly(&self) {
        if self.hedges.load(Relaxed) != 1 {
            self.hedges.store(1, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn record(&self, latency: Duration, percentile: f64) {
        let doublings = (latency.as_secs_f64() * 1000.0).log2();
        let bucket = ((doublings * PER_DOUBLING).ceil() as usize).min(BUCKETS - 1);
        self.counts[bucket].fetch_add(WEIGHT, Relaxed);
        let samples = self.samples.fetch_add(1, Relaxed).wrapping_add(1);
        if samples.is_multiple_of(REFRESH) {
            self.refresh(samples, 1.0 - percentile / 100.0);
        }
    }

    fn refresh(&self, samples: u32, tail: f64) {
        let counts = self.counts.each_ref().map(|count| u64::from(count.load(Relaxed)));
        let allowed = counts.iter().sum::<u64>() as f64 * tail;
        let mut above = 0;
        let bucket = counts.iter().rposition(|count| {
            above += count;
            above as f64 > allowed
        });
        // One past the bucket's top, so that a steady latency is never hedged.
        let top = (bucket.unwrap_or_default() as f64 / PER_DOUBLING).exp2();
        self.millis.store(top as u32 + 1, Relaxed);

        // A half-life is long enough for 10 samples to lie above the percentile.
        let half_life = ((10.0 / tail) as u32).next_power_of_two().max(256);
        if samples.is_multiple_of(half_life) {
            for count in &self.counts {
                count.update(Relaxed, Relaxed, |count| count / 2);
            }
        }
    }
}

impl Default for Latencies {
    fn default() -> Self {
        let zero = || AtomicU32::new(0);
        Self {
            counts: std::array::from_fn(|_| zero()),
            samples: zero(),
            millis: zero(),
            hedges: AtomicU32::new(1),
        }
    }
}

impl State for Latencies {
    fn evictability(&self, _now: Instant) -> Evictability {
        if self.percentile().is_some() { Evictability::Forgettable(0) } else { Evictability::Idle }
    }

    fn reset(&self) {
        self.answered_promptly();
        for count in self.counts.iter().chain([&self.samples, &self.millis]) {
            count.store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(latencies: &Latencies, samples: u32, latency: Duration) -> Option<u128> {
        (0..samples).for_each(|_| latencies.record(latency, 95.0));
        latencies.percentile().map(|delay| delay.as_millis())
    }

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn nothing_is_known_before_sixteen_samples() {
        let latencies = Latencies::default();
        assert_eq!(record(&latencies, 15, ms(20)), None);
        assert_eq!(latencies.evictability(Instant::now()), Evictability::Idle);
        assert_eq!(record(&latencies, 1, ms(20)), Some(23));
        assert_eq!(latencies.evictability(Instant::now()), Evictability::Forgettable(0));
        latencies.reset();
        assert_eq!(record(&latencies, 15, ms(1)), None);
        assert_eq!(record(&latencies, 1, ms(1)), Some(2));
    }

    #[test]
    fn a_steady_latency_gives_a_delay_just_above_it() {
        for micros in [0, 100, 1_000, 16_000, 20_000, 15_000_000, 3_600_000_000] {
            let latency = Duration::from_micros(micros);
            let delay = ms(record(&Latencies::default(), 16, latency).unwrap() as u64);
            assert!(delay > latency && delay <= latency.mul_f64(1.19) + ms(2), "{latency:?}");
        }
        assert!(record(&Latencies::default(), 16, Duration::MAX) > Some(3_600_000));
    }

    #[test]
    fn the_tail_is_left_out_only_while_it_is_small_enough() {
        for (slow, expected) in [(12, 23), (13, 2049)] {
            let latencies = Latencies::default();
            record(&latencies, slow, ms(2000));
            assert_eq!(record(&latencies, 256 - slow, ms(20)), Some(expected));
        }
    }

    #[test]
    fn old_samples_fade() {
        let latencies = Latencies::default();
        record(&latencies, 10_240, ms(20));
        assert_eq!(record(&latencies, 16, ms(2000)), Some(2049));
        record(&latencies, 10_224, ms(2000));
        assert_eq!(record(&latencies, 768, ms(20)), Some(2049));
        assert_eq!(record(&latencies, 512, ms(20)), Some(23));
    }
}
