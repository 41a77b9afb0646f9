//! Invalidates what a write may have changed (RFC 9111, section 4.4).

use http::{
    HeaderName, Method, Request, Response, StatusCode, Uri,
    header::{CONTENT_LOCATION, LOCATION},
};
use seawall_core::{
    __private::Shared, Body, Error, Head, Redirected, Report, Source, context::Cutoff,
};
use tokio::time::Instant;

use crate::{
    fill::{self, Fetch},
    key::{KnownHeaders, RequestKey, Resource, resource::original_uri},
    rules::{Forward, redirect},
    state::State,
    store::{Entry, Ticket},
    tier::Invalidation,
};

/// A request with an unsafe method. Unless it is known to have changed nothing, it invalidates its
/// resource when it ends, also by a timeout or by being dropped.
pub(crate) struct Write {
    state: Shared<State>,
    request: Request<()>,
    /// The URI as the inner service gets it, which a nested router may have shortened.
    sent_to: Uri,
    /// Is set if the response may be stored.
    key: Option<RequestKey>,
    /// `None` once the write is settled.
    ticket: Option<Ticket>,
    sent: Instant,
}

impl Write {
    pub(crate) fn new(state: Shared<State>, head: Head<'_>, may_store: bool) -> Self {
        let mut request = Request::new(());
        *request.uri_mut() = original_uri(head).clone();
        *request.headers_mut() = head.headers.clone();
        let key = (may_store && head.method == Method::POST)
            .then(|| state.keys.request_key(head, KnownHeaders::of(head.headers)));
        let resource = Resource::of(head);
        let ticket = Ticket::new(&state.store, resource.digest(), resource.name());
        Self {
            state,
            request,
            sent_to: head.uri.clone(),
            key: key.flatten(),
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
            self.state.invalidate(Invalidation::Key(name));
        }
        let stored =
            is_current && status == StatusCode::OK && self.store(resource, &mut response, cutoff);
        Ok(Forward::Method.mark(response, stored))
    }

    /// A response to `POST` that says that it is the resource, and for how long, can answer a `GET`
    /// (RFC 9110, section 9.3.3).
    fn store(&self, resource: Resource<'_>, response: &mut Response<Body>, cutoff: Cutoff) -> bool {
        let entry = Entry::head_of(response, self.sent.elapsed(), &self.state.config);
        self.key.as_ref().filter(|_| entry.freshness.is_stated()).is_some_and(|key| {
            let ticket = Ticket::new(&self.state.store, key.resource, resource.name());
            let fetch = Fetch { cutoff, ..Fetch::new(self.state.clone(), ticket, None) };
            fill::store(fetch, key, self.request.headers(), &entry, response)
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
            self.state.invalidate(Invalidation::Key(ticket.name.to_string()));
        }
    }
}
