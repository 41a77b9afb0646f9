//! Which requests are sent again, judged by what a real server receives.

use std::{io, sync::Arc};

use axum::response::Redirect;
use http::{Method, StatusCode};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use seawall::{Body, BoxError, EventKind, Pipeline, RequestBuilderExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::{TlsAcceptor, rustls};
use tower::{Layer, ServiceExt};

use crate::{
    clients::{CLIENTS, PAYLOADS, Payload, Via},
    support::{
        Seen, attempts, get, hyper_client, listen, millis, origin, quick, raw_origin, refusing,
        request, reqwest_client, standard,
    },
};

/// Each method, and how many attempts it gets when the server may have acted.
const METHODS: [(Method, usize); 4] =
    [(Method::GET, 4), (Method::PUT, 4), (Method::POST, 1), (Method::PATCH, 1)];

/// The standard pipeline, and the retries that it makes.
fn counting_retries() -> (Pipeline, Seen<()>) {
    let retries = Seen::new();
    let log = retries.clone();
    let config = quick().on_event(move |event| {
        if let EventKind::Retry { .. } = event.kind {
            log.push(());
        }
    });
    (config.build().unwrap(), retries)
}

#[tokio::test]
async fn after_a_503_only_idempotent_methods_are_resent_and_the_caller_gets_the_last_answer() {
    for (via, http2) in CLIENTS.into_iter().flat_map(|via| [(via, false), (via, true)]) {
        for (method, expected) in METHODS {
            let (url, seen) =
                origin(async |n, _| (StatusCode::SERVICE_UNAVAILABLE, format!("db down {n}")))
                    .await;
            let call = via.call(method, Payload::Json).over_http2(http2);
            let answer = call.send(&standard(), &url).await.unwrap();
            assert_eq!((seen.count(), answer.attempts as usize), (expected, expected), "{call:?}");
            assert_eq!((answer.status.as_u16(), answer.text), (503, format!("db down {expected}")));
        }
    }
}

#[tokio::test]
async fn after_a_timeout_only_idempotent_methods_are_resent() {
    for via in CLIENTS {
        for (method, expected) in METHODS {
            let (url, seen) =
                raw_origin(async |mut stream| drop(stream.read_to_end(&mut Vec::new()).await))
                    .await;
            let pipeline = quick().attempt_timeout(millis(30)).build().unwrap();
            let call = via.call(method, Payload::Empty);
            let error =
                call.send(&pipeline, &url).await.unwrap_err().downcast::<seawall::Error>().unwrap();
            assert!(seen.count() <= expected, "{call:?}");
            assert!(error.is_timeout(), "{call:?}: {error}");
            assert_eq!(error.attempts() as usize, expected, "{call:?}");
        }
    }
}

#[tokio::test]
async fn after_a_close_or_a_reset_only_idempotent_methods_are_resent() {
    for (via, resets) in CLIENTS.into_iter().flat_map(|via| [(via, false), (via, true)]) {
        for (method, expected) in METHODS {
            let (url, seen) = raw_origin(move |stream| async move {
                if resets {
                    stream.set_zero_linger().unwrap();
                }
            })
            .await;
            let call = via.call(method, Payload::Empty);
            call.send(&standard(), &url).await.unwrap_err();
            assert_eq!(seen.count(), expected, "{call:?}, reset: {resets}");
        }
    }
}

#[tokio::test]
async fn a_post_is_not_resent_when_a_reused_connection_closes_on_it() {
    let (url, seen) = raw_origin(async |mut stream| {
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        stream.read_exact(&mut [0; 4]).await.unwrap();
    })
    .await;
    let client = standard().layer(hyper_client(false));
    client.clone().oneshot(get(&url)).await.unwrap();
    let result = client.oneshot(request(Method::POST, &url, "order")).await;
    // A second connection is possible only if the first was not yet back in the pool.
    assert_eq!(attempts(&result), 1);
    assert!(result.is_err() || seen.count() == 2);
}

#[tokio::test]
async fn a_post_with_an_idempotency_key_is_resent_whole() {
    let (url, seen) = origin(async |_, _| StatusCode::BAD_GATEWAY).await;
    let request = reqwest_client().build().unwrap().post(url).header("idempotency-key", "7");
    request.json(&[1, 2]).send_with(&standard()).await.unwrap();
    assert_eq!(seen.count(), 4);
    for received in seen.all() {
        assert_eq!(received.head.headers["idempotency-key"], "7");
        assert_eq!(received.head.headers["content-type"], "application/json");
        assert_eq!(received.body, "[1,2]");
    }
}

async fn assert_resent_once_the_port_opens(via: Via, payload: Payload) {
    let (socket, url) = refusing();
    let (pipeline, retries) = {
        let (socket, seen) = (std::sync::Mutex::new(Some(socket)), Seen::new());
        let log = seen.clone();
        let open = move |event: &seawall::Event<'_>| {
            if let EventKind::Retry { .. } = event.kind
                && log.push(()) == 2
            {
                let listener = socket.lock().unwrap().take().unwrap().listen(8).unwrap();
                let echo = axum::Router::new().fallback(async |body: String| body);
                tokio::spawn(axum::serve(listener, echo).into_future());
            }
        };
        (quick().direct_transport(via != Via::Hyper).on_event(open).build().unwrap(), seen)
    };
    let call = via.call(Method::POST, payload);
    let answer =
        call.send(&pipeline, &url).await.unwrap_or_else(|error| panic!("{call:?}: {error}"));
    assert_eq!((answer.text.as_str(), retries.count()), (payload.text(), 2), "{call:?}");
}

