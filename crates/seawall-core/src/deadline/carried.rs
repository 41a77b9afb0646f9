use super::{Limit, as_attempt, attempt, cancellation, deadline};

/// The deadline, token and attempt number of a call, carried to work that is polled elsewhere.
#[derive(Debug)]
pub struct Carried {
    limit: Option<Limit>,
    attempt: u32,
}

impl Carried {
    /// Those of the call in progress.
    pub fn capture() -> Self {
        let limit = deadline().map(|deadline| {
            let mut limit = Limit::new(deadline);
            limit.token = Some(cancellation());
            limit
        });
        Self { limit, attempt: attempt() }
    }

    /// Runs `work` with them published.
    pub fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        as_attempt(self.attempt, || match &mut self.limit {
            Some(limit) => limit.enter(work),
            None => work(),
        })
    }
}

impl Drop for Carried {
    fn drop(&mut self) {
        // Cancelling is up to the limit that the token came from.
        self.limit.as_mut().map(Limit::take_token);
    }
}
