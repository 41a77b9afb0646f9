use std::time::Duration;

/// What one request asks the layers to do differently. Put it in the request's extensions.
///
/// ```
/// # use seawall_core::{Overrides, Priority};
/// let request = http::Request::get("/report")
///     .extension(Overrides::new().priority(Priority::Low).retry(false))
///     .body(());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overrides {
    /// Replaces the duration of every timeout.
    pub timeout: Option<Duration>,
    /// Replaces the duration of a pipeline's attempt timeout, ahead of `timeout`.
    pub attempt_timeout: Option<Duration>,
    /// `true` declares the request safe to resend, whatever its method; `false` sends it once.
    pub retry: Option<bool>,
    /// Neither reads from the cache nor stores in it.
    pub bypass_cache: bool,
    /// Decides who is shed first when a bulkhead is full.
    pub priority: Priority,
}

impl Overrides {
    /// Creates overrides that change nothing, to which the other methods add.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the duration of every timeout.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Replaces the duration of a pipeline's attempt timeout.
    #[must_use]
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        Self { attempt_timeout: Some(timeout), ..self }
    }

    /// Declares the request safe to resend, or has it sent once.
    #[must_use]
    pub fn retry(self, retry: bool) -> Self {
        Self { retry: Some(retry), ..self }
    }

    /// Keeps the request away from the cache.
    #[must_use]
    pub fn bypass_cache(self) -> Self {
        Self { bypass_cache: true, ..self }
    }

    /// Sets how much the request matters.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}

/// The time that a request states for its transport, as with reqwest's `timeout`. A preset's
/// timeouts give it at least that long.
#[derive(Clone, Copy, Debug)]
pub struct TransportTimeout(pub Duration);

/// How much a request matters when there is not room for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// The request is refused first.
    Low,
    /// The request has the priority that all have by default.
    #[default]
    Normal,
    /// The request is refused last.
    High,
}
