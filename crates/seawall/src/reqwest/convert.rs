//! Between reqwest's requests and responses and those of `http`.

use std::{mem, sync::Arc, time::Duration};

use http::{Request, Response, Uri};
use reqwest::{ResponseBuilderExt, Url};
use seawall_core::{Body, BoxError, Error, Redirected, ReplayBody, Verdict};

use super::unsent::Evidence;

/// What a reqwest request has that an `http` one cannot carry.
pub(super) struct Original {
    url: Url,
    uri: Uri,
    timeout: Option<Duration>,
}

/// Where redirects led.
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
    let mut url = from.url().clone();
    url.set_fragment(None);
    Ok((Arc::new(Original { url, uri, timeout: from.timeout().copied() }), request))
}

fn to_reqwest(
    request: Request<reqwest::Body>,
    original: Option<&Original>,
) -> Result<reqwest::Request, Error> {
    let (head, body) = request.into_parts();
    let url = match original {
        Some(original) if original.uri == head.uri => original.url.clone(),
        _ => head.uri.to_string().parse().map_err(invalid)?,
    };
    let mut request = reqwest::Request::new(head.method, url);
    *request.version_mut() = head.version;
    *request.headers_mut() = head.headers;
    *request.body_mut() = Some(body).filter(|body| body.as_bytes() != Some(&[]));
    *request.timeout_mut() = original.and_then(|original| original.timeout);
    Ok(request)
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(error).with_verdict(Verdict::IGNORE)
}

/// Makes one attempt with `send`, which is the client itself if `is_direct`.
pub(super) fn attempt<F, E, S>(
    request: Request<reqwest::Body>,
    original: Option<&Original>,
    is_direct: bool,
    send: S,
) -> impl Future<Output = Result<Response<Body>, Error>> + use<F, E, S>
where
    F: Future<Output = Result<reqwest::Response, E>>,
    E: Into<BoxError> + 'static,
    S: FnOnce(reqwest::Request) -> F,
{
    let sent = to_reqwest(request, original).map(|mut request| {
        (request.url().clone(), Evidence::plant(&mut request, is_direct), send(request))
    });
    async move {
        let (url, evidence, reply) = sent?;
        let response = evidence.weigh(reply).await?;
        let redirected = (*response.url() != url).then(|| FinalUrl(response.url().clone()));
        let mut response = Response::from(response).map(Body::new);
        if let Some(redirected) = redirected {
            response.extensions_mut().insert(redirected);
            response.extensions_mut().insert(Redirected);
        }
        Ok(response)
    }
}

impl Original {
    pub(super) fn response(&self, mut response: Response<Body>) -> reqwest::Response {
        let url = response
            .extensions_mut()
            .remove()
            .map_or_else(|| self.url.clone(), |FinalUrl(url)| url);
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
