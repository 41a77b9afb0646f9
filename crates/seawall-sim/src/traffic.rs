use std::{iter, ops::Range, time::Duration};

use fastrand::Rng;
use http::Method;

use crate::{Request, RequestBody, body::Paced, route};

/// One stream of calls: when they begin, and what they ask for.
///
/// By default they are GETs of `/#`, and go on for as long as the scenario does. In a path, `#`
/// stands for a number that differs from call to call.
///
/// ```
/// use std::time::Duration;
/// use seawall_sim::{Scenario, Traffic};
///
/// let shop = Scenario::new("shop")
///     .traffic(Traffic::at_rate(50.0).get("/items/#"))
///     .traffic(Traffic::at_once(Duration::from_secs(40), 200).post("/orders"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Traffic {
    pub(crate) pattern: Pattern,
    during: Range<Duration>,
    method: Method,
    pub(crate) route: &'static str,
    upload: Option<Paced>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pattern {
    Poisson(f64),
    Even(f64),
    AtOnce(usize),
    Loop { workers: usize, items: Option<usize> },
}

impl Traffic {
    fn new(pattern: Pattern) -> Self {
        match pattern {
            Pattern::Poisson(rate) | Pattern::Even(rate) => {
                assert!(rate.is_finite() && rate >= 0.0, "rate must be a number, 0 or more");
            }
            Pattern::Loop { workers, .. } => assert!(workers > 0, "workers must be at least 1"),
            Pattern::AtOnce(_) => {}
        }
        let during = Duration::ZERO..Duration::MAX;
        Self { pattern, during, method: Method::GET, route: route::DEFAULT, upload: None }
    }

    /// Calls that arrive at random (Poisson) and wait for nobody.
    ///
    /// # Panics
    /// If `per_second` is not a number, 0 or more.
    pub fn at_rate(per_second: f64) -> Self {
        Self::new(Pattern::Poisson(per_second))
    }

    /// Calls that arrive evenly spaced and wait for nobody.
    ///
    /// # Panics
    /// If `per_second` is not a number, 0 or more.
    pub fn evenly(per_second: f64) -> Self {
        Self::new(Pattern::Even(per_second))
    }

    /// `calls` that all begin at the time `at`.
    pub fn at_once(at: Duration, calls: usize) -> Self {
        Self::new(Pattern::AtOnce(calls)).during(at..Duration::MAX)
    }

    /// Workers that each begin a call when their last one ends, whatever its result. After a call
    /// that took no time a worker pauses for a millisecond, or the clock would never move.
    ///
    /// # Panics
    /// If `workers` is 0.
    pub fn closed_loop(workers: usize) -> Self {
        Self::new(Pattern::Loop { workers, items: None })
    }

    /// Workers that take `items` off a list, with one call for each and no pause. An item whose
    /// call fails is skipped. Those not done when time runs out count as not served.
    ///
    /// # Panics
    /// If `workers` is 0.
    pub fn batch(workers: usize, items: usize) -> Self {
        Self::new(Pattern::Loop { workers, items: Some(items) })
    }

    /// Sets when the calls start and stop.
    pub fn during(self, during: Range<Duration>) -> Self {
        Self { during, ..self }
    }

    /// Makes the calls GETs of `path`, as [`request`](Self::request) does.
    pub fn get(self, path: &'static str) -> Self {
        self.request(Method::GET, path)
    }

    /// Makes the calls POSTs to `path`, as [`request`](Self::request) does.
    pub fn post(self, path: &'static str) -> Self {
        self.request(Method::POST, path)
    }

    /// Sets the calls' method and path.
    ///
    /// # Panics
    /// If `path` is not a path that starts with `/` and has at most one `#`.
    pub fn request(self, method: Method, path: &'static str) -> Self {
        let is_path =
            route::url("host", path, 0).is_ok_and(|url| url.path() == path.replacen('#', "0", 1));
        assert!(is_path, "`{path}` must start with `/`, and have no query and at most one `#`");
        Self { method, route: path, ..self }
    }

    /// Gives each request a body of `chunks` of 1 KiB, exactly `gap` apart. The upstream reads all
    /// of it before it starts work.
    pub fn uploading(self, chunks: u32, gap: Duration) -> Self {
        Self { upload: Some(Paced::new(chunks, gap)), ..self }
    }

    /// When calls start and stop, in a scenario that lasts `duration`.
    pub(crate) fn span(&self, duration: Duration) -> Range<Duration> {
        self.during.start..self.during.end.min(duration)
    }

    /// When each call that waits for nobody begins. Calls at a rate begin on the whole milliseconds
    /// that tokio's timers keep.
    pub(crate) fn arrivals(&self, duration: Duration, mut dice: Rng) -> Vec<Duration> {
        let Range { start, end } = self.span(duration);
        let length = end.saturating_sub(start).as_secs_f64();
        let after = |millis: f64| start + Duration::from_millis(millis as u64);
        match self.pattern {
            Pattern::Poisson(rate) => {
                let mut time = 0.0;
                Vec::from_iter(iter::from_fn(|| {
                    time -= (1.0 - dice.f64()).ln() / rate;
                    (time < length).then(|| after(time * 1000.0))
                }))
            }
            Pattern::Even(rate) => (0u32..)
                .map(f64::from)
                .take_while(|call| call / rate < length)
                .map(|call| after(call * 1000.0 / rate))
                .collect(),
            Pattern::AtOnce(calls) => vec![start; calls],
            Pattern::Loop { .. } => Vec::new(),
        }
    }

    /// The request of call number `number`.
    pub(crate) fn build(&self, authority: &str, number: usize) -> Request {
        let body = self.upload.clone().map(RequestBody::paced).unwrap_or_default();
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() =
            route::url(authority, self.route, number).expect("both parts were checked when set");
        request
    }
}
