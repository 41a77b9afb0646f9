use std::time::Duration;

use crate::config::Callback;

/// How long to wait between attempts.
#[derive(Clone, Debug)]
pub struct Backoff {
    /// Gives the mean wait after a number of failures, from 1.
    pub mean: Callback<dyn Fn(u32) -> Duration + Send + Sync>,
    /// The longest wait.
    pub max: Duration,
    /// Whether waits are spread at random.
    pub jitter: bool,
}

impl Backoff {
    /// The wait after `failures` failures. It is at least what the upstream `asked` for, which must
    /// be within the cap. `random` is in `0..1`.
    pub fn wait(&self, failures: u32, asked: Duration, random: f64) -> Duration {
        let mean = (self.mean)(failures).min(self.max);
        if !self.jitter {
            return mean.max(asked);
        }
        // The wait is from half to one and a half times the mean. Near the cap the whole range
        // moves down, since clamping would make every caller wait exactly the cap.
        let longest = scale(mean, 1.5).min(self.max);
        let jittered = scale(longest, (1.0 + 2.0 * random) / 3.0);
        jittered.max(asked.saturating_add(scale(asked, random / 10.0))).min(self.max)
    }
}

/// Multiplies `duration` by `factor`, and saturates where that would overflow.
pub fn scale(duration: Duration, factor: f64) -> Duration {
    if duration.is_zero() {
        return duration;
    }
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
