//! Callers, who know what each answer must be.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::body::Frame;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use seawall::BoxError;
use tokio::time::timeout;

use crate::ledger::{CREDENTIALS, Ledger, content};

/// Far longer than all the timeouts in `seawall.toml` allow a call.
const HANG: Duration = Duration::from_secs(20);

pub(crate) const CALLS: &str = "calls";
pub(crate) const SERVED: &str = "calls: served";
pub(crate) const HITS: &str = "calls: from the cache, for one user";

type Body = BoxBody<Bytes, Infallible>;
pub(crate) type Client = legacy::Client<HttpConnector, Body>;

pub(crate) fn client(is_http2: bool) -> Client {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    legacy::Client::builder(TokioExecutor::new())
        .http2_only(is_http2)
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(5))
        .build(connector)
}

/// Makes call number `number`. One caller in twenty hangs up within 30 ms.
pub(crate) async fn call(client: Client, gateway: SocketAddr, number: u64, ledger: Arc<Ledger>) {
    let request = request(gateway, number);
    let case = format!("{} {}", request.method(), request.uri());
    let hangs_up = fastrand::u8(..20) == 0;
    let patience = if hangs_up { Duration::from_millis(fastrand::u64(..30)) } else { HANG };
    ledger.count(CALLS);
    match timeout(patience, exchange(client, request, &case, &ledger)).await {
        Ok(Ok(StatusCode::OK)) => ledger.count(SERVED),
        Ok(Ok(status)) => {
            ledger.check(matches!(status.as_u16(), 502..=504), "an unexpected status", &case);
            ledger.count("calls: 502, 503 or 504");
        }
        Ok(Err(_)) => ledger.count("calls: cut short"),
        Err(_) => {
            ledger.check(hangs_up, "a call hung", &case);
            ledger.count("calls: hung up");
        }
    }
}

fn request(gateway: SocketAddr, number: u64) -> Request<Body> {
    let (method, path) = match fastrand::u8(..12) {
        0 => (Method::POST, format!("/plain/{number}")),
        1 => (Method::POST, format!("/hedged/{number}")),
        2 => (Method::PUT, format!("/plain/{number}")),
        3 => (Method::GET, format!("/plain/{number}")),
        4 => (Method::GET, format!("/hedged/{number}")),
        // Cold pages keep the cache evicting.
        5 => {
            (Method::GET, format!("/cached/public/{}", fastrand::choice([0, number]).unwrap_or(0)))
        }
        6 => (
            fastrand::choice([Method::GET, Method::POST]).unwrap_or_default(),
            format!("/mirrored/{number}"),
        ),
        7 => {
            let route = ["plain", "hedged", "mirrored"][fastrand::usize(..3)];
            (Method::GET, format!("/{route}/large/{number}"))
        }
        // All users ask for the same few pages, and each has their own.
        _ => {
            let kind = ["unmarked", "private", "varying"][fastrand::usize(..3)];
            (Method::GET, format!("/cached/{kind}/{}", fastrand::u8(..2)))
        }
    };
    let user = fastrand::usize(..6);
    let request = Request::builder()
        .method(method)
        .uri(format!("http://{gateway}{path}"))
        .header(&CREDENTIALS[user % CREDENTIALS.len()], format!("user={user}"));
    let mut request = request.body(Body::default()).expect("the parts are valid");
    if request.method() != Method::GET {
        let upload = content(&path, request.headers());
        *request.body_mut() = if fastrand::bool() {
            Full::new(upload).boxed()
        } else {
            let halves = [upload.slice(..upload.len() / 2), upload.slice(upload.len() / 2..)];
            StreamBody::new(stream::iter(halves.map(Frame::data).map(Ok))).boxed()
        };
    }
    request
}

/// Checks each piece of a 200 as it comes, so that a body which breaks later is checked too.
async fn exchange(
    client: Client,
    request: Request<Body>,
    case: &str,
    ledger: &Ledger,
) -> Result<StatusCode, BoxError> {
    let mut due = &content(request.uri().path(), request.headers())[..];
    let is_personal = !request.uri().path().contains("/public/");
    let (head, mut body) = client.request(request).await?.into_parts();
    if head.status != StatusCode::OK {
        body.collect().await?;
        return Ok(head.status);
    }
    let cache_status = head.headers.get("cache-status").and_then(|value| value.to_str().ok());
    if is_personal && cache_status.is_some_and(|status| status.contains("hit")) {
        ledger.count(HITS);
    }
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        let rest = due.strip_prefix(&data[..]);
        ledger.check(rest.is_some(), "a caller got a response that was not theirs", case);
        due = rest.ok_or("the wrong body")?;
    }
    ledger.check(due.is_empty(), "part of a body passed for the whole", case);
    Ok(head.status)
}
