use std::time::Duration;

use crate::RetryConfig;

seawall_core::choices! {
    /// How the wait grows from one retry to the next.
    pub enum Backoff {
        /// 1, 1, 1 times the delay.
        Constant = "constant",
        /// 1, 2, 3 times the delay.
        Linear = "linear",
        /// 1, 2, 4 times the delay, with the default multiplier.
        Exponential = "exponential",
    }
}

impl RetryConfig {
    /// The wait before retry number `retry`, from 1. It is at least `asked`, which is within the
    /// cap. `random` is in `0..1`.
    pub(crate) fn wait(&self, retry: u32, asked: Duration, random: f64) -> Duration {
        let backoff = self.unjittered(retry).min(self.max_delay);
        if !self.jitter {
            return backoff.max(asked);
        }
        // From half to one and a half times the backoff. Near the cap the whole range moves down,
        // since clamping would make every caller wait exactly the cap.
        let longest = scale(backoff, 1.5).min(self.max_delay);
        let jittered = scale(longest, (1.0 + 2.0 * random) / 3.0);
        jittered.max(asked.saturating_add(scale(asked, random / 10.0))).min(self.max_delay)
    }

    fn unjittered(&self, retry: u32) -> Duration {
        match (&self.backoff_fn, self.backoff) {
            (Some(backoff), _) => backoff(retry),
            _ if self.delay.is_zero() => Duration::ZERO,
            (None, Backoff::Constant) => self.delay,
            (None, Backoff::Linear) => self.delay.saturating_mul(retry),
            (None, Backoff::Exponential) => {
                scale(self.delay, self.multiplier.powf(f64::from(retry - 1)))
            }
        }
    }
}

fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONE: Duration = Duration::ZERO;
    const SHAPES: [Backoff; 3] = [Backoff::Constant, Backoff::Linear, Backoff::Exponential];

    fn secs(seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds)
    }

    fn config(backoff: Backoff) -> RetryConfig {
        RetryConfig::default().delay(secs(1.0)).backoff(backoff)
    }

    #[test]
    fn each_shape_grows_as_named() {
        for (shape, expected) in
            SHAPES.into_iter().zip([[1.0; 4], [1.0, 2.0, 3.0, 4.0], [1.0, 2.0, 4.0, 8.0]])
        {
            let config = config(shape).jitter(false);
            assert_eq!([1, 2, 3, 4].map(|retry| config.wait(retry, NONE, 0.3)), expected.map(secs));
            assert_eq!(config.delay(NONE).wait(u32::MAX, NONE, 0.3), NONE);
        }
    }

    #[test]
    fn no_retry_number_overflows_or_passes_the_cap() {
        for (shape, jitter) in SHAPES.into_iter().flat_map(|shape| [(shape, true), (shape, false)])
        {
            for retry in [1, 64, 65, 1024, 1025, u32::MAX] {
                let config = config(shape).jitter(jitter);
                let wait = config.wait(retry, NONE, 0.999);
                assert!(wait > NONE && wait <= secs(30.0), "{shape:?} {retry}: {wait:?}");
                assert!(
                    config.max_delay(Duration::MAX).wait(retry, Duration::MAX, 0.999)
                        == Duration::MAX
                );
            }
        }
    }

    #[test]
    fn jitter_spans_half_to_one_and_a_half_times_the_backoff() {
        let waits = [0.0, 0.5, 1.0].map(|random| config(Backoff::Linear).wait(2, NONE, random));
        assert_eq!(waits, [1.0, 2.0, 3.0].map(secs));
    }

    #[test]
    fn jitter_stays_spread_at_the_cap() {
        let config = config(Backoff::Exponential).max_delay(secs(9.0));
        assert_eq!(
            [0.0, 0.5, 1.0].map(|random| config.wait(20, NONE, random)),
            [3.0, 6.0, 9.0].map(secs)
        );
    }

    #[test]
    fn an_asked_wait_is_never_shortened() {
        let config = config(Backoff::Constant);
        assert_eq!(
            [0.0, 1.0].map(|random| config.wait(1, secs(10.0), random)),
            [10.0, 11.0].map(secs)
        );
        assert_eq!(config.wait(1, secs(30.0), 0.9), secs(30.0));
        assert_eq!(config.jitter(false).wait(1, secs(0.2), 0.9), secs(1.0));
    }
}
