//! Counts attempts against a rate limit.

use std::time::Duration;

/// How many attempts the upstream admits before it answers 429.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RateLimit {
    /// A token bucket that holds one second's worth.
    Bucket { per_second: f64 },
    /// A count that starts again with each period.
    Quota { attempts: u32, period: Duration },
}

/// How much of a [`RateLimit`] is spent, and when that was worked out.
#[derive(Default)]
pub(super) struct Meter {
    spent: f64,
    at: Duration,
}

impl Meter {
    /// Counts one attempt, or gives the seconds for its `Retry-After`.
    pub(super) fn admit(&mut self, limit: RateLimit, now: Duration) -> Result<(), u64> {
        let (spent, most, retry_after) = match limit {
            RateLimit::Bucket { per_second } => {
                let refilled = now.saturating_sub(self.at).as_secs_f64() * per_second;
                ((self.spent - refilled).max(0.0), per_second.ceil(), 1)
            }
            RateLimit::Quota { attempts, period } => {
                let gone = Duration::from_nanos_u128(now.as_nanos() % period.as_nanos());
                let spent = if self.at < now - gone { 0.0 } else { self.spent };
                (spent, attempts.into(), (period - gone).as_secs_f64().ceil() as u64)
            }
        };
        if spent + 1.0 > most {
            return Err(retry_after);
        }
        *self = Self { spent: spent + 1.0, at: now };
        Ok(())
    }
}
