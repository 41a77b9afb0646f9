//! Finds what went wrong in a transport's error, however deeply it is wrapped.

use std::{error::Error as StdError, fmt, io, iter};

use crate::classify::{Health, Resend, Verdict};

type AnyError = dyn StdError + 'static;

/// `error` and its sources. The bound guards against a chain that loops.
pub(crate) fn chain(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // `source` on an `io::Error` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &AnyError),
        None => error.source(),
    })
    .take(32)
}

/// A failure that is understood.
pub(crate) struct Cause {
    pub(crate) verdict: Verdict,
    pub(crate) connecting: bool,
    pub(crate) timed_out: bool,
    what: What,
}

enum What {
    Io(io::ErrorKind),
    #[cfg(feature = "hyper")]
    Text(&'static str),
}

const NOT_SENT: Verdict = Verdict::new(Health::Failure, Resend::Always);

impl Cause {
    #[cfg(feature = "hyper")]
    fn new(text: &'static str, verdict: Verdict) -> Self {
        Self { verdict, connecting: false, timed_out: false, what: What::Text(text) }
    }

    #[cfg(feature = "hyper")]
    fn unstarted() -> Self {
        Self::new("the connection closed before the request was sent", NOT_SENT)
    }

    #[cfg(feature = "hyper")]
    fn own_body() -> Self {
        Self::new("the request's own body failed", Verdict::IGNORE)
    }

    #[cfg(feature = "hyper")]
    fn timeout() -> Self {
        Self { timed_out: true, ..Self::new("timed out", Verdict::TRANSIENT) }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.connecting {
            f.write_str("could not connect: ")?;
        }
        match self.what {
            What::Io(kind) => kind.fmt(f),
            #[cfg(feature = "hyper")]
            What::Text(text) => f.write_str(text),
        }
    }
}

pub(crate) fn cause(error: &AnyError) -> Option<Cause> {
    #[cfg(feature = "hyper")]
    if let Some(cause) = chain(error).find_map(of_hyper) {
        return Some(cause);
    }
    let cause = chain(error).find_map(|error| of_io(error.downcast_ref()?));
    #[cfg(feature = "reqwest")]
    let cause = cause.or_else(|| chain(error).find_map(|error| of_reqwest(error.downcast_ref()?)));
    #[cfg(feature = "tonic")]
    let cause = cause.or_else(|| chain(error).find_map(of_tonic));
    cause
}

/// Whether these errors, which wrap another, say that it came from the request's own body.
pub(crate) fn blames_request_body<'a>(_wrappers: impl Iterator<Item = &'a AnyError>) -> bool {
    #[cfg(feature = "hyper")]
    return { _wrappers }.any(|error| error.downcast_ref().is_some_and(hyper::Error::is_user));
    #[cfg(not(feature = "hyper"))]
    false
}

fn of_io(error: &io::Error) -> Option<Cause> {
    use io::ErrorKind::*;
    let kind = error.kind();
    let verdict = match kind {
        ConnectionRefused => NOT_SENT,
        ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe | UnexpectedEof
        | TimedOut | Interrupted | HostUnreachable | NetworkUnreachable | NetworkDown
        | AddrNotAvailable => Verdict::TRANSIENT,
        _ => return None,
    };
    Some(Cause {
        verdict,
        connecting: kind == ConnectionRefused,
        timed_out: kind == TimedOut,
        what: What::Io(kind),
    })
}

/// Nothing was sent, but only a fault of the network is worth another try: not a bad certificate,
/// which TLS libraries report as invalid data or in a type of their own.
#[cfg(feature = "hyper")]
fn of_connect(error: &AnyError) -> Cause {
    use io::ErrorKind::*;
    let io = chain(error).filter_map(|error| error.downcast_ref::<io::Error>()).last();
    let cause = match io.map(|io| (io.kind(), of_io(io))) {
        Some((_, Some(cause))) => Cause { verdict: NOT_SENT, ..cause },
        None | Some((InvalidData | InvalidInput | PermissionDenied | Other, _)) => {
            Cause::new("the address or the TLS handshake was not accepted", Verdict::FAILURE)
        }
        Some(_) => Cause::new("the name did not resolve, or no socket could be opened", NOT_SENT),
    };
    Cause { connecting: true, ..cause }
}

#[cfg(feature = "hyper")]
fn of_hyper(error: &AnyError) -> Option<Cause> {
    #[cfg(feature = "reqwest")]
    if error
        .downcast_ref::<reqwest::Error>()
        .is_some_and(|error| error.is_connect() && error.is_timeout())
    {
        return Some(Cause { connecting: true, verdict: NOT_SENT, ..Cause::timeout() });
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return Some(of_connect(error));
    }
    if let Some(client) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        // Only its text tells that hyper handed the request back.
        if client.to_string().ends_with("(Canceled)") {
            return Some(Cause::unstarted());
        }
        return client.is_connect().then(|| of_connect(error));
    }
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return Some(of_h2(error));
    }
    let error = error.downcast_ref::<hyper::Error>()?;
    // hyper also cancels, as "connection closed", a request whose head h2 has and may have sent.
    let is_unstarted =
        |why: &AnyError| why.is::<hyper::Error>() || why.to_string() == "connection was not ready";
    if error.is_canceled() && error.source().is_some_and(is_unstarted) {
        Some(Cause::unstarted())
    } else if error.is_canceled() || error.is_incomplete_message() || error.is_closed() {
        Some(Cause::new(
            "the connection closed before the response was complete",
            Verdict::TRANSIENT,
        ))
    } else if error.is_timeout() {
        Some(Cause::timeout())
    } else if error.is_user() && error.source().is_some() {
        Some(Cause::own_body())
    } else if error.is_parse() {
        Some(Cause::new("the response was not valid HTTP", Verdict::FAILURE))
    } else {
        None
    }
}

#[cfg(feature = "hyper")]
fn of_h2(error: &h2::Error) -> Cause {
    // h2 shows a graceful GOAWAY only to streams above its last id. One that carries an error
    // reaches the streams below it too.
    let unprocessed = match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) => error.is_reset(),
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        _ => false,
    };
    if unprocessed && error.is_remote() {
        Cause::new("the server did not process the HTTP/2 stream", NOT_SENT)
    } else if error.is_remote() || error.is_io() {
        Cause::new("the HTTP/2 stream was reset", Verdict::TRANSIENT)
    } else if error.is_reset() && !error.is_library() {
        // hyper resets the stream when the request's body fails, and only logs that error.
        Cause::own_body()
    } else {
        Cause::new("HTTP/2 protocol error", Verdict::FAILURE)
    }
}

#[cfg(feature = "reqwest")]
fn of_reqwest(error: &reqwest::Error) -> Option<Cause> {
    if let Some(status) = error.status() {
        Some(Cause::new(
            status.canonical_reason().unwrap_or("error status"),
            Verdict::of_status(status),
        ))
    } else if error.is_timeout() {
        Some(Cause::timeout())
    } else if error.is_builder() || error.is_redirect() {
        Some(Cause::new("the request is not valid, or was redirected too often", Verdict::IGNORE))
    } else {
        None
    }
}

#[cfg(feature = "tonic")]
fn of_tonic(error: &AnyError) -> Option<Cause> {
    if error.is::<tonic::TimeoutExpired>() {
        return Some(Cause::timeout());
    }
    let code = error.downcast_ref::<tonic::Status>()?.code();
    let cause = Cause::new(code.description(), super::grpc::verdict_of_code(code as u8));
    Some(Cause { timed_out: code == tonic::Code::DeadlineExceeded, ..cause })
}
