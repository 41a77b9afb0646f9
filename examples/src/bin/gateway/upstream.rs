//! The service beneath the pipeline: one attempt at the upstream.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING, UPGRADE},
    uri::{Authority, PathAndQuery, Scheme},
};
use hyper::{body::Body as _, upgrade::OnUpgrade};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use seawall::{Body, BoxError, Error, Verdict};
use tower::Service;

use crate::headers;

#[derive(Clone)]
pub(crate) struct Upstream(Arc<Target>);

struct Target {
    client: Client<HttpConnector, Body>,
    authority: Authority,
    base: String,
    is_http2: bool,
}

impl Upstream {
    pub(crate) fn new(url: &Uri, is_http2: bool) -> Result<Self, BoxError> {
        let is_plain = url.scheme() == Some(&Scheme::HTTP) && url.query().is_none();
        let authority =
            url.authority().filter(|authority| is_plain && !authority.as_str().contains('@'));
        let authority = authority.ok_or("--upstream must be http://HOST[:PORT][/BASE]")?.clone();
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(crate::MAX_BUFFER)
            .http2_only(is_http2)
            .build(connector);
        let base = url.path().trim_end_matches('/').to_owned();
        Ok(Self(Arc::new(Target { client, authority, base, is_http2 })))
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let wants_upgrade = request.headers().contains_key(UPGRADE);
        let caller = request.extensions_mut().remove::<OnUpgrade>().filter(|_| wants_upgrade);
        let sent = self.0.address(request).map(|request| self.0.client.request(request));
        Box::pin(async move {
            // A URL that is too long with the base is the caller's fault, not the upstream's.
            let sent = sent.map_err(|error| Error::new(error).with_verdict(Verdict::IGNORE))?;
            let mut response = sent.await.map_err(Error::new)?;
            *response.version_mut() = Version::HTTP_11;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let caller =
                    caller.ok_or_else(|| Error::new("an upgrade that was not asked for"))?;
                tokio::spawn(tunnel(caller, hyper::upgrade::on(&mut response)));
            } else {
                headers::strip_hop_by_hop(response.headers_mut());
            }
            Ok(response.map(Body::new))
        })
    }
}

impl Target {
    fn address(&self, request: Request<Body>) -> http::Result<Request<Body>> {
        let (mut head, body) = request.into_parts();
        let mut target =
            head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        if !self.base.is_empty() && target != "*" {
            target = format!("{}{target}", self.base).try_into()?;
        }
        let uri = Uri::builder().scheme(Scheme::HTTP).authority(self.authority.clone());
        head.uri = uri.path_and_query(target).build()?;
        head.version = if self.is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };

        let headers = &mut head.headers;
        headers::forward(headers);
        if !self.is_http2 {
            for name in [TE, UPGRADE] {
                if headers.contains_key(&name) {
                    headers.append(CONNECTION, name.into());
                }
            }
            // Unless it is told, hyper takes a GET of unknown length to have no body.
            if !body.is_end_stream() && !headers.contains_key(CONTENT_LENGTH) {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        Ok(Request::from_parts(head, body))
    }
}

async fn tunnel(caller: OnUpgrade, upstream: OnUpgrade) -> Result<(), BoxError> {
    let (caller, upstream) = tokio::try_join!(caller, upstream)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(upstream)).await?;
    Ok(())
}