#[tokio::test]
async fn a_post_to_a_refused_port_is_resent_over_hyper_and_with_the_users_word_over_reqwest() {
    for (via, payload) in CLIENTS.into_iter().flat_map(|via| PAYLOADS.map(|it| (via, it))) {
        assert_resent_once_the_port_opens(via, payload).await;
    }
}

/// reqwest gives the same error for a POST that was processed and redirected to a refused port.
#[tokio::test]
async fn without_that_word_a_post_over_reqwest_is_sent_once() {
    for via in [Via::SendWith, Via::Middleware] {
        let ((_socket, url), (pipeline, retries)) = (refusing(), counting_retries());
        via.call(Method::POST, Payload::Json).send(&pipeline, &url).await.unwrap_err();
        assert_eq!(retries.count(), 0);
    }
}

#[tokio::test]
async fn a_post_that_was_processed_and_redirected_to_a_refused_port_is_not_resent() {
    let (_socket, dead) = refusing();
    for (via, http2) in
        [Via::SendWith, Via::Middleware].into_iter().flat_map(|via| [(via, false), (via, true)])
    {
        for (payload, status) in
            PAYLOADS.into_iter().flat_map(|payload| [301, 302, 303].map(|status| (payload, status)))
        {
            let reply = (StatusCode::from_u16(status).unwrap(), [("location", dead.clone())]);
            let (url, seen) = origin(move |_, _| std::future::ready(reply.clone())).await;
            let call = via.call(Method::POST, payload).over_http2(http2);
            call.send(&standard(), &url).await.unwrap_err();
            assert_eq!(seen.count(), 1, "{call:?}, {status}");
        }
    }
}

#[tokio::test]
async fn a_patch_that_was_processed_and_redirected_to_a_refused_port_is_not_resent() {
    let (_socket, dead) = refusing();
    for via in [Via::SendWith, Via::Middleware] {
        for payload in PAYLOADS {
            let redirect = Redirect::to(&dead);
            let (url, seen) = origin(move |_, _| std::future::ready(redirect.clone())).await;
            let call = via.call(Method::PATCH, payload);
            call.send(&standard(), &url).await.unwrap_err();
            assert_eq!(seen.count(), 1, "{call:?}");
        }
    }
}

/// The transport still holds the body when the redirect fails, and the redirect drops some headers.
#[tokio::test]
async fn a_post_that_was_redirected_before_its_body_was_read_is_not_resent() {
    let (_socket, dead) = refusing();
    let reply = format!("HTTP/1.1 303 See Other\r\nlocation: {dead}\r\ncontent-length: 0\r\n\r\n");
    for header in ["content-type", "authorization", "cookie", "x-other"] {
        for size in [10, 32 << 20] {
            let reply = reply.clone();
            let (url, seen) = raw_origin(move |mut stream| {
                let reply = reply.clone();
                async move {
                    stream.write_all(reply.as_bytes()).await.unwrap();
                    std::future::pending::<()>().await;
                }
            })
            .await;
            let request = reqwest_client().build().unwrap().post(url).header(header, "a/b");
            request.body(vec![0; size]).send_with(&standard()).await.unwrap_err();
            assert_eq!(seen.count(), 1, "{header}, {size} bytes");
        }
    }
}

