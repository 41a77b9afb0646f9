use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Leaves 73 years before the origin, since a paused clock can be behind the one that set it.
const AT_ORIGIN: u64 = 1 << 61;
/// 30 years. No wait is longer, so that sums of times cannot overflow.
const LONGEST: Duration = Duration::from_secs(30 * 365 * 86_400);

/// `start + wait`, where any wait above 30 years is 30 years, so that the sum cannot overflow.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(LONGEST)
}

/// A time on tokio's clock as a count of nanoseconds, which fits an atomic and adds in one
/// instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// Before any real time.
    pub const ZERO: Self = Self(0);
    /// After any real time.
    pub const NEVER: Self = Self(u64::MAX);

    /// A fresh reading of the clock.
    #[inline]
    pub fn now() -> Self {
        Instant::now().into()
    }

    /// The moment `wait` later, where any wait above 30 years is 30 years.
    #[inline]
    #[must_use]
    pub fn after(self, wait: Duration) -> Self {
        let wait = if wait.as_secs() < LONGEST.as_secs() { wait } else { LONGEST };
        Self(self.0.saturating_add(wait.as_nanos() as u64))
    }

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl From<Instant> for Moment {
    #[inline]
    fn from(time: Instant) -> Self {
        Self(match time.checked_duration_since(*ORIGIN) {
            Some(since) => AT_ORIGIN.saturating_add(since.as_nanos() as u64),
            None => AT_ORIGIN.saturating_sub((*ORIGIN - time).as_nanos() as u64),
        })
    }
}

impl From<Moment> for Instant {
    #[inline]
    fn from(moment: Moment) -> Self {
        match moment.0.checked_sub(AT_ORIGIN) {
            Some(since) => *ORIGIN + Duration::from_nanos(since),
            None => ORIGIN.checked_sub(Moment(AT_ORIGIN).since(moment)).unwrap_or(*ORIGIN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_on_both_sides_of_the_origin_come_back_exactly() {
        let step = Duration::new(3, 7);
        let (before, after) = (*ORIGIN - step, *ORIGIN + step);
        assert_eq!(Moment::from(before).after(2 * step), Moment::from(after));
        assert_eq!([before, after].map(|time| Instant::from(Moment::from(time))), [before, after]);
        assert_eq!(Moment::ZERO.after(Duration::MAX).since(Moment::ZERO), LONGEST);
    }
}
