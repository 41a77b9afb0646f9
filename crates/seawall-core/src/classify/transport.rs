//! Finds what went wrong in a transport's error, however deeply it is wrapped.
//!
//! A transport's fault is taken to be passing unless it is known to be permanent. That a request
//! was never sent is concluded only from a documented interface, and never from an error's text.

use std::{error::Error as StdError, fmt, io, iter};

#[cfg(feature = "hyper")]
use hyper_util::client::legacy::{self, connect::HttpConnector};

use crate::classify::{Health, Resend, Verdict, grpc};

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
    /// The gRPC status that stands for it.
    pub(crate) grpc_code: u8,
    what: What,
}

enum What {
    Io(io::ErrorKind),
    Text(&'static str),
}

const NOT_SENT: Verdict = Verdict::new(Health::Failure, Resend::Always);

impl Cause {
    fn new(text: &'static str, verdict: Verdict) -> Self {
        let (what, grpc_code) = (What::Text(text), grpc::UNAVAILABLE);
        Self { verdict, connecting: false, timed_out: false, grpc_code, what }
    }

    fn timeout() -> Self {
        let cause = Self::new("timed out", Verdict::TRANSIENT);
        Self { timed_out: true, grpc_code: grpc::DEADLINE_EXCEEDED, ..cause }
    }

    #[cfg(feature = "hyper")]
    fn broken() -> Self {
        Self::new("the connection failed", Verdict::TRANSIENT)
    }

    #[cfg(feature = "hyper")]
    fn invalid() -> Self {
        Self::new("the request or its URL is not valid", Verdict::IGNORE)
    }

    /// This cause as a fault of the connection, which says nothing about the call's deadline.
    #[cfg(feature = "hyper")]
    fn unavailable(self) -> Self {
        Self { grpc_code: grpc::UNAVAILABLE, ..self }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.connecting {
            f.write_str("could not connect: ")?;
        }
        match self.what {
            What::Io(kind) => kind.fmt(f),
            What::Text(text) => f.write_str(text),
        }
    }
}

pub(crate) fn cause(error: &AnyError) -> Option<Cause> {
    #[cfg(feature = "hyper")]
    if let Some(cause) = chain(error).find_map(of_hyper) {
        return Some(cause);
    }
    let cause = chain(error).find_map(of_io_or_timer);
    #[cfg(feature = "reqwest")]
    let cause = cause.or_else(|| chain(error).find_map(|error| of_reqwest(error.downcast_ref()?)));
    #[cfg(feature = "tonic")]
    let cause = cause.or_else(|| of_tonic(error));
    #[cfg(feature = "hyper")]
    let cause =
        cause.or_else(|| chain(error).any(<AnyError>::is::<legacy::Error>).then(Cause::broken));
    cause
}

/// Whether tower's load shedding declined the call.
pub(crate) fn is_shed(error: &AnyError) -> bool {
    chain(error).any(<AnyError>::is::<tower::load_shed::error::Overloaded>)
}

/// Whether these errors, which wrap another, say that it came from the request's own body.
pub(crate) fn blames_request_body<'a>(_wrappers: impl Iterator<Item = &'a AnyError>) -> bool {
    #[cfg(feature = "hyper")]
    return { _wrappers }.any(|error| error.downcast_ref().is_some_and(hyper::Error::is_user));
    #[cfg(not(feature = "hyper"))]
    false
}

fn of_io_or_timer(error: &AnyError) -> Option<Cause> {
    use io::ErrorKind::*;
    if error.is::<tower::timeout::error::Elapsed>() || error.is::<tokio::time::error::Elapsed>() {
        return Some(Cause::timeout());
    }
    let kind = error.downcast_ref::<io::Error>()?.kind();
    let cause = match kind {
        TimedOut => Cause::timeout(),
        ConnectionRefused => Cause { connecting: true, ..Cause::new("", NOT_SENT) },
        ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe | UnexpectedEof
        | Interrupted | HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable => {
            Cause::new("", Verdict::TRANSIENT)
        }
        _ => return None,
    };
    Some(Cause { what: What::Io(kind), ..cause })
}

/// Judges an error that its client says came from connecting, so that nothing was sent.
#[cfg(feature = "hyper")]
fn of_connect(error: &AnyError) -> Cause {
    let cause = if chain(error).any(is_invalid_address) {
        Cause::invalid()
    } else if let Some(rejection) = chain(error).find_map(of_tls) {
        rejection
    } else {
        let other = || Cause::new("the name lookup, a proxy or the handshake failed", NOT_SENT);
        Cause { verdict: NOT_SENT, ..chain(error).find_map(of_io_or_timer).unwrap_or_else(other) }
    };
    Cause { connecting: true, ..cause.unavailable() }
}

#[cfg(feature = "hyper")]
fn is_invalid_address(error: &AnyError) -> bool {
    type ConnectError = <HttpConnector as tower_service::Service<http::Uri>>::Error;
    // With nothing beneath it, the connector gave up on the URL before it tried the network.
    (error.is::<ConnectError>() && error.source().is_none())
        || error.is::<rustls::pki_types::InvalidDnsNameError>()
}