#[tokio::test]
async fn a_bad_certificate_gets_one_attempt() {
    #[allow(deprecated, reason = "ring builds quickly, and no secret is exchanged here")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
    let server = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions();
    let server = server
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certified.cert.der().clone()], key.into());
    let acceptor = TlsAcceptor::from(Arc::new(server.unwrap()));
    let ((listener, url), handshakes) = (listen().await, Seen::new());
    let log = handshakes.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            log.push(());
            drop(acceptor.accept(stream).await);
        }
    });

    let trusting_nobody = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(trusting_nobody);
    let client = Client::builder(TokioExecutor::new())
        .build::<_, Body>(connector.https_only().enable_http1().build());
    let client = seawall::RetryLayer::default().layer(client);
    let error = client.oneshot(get(&url.replace("http", "https"))).await.unwrap_err();
    assert_eq!((handshakes.count(), error.attempts()), (1, 1));
    assert!(error.is_connect());
    assert!(matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
}

#[tokio::test]
async fn a_real_error_is_judged_alike_however_deeply_it_is_wrapped() {
    let (_socket, refused) = refusing();
    let (closing, _) = raw_origin(async |_| {}).await;
    for url in [refused, closing] {
        let mut verdicts = Vec::new();
        for depth in [0, 1, 3] {
            let error = BoxError::from(hyper_client(false).request(get(&url)).await.unwrap_err());
            let wrapped = (0..depth).fold(error, |error, _| io::Error::other(error).into());
            verdicts.push(seawall::Error::new(wrapped).verdict());
        }
        assert!(verdicts[0].allows_resend(true));
        assert_eq!(verdicts, [verdicts[0]; 3]);
    }
}

#[tokio::test]
async fn giving_up_keeps_the_transports_error() {
    let (_socket, url) = refusing();
    for via in CLIENTS {
        let (pipeline, retries) = counting_retries();
        let error = via.get().send(&pipeline, &url).await.unwrap_err();
        assert_eq!(retries.count(), 3, "{via:?}");
        if via == Via::Middleware {
            assert!(error.downcast::<reqwest::Error>().unwrap().is_connect());
        } else {
            let error = error.downcast::<seawall::Error>().unwrap();
            assert!(error.is_connect());
            assert_eq!(error.attempts(), 4);
            assert_eq!(
                error.downcast_ref::<io::Error>().unwrap().kind(),
                io::ErrorKind::ConnectionRefused
            );
        }
    }
}

#[tokio::test]
async fn retries_reuse_the_connection_and_fit_a_bulkhead_of_one() {
    for via in CLIENTS {
        let (url, seen) =
            origin(async |_, _| (StatusCode::SERVICE_UNAVAILABLE, "x".repeat(40_000))).await;
        let config = quick()
            .edit_retry(|retry| retry.retries(4).delay(millis(60)).multiplier(1.0).jitter(false));
        let pipeline = config.edit_bulkhead(|bulkhead| bulkhead.limit(1).queue(0)).build().unwrap();
        let answer = via.get().send(&pipeline, &url).await.unwrap();
        assert_eq!((answer.attempts, answer.text.len()), (5, 40_000), "{via:?}");
        // A busy machine may miss the time allowed for draining a body, but not every time.
        assert!(seen.all().windows(2).any(|pair| pair[0].peer == pair[1].peer), "{via:?}");
    }
}

#[tokio::test]
async fn a_failed_response_that_never_ends_does_not_keep_its_permit() {
    for via in CLIENTS {
        let (url, _) = origin(async |n, _| match n {
            1 | 2 => {
                let endless = futures_util::stream::pending::<io::Result<String>>();
                (StatusCode::SERVICE_UNAVAILABLE, axum::body::Body::from_stream(endless))
            }
            _ => (StatusCode::OK, "ok".into()),
        })
        .await;
        let pipeline =
            quick().edit_bulkhead(|bulkhead| bulkhead.limit(1).queue(0)).build().unwrap();
        let answer = via.get().send(&pipeline, &url).await.unwrap();
        assert_eq!((answer.attempts, answer.text.as_str()), (3, "ok"), "{via:?}");
    }
}
