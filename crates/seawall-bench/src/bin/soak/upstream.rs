//! An upstream that speaks HTTP/1.1 and HTTP/2, and goes wrong in every way it can.

use std::{
    convert::Infallible,
    future::pending,
    io,
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    Method, Request, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, ETAG, RANGE, VARY},
};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use seawall::BoxError;
use tokio::{
    net::{TcpSocket, TcpStream},
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::ledger::{CREDENTIALS, Ledger, content};

pub(crate) const RANGES: &str = "upstream: ranges, for resumed downloads";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Unavailable,
    Stall,
    StallInBody,
    BreakBody,
    ResetStream,
    ResetConnection,
    GoAway,
}

/// Each fault, its name, and how many attempts in 1,000 meet it.
const FAULTS: [(Fault, &str, u32); 7] = [
    (Fault::Unavailable, "upstream: 503s", 30),
    (Fault::Stall, "upstream: stalls", 5),
    (Fault::StallInBody, "upstream: stalls in a body", 5),
    (Fault::BreakBody, "upstream: broken bodies", 5),
    (Fault::ResetStream, "upstream: requests reset", 10),
    (Fault::ResetConnection, "upstream: connections reset", 3),
    (Fault::GoAway, "upstream: GOAWAY or close", 5),
];

/// What a request can do to its connection.
#[derive(Default)]
struct Connection {
    reset: Notify,
    go_away: Notify,
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// A free port. While this is held, no other program is given the port during a restart.
pub(crate) fn reserve() -> io::Result<TcpSocket> {
    bind((Ipv4Addr::LOCALHOST, 0).into())
}

/// Serves, dies and comes back, for ever.
pub(crate) async fn run(address: SocketAddr, ledger: Arc<Ledger>) -> io::Result<Infallible> {
    loop {
        let life = Duration::from_secs(fastrand::u64(10..30));
        if let Ok(failed) = timeout(life, serve(address, &ledger)).await {
            return failed;
        }
        ledger.count("upstream: restarts");
        sleep(Duration::from_millis(fastrand::u64(100..4000))).await;
    }
}

/// Dropping this closes the listener and resets every connection.
async fn serve(address: SocketAddr, ledger: &Arc<Ledger>) -> io::Result<Infallible> {
    let (listener, mut connections) = (bind(address)?.listen(1024)?, JoinSet::new());
    loop {
        let (stream, _) = listener.accept().await?;
        connections.spawn(converse(stream, ledger.clone()));
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(stream: TcpStream, ledger: Arc<Ledger>) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    stream.set_zero_linger()?;
    let connection = Arc::new(Connection::default());
    let service = service_fn(|request| answer(request, connection.clone(), ledger.clone()));
    let server = auto::Builder::new(TokioExecutor::new());
    let mut serving = pin!(server.serve_connection(TokioIo::new(stream), service));
    loop {
        tokio::select! {
            ended = &mut serving => return ended,
            () = connection.reset.notified() => return Ok(()),
            () = connection.go_away.notified() => serving.as_mut().graceful_shutdown(),
        }
    }
}

async fn answer(
    request: Request<Incoming>,
    connection: Arc<Connection>,
    ledger: Arc<Ledger>,
) -> Result<Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError> {
    let (head, body) = request.into_parts();
    let (path, mut content) = (head.uri.path(), content(head.uri.path(), &head.headers));
    if head.method == Method::POST {
        let is_new = ledger.entries().posts.insert(path.to_owned());
        ledger.check(is_new, "a POST reached the upstream twice", path);
        ledger.count("upstream: POSTs");
    }
    if head.method != Method::GET {
        let upload = body.collect().await?.to_bytes();
        ledger.check(upload == content, "an upload was changed", path);
    }
    sleep(Duration::from_millis(fastrand::u64(..20))).await;

    let mut response = Response::builder();
    let fault = FAULTS.into_iter().find(|&(.., odds)| fastrand::u32(..1000) < odds);
    let fault = fault.inspect(|(_, name, _)| ledger.count(name)).map(|(fault, ..)| fault);
    match fault {
        Some(Fault::Unavailable) => response = response.status(StatusCode::SERVICE_UNAVAILABLE),
        Some(Fault::Stall) => sleep(Duration::from_secs(60)).await,
        Some(Fault::ResetStream) => return Err("reset".into()),
        Some(Fault::ResetConnection) => connection.reset.notify_one(),
        Some(Fault::GoAway) => connection.go_away.notify_one(),
        Some(Fault::StallInBody | Fault::BreakBody) | None => {}
    }
    response = match path.split('/').nth(2) {
        Some("public") => response.header(CACHE_CONTROL, "public, max-age=1"),
        Some("private") => response.header(CACHE_CONTROL, "private, max-age=2"),
        Some("varying") => CREDENTIALS
            .into_iter()
            .fold(response.header(CACHE_CONTROL, "public, max-age=2"), |response, name| {
                response.header(VARY, name)
            }),
        Some("large") => response.header(ETAG, "\"1\""),
        _ => response,
    };
    let start = head.headers.get(RANGE).and_then(|range| {
        range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse::<usize>().ok()
    });
    if let Some(start) = start.filter(|&it| it < content.len() && fault != Some(Fault::Unavailable))
    {
        ledger.count(RANGES);
        let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
        response = response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, range);
        content = content.slice(start..);
    }
    if fastrand::bool() {
        response = response.header(CONTENT_LENGTH, content.len());
    }

    let (first, rest) = (content.slice(..content.len() / 2), content.slice(content.len() / 2..));
    let rest = async move {
        sleep(Duration::from_millis(fastrand::u64(..5))).await;
        match fault {
            Some(Fault::StallInBody) => pending().await,
            Some(Fault::BreakBody) => Err("broken".into()),
            _ => Ok(Frame::data(rest)),
        }
    };
    let frames = stream::iter([Ok(Frame::data(first))]).chain(stream::once(rest));
    Ok(response.body(StreamBody::new(frames).boxed_unsync())?)
}