/// Recognises a TLS handshake that would fail in the same way again.
#[cfg(feature = "hyper")]
fn of_tls(error: &AnyError) -> Option<Cause> {
    use rustls::{AlertDescription::*, Error::*};
    let is_rejected = matches!(
        error.downcast_ref(),
        Some(
            InvalidCertificate(_)
                | InvalidCertRevocationList(_)
                | NoCertificatesPresented
                | UnsupportedNameType
                | PeerIncompatible(_)
                | AlertReceived(
                    BadCertificate
                        | UnsupportedCertificate
                        | CertificateRevoked
                        | CertificateExpired
                        | CertificateUnknown
                        | CertificateRequired
                        | UnknownCA
                        | AccessDenied
                        | HandshakeFailure
                        | ProtocolVersion
                        | InsufficientSecurity
                        | UnrecognisedName
                        | rustls::AlertDescription::NoApplicationProtocol
                )
        )
    );
    // native-tls does not say why it failed, so only a fault of the socket counts as passing.
    #[cfg(feature = "native-tls")]
    let is_rejected = is_rejected
        || (error.is::<native_tls::Error>() && !chain(error).any(<AnyError>::is::<io::Error>));
    is_rejected.then(|| Cause::new("the TLS handshake was not accepted", Verdict::FAILURE))
}

#[cfg(feature = "hyper")]
fn of_hyper(error: &AnyError) -> Option<Cause> {
    #[cfg(feature = "reqwest")]
    if error
        .downcast_ref::<reqwest::Error>()
        .is_some_and(|error| error.is_connect() && error.is_timeout())
    {
        return Some(Cause {
            connecting: true,
            verdict: NOT_SENT,
            ..Cause::timeout().unavailable()
        });
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return Some(of_connect(error));
    }
    if let Some(client) = error.downcast_ref::<legacy::Error>() {
        return match client.is_connect() {
            true => Some(of_connect(error)),
            false => error.source().is_none().then(Cause::invalid),
        };
    }
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return Some(of_h2(error));
    }
    error.downcast_ref().map(of_connection)
}

/// Judges an error of a connection that was open, so that the request may have been sent.
#[cfg(feature = "hyper")]
fn of_connection(error: &hyper::Error) -> Cause {
    if error.is_canceled() || error.is_incomplete_message() || error.is_closed() {
        Cause::new("the connection closed before the response was complete", Verdict::TRANSIENT)
    } else if error.is_timeout() {
        // On a client this is a keepalive ping that went unanswered.
        Cause::timeout().unavailable()
    } else if error.is_user() && error.source().is_some() {
        // hyper reports a request that was queued on a connection that ended as it does one whose
        // body failed. A body that failed cannot be replayed, so only the former is sent again.
        let verdict = Verdict::new(Health::Ignore, Resend::IfIdempotent);
        Cause::new("the request's body failed, or its connection ended first", verdict)
    } else if error.is_user() {
        Cause::invalid()
    } else if error.is_parse() {
        Cause::new("the response was not valid HTTP", Verdict::TRANSIENT)
    } else if let Some(error) = chain(error).find_map(<AnyError>::downcast_ref) {
        of_h2(error)
    } else {
        let cause = chain(error).find_map(|error| of_tls(error).or_else(|| of_io_or_timer(error)));
        let cause = cause.unwrap_or_else(Cause::broken).unavailable();
        Cause { verdict: cause.verdict.unproven(), connecting: false, ..cause }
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
    let cause = if unprocessed && error.is_remote() {
        Cause::new("the server did not process the HTTP/2 stream", NOT_SENT)
    } else if error.is_remote() || error.is_io() {
        Cause::new("the HTTP/2 stream was reset", Verdict::TRANSIENT)
    } else if error.is_reset() && !error.is_library() {
        // hyper resets the stream when the request's body fails, and only logs that error.
        Cause::new("the request's own body failed", Verdict::IGNORE)
    } else {
        Cause::new("HTTP/2 protocol error", Verdict::TRANSIENT)
    };
    Cause { grpc_code: error.reason().map_or(grpc::UNAVAILABLE, code_of_reason), ..cause }
}

/// The gRPC status that tonic gives to each of HTTP/2's error codes.
#[cfg(feature = "hyper")]
fn code_of_reason(reason: h2::Reason) -> u8 {
    use h2::Reason;
    match reason {
        Reason::REFUSED_STREAM => grpc::UNAVAILABLE,
        Reason::CANCEL => grpc::CANCELLED,
        Reason::ENHANCE_YOUR_CALM => grpc::RESOURCE_EXHAUSTED,
        Reason::INADEQUATE_SECURITY => grpc::PERMISSION_DENIED,
        Reason::NO_ERROR
        | Reason::PROTOCOL_ERROR
        | Reason::INTERNAL_ERROR
        | Reason::FLOW_CONTROL_ERROR
        | Reason::SETTINGS_TIMEOUT
        | Reason::FRAME_SIZE_ERROR
        | Reason::COMPRESSION_ERROR
        | Reason::CONNECT_ERROR => grpc::INTERNAL,
        _ => grpc::UNKNOWN,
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
        error.is_request().then(Cause::broken)
    }
}

#[cfg(feature = "tonic")]
fn of_tonic(error: &AnyError) -> Option<Cause> {
    if chain(error).any(<AnyError>::is::<tonic::TimeoutExpired>) {
        return Some(Cause::timeout());
    }
    if let Some(status) = chain(error).find_map(<AnyError>::downcast_ref::<tonic::Status>) {
        let grpc_code = status.code() as u8;
        let verdict = grpc::verdict_of(grpc_code, status.metadata().as_ref());
        let timed_out = grpc_code == grpc::DEADLINE_EXCEEDED;
        return Some(Cause {
            timed_out,
            grpc_code,
            ..Cause::new(status.code().description(), verdict)
        });
    }
    let error = chain(error).find_map(<AnyError>::downcast_ref::<tonic::transport::Error>)?;
    Some(if error.source().is_some() { Cause::broken() } else { Cause::invalid() })
}
