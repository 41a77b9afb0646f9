//! Between reqwest's requests and responses and those of `http`.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{
    Request, Response, Uri,
    header::CONTENT_LENGTH,
    uri::{Authority, PathAndQuery},
};
use pin_project_lite::pin_project;
use reqwest::{ResponseBuilderExt, Url};
use seawall_core::{
    __private::{NotRedirected, TransportTimeout},
    Body, BoxError, Error, RedirectTarget, Redirected, Reopen, ReplayBody, Verdict,
};

/// What a reqwest request has that an `http` one cannot carry.
pub(super) struct Original {
    /// The request without its headers and body, for its URL and its timeout.
    shell: reqwest::Request,
    uri: Uri,
}

/// The URL that answered, if a redirect or a layer made that another than the caller's.
#[derive(Clone)]
struct FinalUrl(Url);

pub(super) fn from_reqwest(
    mut from: reqwest::Request,
) -> Result<(Arc<Original>, Request<reqwest::Body>), Error> {
    let uri: Uri = from.url().as_str().parse().map_err(invalid)?;
    let mut request = Request::new(from.body_mut().take().unwrap_or_default());
    *request.method_mut() = from.method().clone();
    *request.uri_mut() = uri.clone();
    *request.version_mut() = from.version();
    *request.headers_mut() = mem::take(from.headers_mut());
    if let Some(&timeout) = from.timeout() {
        request.extensions_mut().insert(TransportTimeout(timeout));
    }
    from.url_mut().set_fragment(None);
    Ok((Arc::new(Original { shell: from, uri }), request))
}

/// Makes a [`Reopen`] among the request's extensions its body.
#[inline]
pub(super) fn attach_body(request: &mut Request<reqwest::Body>) {
    if let Some(body) = request.extensions_mut().remove::<Reopen>() {
        body.attach(request);
    }
}

/// The URL that an attempt asks for.
pub(super) enum Asked {
    Original(Arc<Original>),
    Other(Box<Url>),
}

impl Asked {
    fn url(&self) -> &Url {
        match self {
            Self::Original(original) => original.shell.url(),
            Self::Other(url) => url,
        }
    }
}

/// Comparing these is quicker than comparing URIs, which ignores case byte by byte.
fn text_of(uri: &Uri) -> [Option<&str>; 3] {
    let target = uri.path_and_query().map(PathAndQuery::as_str);
    [uri.scheme_str(), uri.authority().map(Authority::as_str), target]
}

fn to_reqwest(
    request: Request<reqwest::Body>,
    original: Option<&Arc<Original>>,
) -> Result<(Asked, reqwest::Request), Error> {
    let (mut head, body) = request.into_parts();
    // RFC 9110 recommends this, and some servers answer 411 without it.
    if !head.method.is_idempotent() && body.as_bytes() == Some(&[]) {
        head.headers.entry(CONTENT_LENGTH).or_insert(0.into());
    }
    let asked = match original {
        Some(original) if text_of(&original.uri) == text_of(&head.uri) => {
            Asked::Original(original.clone())
        }
        _ => Asked::Other(Box::new(head.uri.to_string().parse().map_err(invalid)?)),
    };
    let mut request = reqwest::Request::new(head.method, asked.url().clone());
    *request.version_mut() = head.version;
    *request.headers_mut() = head.headers;
    *request.body_mut() = Some(body).filter(|body| body.as_bytes() != Some(&[]));
    *request.timeout_mut() = original.and_then(|original| original.shell.timeout().copied());
    Ok((asked, request))
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(error).with_verdict(Verdict::IGNORE)
}

pin_project! {
    /// One attempt, whose reply is `F`.
    #[project = Projected]
    pub(super) enum Attempt<F> {
        Sent { asked: Asked, is_write: bool, #[pin] reply: F },
        Invalid { error: Option<Error> },
    }
}

impl<F> Attempt<F> {
    /// Makes it with `send`.
    #[inline]
    pub(super) fn new(
        request: Request<reqwest::Body>,
        original: Option<&Arc<Original>>,
        send: impl FnOnce(reqwest::Request) -> F,
    ) -> Self {
        match to_reqwest(request, original) {
            Ok((asked, request)) => {
                Self::Sent { asked, is_write: !request.method().is_safe(), reply: send(request) }
            }
            Err(error) => Self::Invalid { error: Some(error) },
        }
    }
}

impl<F, E> Future for Attempt<F>
where
    F: Future<Output = Result<reqwest::Response, E>>,
    E: Into<BoxError> + 'static,
{
    type Output = Result<Response<Body>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (asked, is_write, response) = match self.project() {
            Projected::Sent { asked, is_write, reply } => {
                (asked, *is_write, ready!(reply.poll(cx)).map_err(Error::new)?)
            }
            Projected::Invalid { error } => {
                return error.take().map_or(Poll::Pending, |error| Poll::Ready(Err(error)));
            }
        };
        let redirected = (response.url() != asked.url()).then(|| FinalUrl(response.url().clone()));
        let mut response = Response::from(response).map(Body::new);
        if let Some(redirected) = redirected {
            if let Ok(target) = redirected.0.as_str().parse() {
                response.extensions_mut().insert(RedirectTarget(target));
            }
            response.extensions_mut().insert(redirected);
            response.extensions_mut().insert(Redirected);
            return Poll::Ready(Ok(response));
        }
        if is_write {
            response.extensions_mut().insert(NotRedirected);
        }
        if let Asked::Other(url) = asked {
            response.extensions_mut().insert(FinalUrl(Url::clone(url)));
        }
        Poll::Ready(Ok(response))
    }
}

impl Original {
    pub(super) fn response(&self, mut response: Response<Body>) -> reqwest::Response {
        let url = response
            .extensions_mut()
            .remove()
            .map_or_else(|| self.shell.url().clone(), |FinalUrl(url)| url);
        // Only a builder can put the URL where reqwest looks for it.
        let mut builder = Response::builder();
        mem::swap(
            builder.extensions_mut().unwrap_or(&mut Default::default()),
            response.extensions_mut(),
        );
        *response.extensions_mut() =
            builder.url(url).extensions_mut().map(mem::take).unwrap_or_default();
        response.map(reqwest::Body::rebuild).into()
    }
}
