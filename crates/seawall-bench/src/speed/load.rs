//! The requests of a row, and how many are sent.

use std::net::SocketAddr;

use http::{HeaderName, HeaderValue, Method, Uri};

use super::{Request, origin::Origin};

pub(super) const ROUTES: usize = 1000;
const ORIGINS: usize = 10_000;
const CALLER: HeaderName = HeaderName::from_static("x-caller");

/// The headers of a typical API call, after the caller's number.
const TYPICAL: [(&str, &str); 7] = [
    ("accept", "application/json"),
    ("accept-encoding", "gzip, br"),
    ("accept-language", "en-GB,en;q=0.9"),
    ("user-agent", "seawall-bench/0.1 (linux; x86_64)"),
    ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
    ("x-request-id", "6f1c1b0e-8a52-4c0b-9d3e-5b7f2a9c4e11"),
    ("x-tenant", "acme"),
];

/// The work that every contender in a row is given.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The tasks that make calls, on each thread.
    pub callers: usize,
    /// The calls that each task makes in one batch, one after another.
    pub calls: usize,
    pub(super) origin: Origin,
    pub(super) headers: usize,
    pub(super) has_extensions: bool,
    pub(super) body: usize,
    /// Whether calls take turns among many origins and routes.
    pub(super) is_spread: bool,
    /// Whether callers run under a subscriber that formats everything at INFO.
    pub(super) is_logged: bool,
}

impl Load {
    /// A GET with 8 headers, to an inner service that is pending once.
    pub(super) const MAIN: Self = Self {
        callers: 1,
        calls: 10_000,
        origin: Origin::Healthy,
        headers: 8,
        has_extensions: false,
        body: 0,
        is_spread: false,
        is_logged: false,
    };

    /// The calls in one batch, on each thread.
    pub fn batch(self) -> usize {
        self.callers * self.calls
    }

    /// The request that `caller` copies for each call. Each caller has its own, so that threads
    /// share no reference count but the contender's.
    pub(super) fn request(self, caller: usize) -> Request {
        let mut request = Request::new(vec![b'x'; self.body].into());
        *request.uri_mut() = uri(0);
        if self.body > 0 {
            *request.method_mut() = Method::PUT;
        }
        let typical = TYPICAL.map(|(name, value)| header(name, value));
        let headers = [(CALLER, caller.into())].into_iter().chain(typical).chain(filler_headers());
        request.headers_mut().extend(headers.take(self.headers));
        if self.has_extensions {
            request.extensions_mut().insert(SocketAddr::from(([127, 0, 0, 1], 4000)));
            request.extensions_mut().insert(String::from("a route's name"));
        }
        request
    }

    /// The URIs that a caller's requests take in turn; none if they keep their own.
    pub(super) fn uris(self) -> Vec<Uri> {
        // A stride prime to the count, so that neighbours in time are not neighbours in memory.
        let count = if self.is_spread { ORIGINS } else { 0 };
        (0..count).map(|turn| uri(turn * 7919 % ORIGINS)).collect()
    }
}

fn uri(origin: usize) -> Uri {
    let uri = format!("http://host-{origin}.test/service-{}/items/42", origin % ROUTES);
    uri.parse().expect("the URI is valid")
}

/// A header whose value is on the heap, as it is when hyper has parsed it.
fn header(name: &str, value: &str) -> (HeaderName, HeaderValue) {
    (name.parse().expect("the name is valid"), value.parse().expect("the value is valid"))
}

pub(super) fn filler_headers() -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    (0..).map(|number| header(&format!("x-field-{number}"), "a value of ordinary length"))
}

pub(super) fn caller_of(request: &Request) -> usize {
    let number = request.headers().get(CALLER).and_then(|value| value.to_str().ok()?.parse().ok());
    number.expect("the request names its caller")
}
