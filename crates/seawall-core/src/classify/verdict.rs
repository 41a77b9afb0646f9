use std::time::Duration;

use http::StatusCode;

/// The judgement of an [`Outcome`](crate::Outcome), which all layers share: what it says about the
/// upstream, whether the request may be sent again, and how long to wait first.
///
/// A judge returns one to override the default rules:
///
/// ```
/// use seawall_core::{Body, Health, Outcome, Verdict};
///
/// fn judge(outcome: Outcome<'_>) -> Option<Verdict> {
///     (outcome.status()? == 409).then_some(Verdict::THROTTLED)
/// }
///
/// let conflict = http::Response::builder().status(409).body(Body::empty())?;
/// assert_eq!(Outcome::Response(&conflict).verdict().health, Health::Success);
/// assert_eq!(judge(Outcome::Response(&conflict)), Some(Verdict::THROTTLED));
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// What the outcome says about the upstream's health.
    pub health: Health,
    /// Whether the request may be sent again.
    pub resend: Resend,
    /// How long the upstream asked callers to wait.
    pub delay: Option<Duration>,
    /// Whether `delay` replaces the backoff, as gRPC's pushback does, and is not only its floor.
    pub(crate) is_delay_exact: bool,
}

/// What an outcome says about the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// The upstream works. A 404 is a success too.
    Success,
    /// The upstream failed, which counts towards opening its circuit.
    Failure,
    /// The outcome says nothing about the upstream's health, as when a layer refused the call or
    /// the upstream throttled it.
    Ignore,
}

/// Whether a request may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    /// The request is not sent again, since that would not help.
    Never,
    /// The request is sent again only if it is idempotent, since the upstream may have acted on it.
    IfIdempotent,
    /// The request may be sent again whatever its method, since the upstream did not act on it.
    Always,
}

impl Verdict {
    /// The call worked.
    pub const SUCCESS: Self = Self::new(Health::Success, Resend::Never);
    /// The call failed, and would again.
    pub const FAILURE: Self = Self::new(Health::Failure, Resend::Never);
    /// The call failed, and might not next time.
    pub const TRANSIENT: Self = Self::new(Health::Failure, Resend::IfIdempotent);
    /// The upstream is well, but wants the call later.
    pub const THROTTLED: Self = Self::new(Health::Ignore, Resend::IfIdempotent);
    /// The call says nothing about the upstream, and is not repeated.
    pub const IGNORE: Self = Self::new(Health::Ignore, Resend::Never);

    /// Creates a verdict that names no wait of its own.
    pub const fn new(health: Health, resend: Resend) -> Self {
        Self { health, resend, delay: None, is_delay_exact: false }
    }

    /// Sets how long to wait before another attempt.
    #[must_use]
    pub const fn after(self, delay: Option<Duration>) -> Self {
        Self { delay, ..self }
    }

    /// Returns this verdict without any claim that the upstream did not act.
    #[must_use]
    pub fn unproven(self) -> Self {
        match self.resend {
            Resend::Always => Self { resend: Resend::IfIdempotent, ..self },
            _ => self,
        }
    }

    /// Whether a request may be sent again, given whether it is idempotent.
    #[inline]
    pub fn allows_resend(self, idempotent: bool) -> bool {
        self.resend == Resend::Always || (self.resend == Resend::IfIdempotent && idempotent)
    }

    pub(crate) fn of_status(status: StatusCode) -> Self {
        match status.as_u16() {
            408 | 429 => Self::THROTTLED,
            // 520 to 524 are a CDN's for an origin that it cannot reach, and 529 means overloaded.
            500 | 502..=504 | 520..=524 | 529 => Self::TRANSIENT,
            // Any caller can provoke these, so they must not open a circuit.
            501 | 505 => Self::IGNORE,
            500.. => Self::FAILURE,
            _ => Self::SUCCESS,
        }
    }
}
