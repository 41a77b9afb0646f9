//! Requests that change things (RFC 9111, section 4.4).

use std::sync::Arc;

use http::{
    HeaderName, Method, Request, Response, StatusCode, Uri,
    header::{CONTENT_LOCATION, LOCATION},
};
use seawall_core::{Body, Error, Head, Redirected, Report, Source, context::Cutoff};
use tokio::time::Instant;

use crate::{
    CacheLayer,
    draft::{self, Trip},
    present::Present,
    redirect,
    resource::Resource,
    status::Forward,
    store::Ticket,
    tier::Invalidation,
    variant::Caller,
};

/// A request with an unsafe method. Unless it is known to have changed nothing, it invalidates its
/// resource when it ends, also by a timeout or by being dropped.
pub(crate) struct Write {
    layer: CacheLayer,
    request: Request<()>,
    /// The URI as the inner service gets it, which a nested router may have shortened.
    sent_to: Uri,
    /// Who asked, if the response may be stored.
    caller: Option<Caller>,
    /// `None` once the write is settled.
    ticket: Option<Arc<Ticket>>,
    sent: Instant,
}

impl Write {
    pub(crate) fn new(layer: CacheLayer, head: Head<'_>, may_store: bool) -> Self {
        let mut request = Request::new(());
        *request.uri_mut() = crate::resource::original_uri(head).clone();
        *request.headers_mut() = head.headers.clone();
        let caller = (may_store && head.method == Method::POST)
            .then(|| layer.core.keying.caller(head, Present::of(head.headers)));
        let resource = Resource::of(head);
        let ticket = layer.state().store.ticket(resource.digest(), resource.name());
        Self {
            layer,
            request,
            sent_to: head.uri.clone(),
            caller: caller.flatten(),
            ticket: Some(ticket),
            sent: Instant::now(),
        }
    }

    pub(crate) fn finish(
        mut self,
        result: Result<Response<Body>, Error>,
        cutoff: Cutoff,
    ) -> Result<Response<Body>, Error> {
        let mut response = result.inspect_err(|error| {
            if error.is_refusal() && seawall_core::Outcome::Error(error).attempts() == 0 {
                self.ticket = None;
            }
        })?;
        redirect::mark(response.extensions_mut(), &self.sent_to);
        let status = response.status();
        let is_error = status.is_client_error() || status.is_server_error();
        let Some(ticket) = self.ticket.take().filter(|_| !is_error || hides_outcome(&response))
        else {
            return Ok(Forward::Method.mark(response, false));
        };
        let resource = Resource::of((&self.request).into());
        let named = |name: HeaderName| {
            resource.resolve(response.headers().get(name).filter(|_| !is_error)?.as_bytes())
        };
        let (location, content) = (named(LOCATION), named(CONTENT_LOCATION));
        let followed = redirect::final_url(response.extensions())
            .and_then(|url| resource.resolve(url.to_string().as_bytes()));
        let is_current = content.as_deref() == Some(&*ticket.name) && !ticket.is_void();
        let others = [location, content, followed].into_iter().flatten();
        for name in others.filter(|name| *name != *ticket.name).chain([ticket.name.to_string()]) {
            self.layer.invalidate(Invalidation::Key(name));
        }
        let stored =
            is_current && status == StatusCode::OK && self.store(resource, &mut response, cutoff);
        Ok(Forward::Method.mark(response, stored))
    }

    /// A response to `POST` that says that it is the resource, and for how long, can answer a `GET`
    /// (RFC 9110, section 9.3.3).
    fn store(&self, resource: Resource<'_>, response: &mut Response<Body>, cutoff: Cutoff) -> bool {
        let (layer, delay) = (self.layer.clone(), self.sent.elapsed());
        let headers = response.headers().clone();
        let entry = draft::arrival(
            response.status(),
            response.version(),
            headers,
            delay,
            &layer.core.config,
        );
        self.caller.as_ref().filter(|_| entry.terms.is_stated()).is_some_and(|caller| {
            let ticket = layer.state().store.ticket(caller.resource, resource.name());
            let trip = Trip { cutoff, ..Trip::new(layer, ticket, None) };
            trip.store(caller, self.request.headers(), response, delay)
        })
    }
}

/// Whether a write may have taken effect in spite of this error status: a gateway gave up on it, or
/// the status is that of a later attempt or of the page that it redirected to.
fn hides_outcome(response: &Response<Body>) -> bool {
    let report = Report::of(response.extensions());
    // A redirect back to the same URL leaves no trace, and the page there may be gone or broken.
    let may_be_of_page = redirect::final_url(response.extensions()).is_some()
        && matches!(response.status().as_u16(), 404 | 410 | 500..);
    may_be_of_page
        || matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)
        || report.attempts > 1
        || report.source == Source::Fallback
        || response.extensions().get::<Redirected>().is_some()
}

impl Drop for Write {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.layer.invalidate(Invalidation::Key(ticket.name.to_string()));
        }
    }
}
