use std::sync::Arc;

use seawall_core::{
    __private::{self, scale},
    config::Callback,
};

use crate::RetryConfig;

seawall_core::choices! {
    serde if feature = "serde";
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
    /// The waits that these settings describe.
    pub(crate) fn waits(&self) -> __private::Backoff {
        let Self { backoff, delay, multiplier, .. } = *self;
        let mean = move |retry| match backoff {
            Backoff::Constant => delay,
            Backoff::Linear => delay.saturating_mul(retry),
            Backoff::Exponential => scale(delay, multiplier.powf(f64::from(retry - 1))),
        };
        let mean = self.backoff_fn.clone().unwrap_or_else(|| Callback(Arc::new(mean)));
        __private::Backoff { mean, max: self.max_delay, jitter: self.jitter }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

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
            assert_eq!(
                [1, 2, 3, 4].map(|retry| config.waits().wait(retry, NONE, 0.3)),
                expected.map(secs)
            );
            assert_eq!(config.delay(NONE).waits().wait(u32::MAX, NONE, 0.3), NONE);
        }
    }

    #[test]
    fn no_retry_number_overflows_or_passes_the_cap() {
        for (shape, jitter) in SHAPES.into_iter().flat_map(|shape| [(shape, true), (shape, false)])
        {
            for retry in [1, 64, 65, 1024, 1025, u32::MAX] {
                let config = config(shape).jitter(jitter);
                let wait = config.waits().wait(retry, NONE, 0.999);
                assert!(wait > NONE && wait <= secs(30.0), "{shape:?} {retry}: {wait:?}");
                assert!(
                    config.max_delay(Duration::MAX).waits().wait(retry, Duration::MAX, 0.999)
                        == Duration::MAX
                );
            }
        }
    }

    #[test]
    fn jitter_spans_half_to_one_and_a_half_times_the_backoff() {
        let waits =
            [0.0, 0.5, 1.0].map(|random| config(Backoff::Linear).waits().wait(2, NONE, random));
        assert_eq!(waits, [1.0, 2.0, 3.0].map(secs));
    }

    #[test]
    fn jitter_stays_spread_at_the_cap() {
        let config = config(Backoff::Exponential).max_delay(secs(9.0));
        assert_eq!(
            [0.0, 0.5, 1.0].map(|random| config.waits().wait(20, NONE, random)),
            [3.0, 6.0, 9.0].map(secs)
        );
    }

    #[test]
    fn an_asked_wait_is_never_shortened() {
        let config = config(Backoff::Constant);
        assert_eq!(
            [0.0, 1.0].map(|random| config.waits().wait(1, secs(10.0), random)),
            [10.0, 11.0].map(secs)
        );
        assert_eq!(config.waits().wait(1, secs(30.0), 0.9), secs(30.0));
        assert_eq!(config.jitter(false).waits().wait(1, secs(0.2), 0.9), secs(1.0));
    }
}
