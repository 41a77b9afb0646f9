//! A span for each attempt, with OpenTelemetry's names for HTTP clients.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::Method;
use pin_project_lite::pin_project;
use seawall_core::{__private::grpc, Answer, Call, Error, Health, OriginId, Outcome, context};
use tokio::time::Instant;
use tracing::{Level, Span, field::Empty};

const TARGET: &str = "seawall::attempt";

/// The span of an attempt. Dropping it unfinished records why the attempt was cut short.
pub(crate) struct AttemptSpan {
    span: Span,
    is_client: bool,
    is_finished: bool,
    deadline: Option<Instant>,
}

impl AttemptSpan {
    #[inline]
    pub(crate) fn is_wanted() -> bool {
        tracing::span_enabled!(target: TARGET, Level::INFO)
    }

    /// Runs `call`, and the future that it gives, in a span under the current one.
    pub(crate) fn run<R: Call, F>(request: R, call: impl FnOnce(R) -> F) -> Traced<F> {
        let attempt = Self::new(&request);
        Traced { future: attempt.span.in_scope(|| call(request)), attempt }
    }

    fn new(request: &impl Call) -> Self {
        let head = request.head();
        let method = head.map(|head| known(head.method));
        // On a server the authority is the caller's choice, and the attempt is no request at all.
        let is_client = OriginId::of(request) != OriginId::NONE;
        let uri = head.filter(|_| is_client).map(|head| head.uri);
        let scheme = uri.and_then(|uri| uri.scheme_str());
        let default_port = match scheme {
            Some("http" | "ws") => Some(80),
            Some("https" | "wss") => Some(443),
            _ => None,
        };
        let span = tracing::info_span!(
            target: TARGET,
            "attempt",
            otel.name = method.map(|method| if method == "_OTHER" { "HTTP" } else { method }),
            otel.kind = is_client.then_some("client"),
            otel.status_code = Empty,
            http.request.method = method,
            http.request.resend_count = Some(i64::from(context::attempt()) - 1).filter(|count| *count > 0),
            http.response.status_code = Empty,
            server.address = uri.and_then(|uri| uri.host()),
            server.port = uri.and_then(|uri| uri.port_u16()).or(default_port).map(i64::from),
            url.scheme = scheme,
            "error.type" = Empty,
        );
        Self { is_finished: span.is_disabled(), span, is_client, deadline: context::deadline() }
    }

    fn finish(&mut self, outcome: Outcome<'_>) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        if let Outcome::Response(response) = outcome {
            let status = response.status();
            self.span.record("http.response.status_code", i64::from(status.as_u16()));
            if status.is_server_error() || (self.is_client && status.is_client_error()) {
                self.fail(status.as_str());
            } else if let Some(code) =
                grpc::code(response.headers()).filter(|code| *code != grpc::OK)
                && (self.is_client || outcome.verdict().health != Health::Success)
            {
                self.fail(grpc::label(code));
            }
        } else if let Some(error) = outcome.error() {
            self.fail(match error {
                _ if error.is_timeout() => "timeout",
                _ if error.is_connect() => "connect",
                _ => error.kind().as_str(),
            });
        }
    }

    fn fail(&self, kind: &str) {
        self.span.record("error.type", kind).record("otel.status_code", "ERROR");
    }
}

impl Drop for AttemptSpan {
    fn drop(&mut self) {
        // An attempt that lost to a hedge, or whose caller left, did not fail.
        if !self.is_finished && self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.fail("timeout");
        }
    }
}

/// A method that is made up could be anything.
fn known(method: &Method) -> &str {
    const KNOWN: [&str; 9] =
        ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"];
    KNOWN.into_iter().find(|known| *known == method.as_str()).unwrap_or("_OTHER")
}

pin_project! {
    pub(crate) struct Traced<F> {
        #[pin]
        future: F,
        attempt: AttemptSpan,
    }
}

impl<F: Future<Output = Result<A, Error>>, A: Answer> Future for Traced<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let result = ready!(this.attempt.span.in_scope(|| this.future.poll(cx)));
        this.attempt.finish(Outcome::of(&result));
        Poll::Ready(result)
    }
}
