//! GOAWAY and RST_STREAM, from a server that writes its own frames.

use std::io;

use axum::response::Redirect;
use http::Method;
use seawall::RequestBuilderExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    clients::{CLIENTS, PAYLOADS, Via, with_middleware},
    support::{Seen, listen, origin, reqwest_client, standard},
};

const NO_ERROR: u32 = 0;
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// `:status: 200`, from HPACK's static table.
const STATUS_200: u8 = 0x88;

/// What the server does once it has a whole request.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Reset(u32),
    /// The stream is above the last id, so it was not processed.
    GoAwayBefore(u32),
    /// The stream is the last id, so it may have been processed. No response follows.
    GoAwayAfter(u32),
}

/// A server that meets the first `times` requests with `fault`, and the bodies that it receives.
async fn server(fault: Fault, times: usize) -> (String, Seen<Vec<u8>>) {
    let ((listener, url), seen) = (listen().await, Seen::new());
    let log = seen.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(connection(socket, fault, times, log.clone()));
        }
    });
    (url, seen)
}

async fn connection(
    mut socket: TcpStream,
    fault: Fault,
    times: usize,
    seen: Seen<Vec<u8>>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket.read_exact(&mut [0; 24]).await?;
    write(&mut socket, SETTINGS, 0, 0, &[]).await?;
    let mut body = Vec::new();
    loop {
        let [a, b, c, kind] = socket.read_u32().await?.to_be_bytes();
        let (flags, id) = (socket.read_u8().await?, socket.read_u32().await?);
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        socket.read_exact(&mut payload).await?;
        match kind {
            SETTINGS if flags & ACK == 0 => write(&mut socket, SETTINGS, ACK, 0, &[]).await?,
            DATA => body.extend(payload),
            _ => {}
        }
        if !matches!(kind, DATA | HEADERS) || flags & END_STREAM == 0 {
            continue;
        }
        let is_cured = seen.push(std::mem::take(&mut body)) > times;
        match fault {
            _ if is_cured => {
                write(&mut socket, HEADERS, END_STREAM | END_HEADERS, id, &[STATUS_200]).await?;
            }
            Fault::Reset(code) => {
                write(&mut socket, RST_STREAM, 0, id, &code.to_be_bytes()).await?;
            }
            Fault::GoAwayBefore(code) => return go_away(socket, id.saturating_sub(2), code).await,
            Fault::GoAwayAfter(code) => return go_away(socket, id, code).await,
        }
    }
}

async fn go_away(mut socket: TcpStream, last_id: u32, code: u32) -> io::Result<()> {
    write(&mut socket, GOAWAY, 0, 0, [last_id, code].map(u32::to_be_bytes).as_flattened()).await?;
    socket.shutdown().await?;
    // Closing with unread input would reset the connection, and could lose the frame.
    socket.read_to_end(&mut Vec::new()).await.map(drop)
}

async fn write(
    socket: &mut TcpStream,
    kind: u8,
    flags: u8,
    id: u32,
    payload: &[u8],
) -> io::Result<()> {
    let length = (payload.len() as u32).to_be_bytes();
    socket.write_all(&[&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()).await
}

async fn assert_a_post_is_resent(fault: Fault) {
    for payload in PAYLOADS {
        let (url, seen) = server(fault, 1).await;
        let call = Via::Hyper.call(Method::POST, payload).over_http2(true);
        let result = call.send(&standard(), &url).await;
        assert!(result.is_ok(), "{fault:?}, {call:?}: {result:?}");
        assert_eq!(seen.all(), [payload.text().as_bytes(); 2], "{fault:?}, {call:?}");
    }
}

async fn assert_only_a_get_is_resent(fault: Fault) {
    for via in CLIENTS {
        let posts = PAYLOADS.map(|payload| (via.call(Method::POST, payload), 1));
        for (call, expected) in posts.into_iter().chain([(via.get(), 2)]) {
            let (url, seen) = server(fault, 1).await;
            let result = call.clone().over_http2(true).send(&standard(), &url).await;
            assert_eq!(
                (seen.count(), result.is_ok()),
                (expected, expected == 2),
                "{fault:?}, {call:?}: {result:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_refused_stream_is_resent_whatever_its_method() {
    assert_a_post_is_resent(Fault::Reset(REFUSED_STREAM)).await;
}

#[tokio::test]
async fn a_stream_above_a_graceful_goaway_is_resent_whatever_its_method() {
    assert_a_post_is_resent(Fault::GoAwayBefore(NO_ERROR)).await;
}

/// The pipeline cannot tell whether reqwest had followed a redirect, so it leaves this to reqwest.
#[tokio::test]
async fn reqwest_still_resends_an_unprocessed_post_itself() {
    let client = || reqwest_client().http2_prior_knowledge().build().unwrap();
    for fault in [Fault::Reset(REFUSED_STREAM), Fault::GoAwayBefore(NO_ERROR)] {
        for body in ["order", ""] {
            let url = async || server(fault, 1).await.0;
            let middleware = with_middleware(client(), &standard());
            let served = [
                client().post(url().await).body(body).send().await.is_ok(),
                client().post(url().await).body(body).send_with(&standard()).await.is_ok(),
                middleware.post(url().await).body(body).send().await.is_ok(),
            ];
            assert_eq!(served, [true; 3], "{fault:?}, {body:?}");
        }
    }
}

#[tokio::test]
async fn a_post_that_a_goaway_covers_is_not_resent() {
    for code in [NO_ERROR, INTERNAL_ERROR, REFUSED_STREAM] {
        assert_only_a_get_is_resent(Fault::GoAwayAfter(code)).await;
    }
}

/// h2 gives the same error to the streams on both sides of the last id, so this proves nothing.
#[tokio::test]
async fn a_post_above_a_goaway_with_an_error_is_not_resent() {
    assert_only_a_get_is_resent(Fault::GoAwayBefore(INTERNAL_ERROR)).await;
}

#[tokio::test]
async fn a_post_whose_stream_is_reset_is_not_resent() {
    for code in [NO_ERROR, INTERNAL_ERROR] {
        assert_only_a_get_is_resent(Fault::Reset(code)).await;
    }
}

#[tokio::test]
async fn a_post_that_was_redirected_to_a_server_that_refuses_the_stream_is_not_resent() {
    let (refusing, _) = server(Fault::Reset(REFUSED_STREAM), usize::MAX).await;
    for via in [Via::SendWith, Via::Middleware] {
        for payload in PAYLOADS {
            let redirect = Redirect::to(&refusing);
            let (url, seen) = origin(move |_, _| std::future::ready(redirect.clone())).await;
            let call = via.call(Method::POST, payload).over_http2(true);
            call.send(&standard(), &url).await.unwrap_err();
            assert_eq!(seen.count(), 1, "{call:?}");
        }
    }
}

#[tokio::test]
async fn a_server_that_always_refuses_sees_a_bounded_number_of_attempts() {
    for via in CLIENTS {
        let (url, seen) = server(Fault::Reset(REFUSED_STREAM), usize::MAX).await;
        via.get().over_http2(true).send(&standard(), &url).await.unwrap_err();
        // reqwest itself sends a refused stream up to twice more.
        let most = if via == Via::Hyper { 4 } else { 12 };
        assert!((4..=most).contains(&seen.count()), "{via:?}: {}", seen.count());
    }
}
