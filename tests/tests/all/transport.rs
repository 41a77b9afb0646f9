//! Which faults of a transport are passing, and what the caller is told about them.

use std::{future::pending, io, sync::Arc};

use h2::Reason;
use http::{Method, Request, Response, StatusCode, Uri};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, dns::Name, proxy::SocksV5},
    },
    rt::{TokioExecutor, TokioIo},
};
use seawall::{Body, BoxError, Error, Health, RetryConfig};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsAcceptor, rustls};
use tonic::{Code, transport::Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::{
    attempts, get, hyper_client, listen, millis, origin, raw_origin, refusing, request, secs,
    standard,
};

/// The error of a GET through the default retries.
async fn failure<S>(client: S, url: &str) -> Error
where
    S: seawall::HttpService<Body>,
{
    let retry = RetryConfig::default().delay(millis(1)).build().unwrap();
    retry.layer(client).oneshot(get(url)).await.unwrap_err()
}

/// A server that leaves each connection to `serve`.
async fn server<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> String
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    url
}

/// An acceptor with a certificate for 127.0.0.1, and a client that trusts it.
fn tls() -> (TlsAcceptor, Client<hyper_rustls::HttpsConnector<HttpConnector>, Body>) {
    #[allow(deprecated, reason = "ring builds quickly, and no secret is exchanged here")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
    let server = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certified.cert.der().clone()], key.into());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certified.cert.der().clone()).unwrap();
    let client = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(client);
    let connector = connector.https_only().enable_http1().build();
    (Arc::new(server.unwrap()).into(), Client::builder(TokioExecutor::new()).build(connector))
}

#[tokio::test]
async fn a_damaged_tls_record_is_retried() {
    let (acceptor, client) = tls();
    let url = server(move |stream| {
        let handshake = acceptor.accept(stream);
        async move {
            let mut stream = handshake.await?;
            stream.read_u8().await?;
            let (mut socket, _) = stream.into_inner();
            socket.write_all(&[&[23, 3, 3, 0, 32], &[7; 32][..]].concat()).await?;
            Ok(socket.read_to_end(&mut Vec::new()).await.map(drop)?)
        }
    });
    let error = failure(client, &url.await.replace("http", "https")).await;
    assert!(matches!(error.downcast_ref(), Some(rustls::Error::DecryptError)));
    assert_eq!(error.attempts(), 4);
}

#[tokio::test]
async fn a_tls_alert_is_retried_unless_it_rejects_the_client_for_good() {
    const INTERNAL_ERROR: u8 = 80;
    const PROTOCOL_VERSION: u8 = 70;
    const BAD_CERTIFICATE: u8 = 42;
    for (alert, expected) in [(INTERNAL_ERROR, 4), (PROTOCOL_VERSION, 1), (BAD_CERTIFICATE, 1)] {
        let url = server(move |mut socket| async move {
            socket.write_all(&[21, 3, 3, 0, 2, 2, alert]).await?;
            Ok(socket.read_to_end(&mut Vec::new()).await.map(drop)?)
        });
        let error = failure(tls().1, &url.await.replace("http", "https")).await;
        assert_eq!((error.attempts(), error.is_connect()), (expected, true), "alert {alert}");
    }
}

#[tokio::test]
async fn a_refused_socks_proxy_is_retried() {
    let ((_socket, proxy), (_other, url)) = (refusing(), refusing());
    let connector = SocksV5::new(proxy.parse().unwrap(), HttpConnector::new());
    let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
    assert_eq!(failure(client, &url).await.attempts(), 4);
}

#[tokio::test]
async fn a_resolvers_own_error_is_retried() {
    let resolver = service_fn(|_: Name| {
        std::future::ready(Err::<std::iter::Empty<std::net::SocketAddr>, _>("no answer"))
    });
    let connector = HttpConnector::new_with_resolver(resolver);
    let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
    assert_eq!(failure(client, "http://upstream.test").await.attempts(), 4);
}

#[tokio::test]
async fn a_tonic_connector_that_fails_in_a_way_of_its_own_is_retried() {
    let connector = service_fn(async |_: Uri| Err::<TokioIo<TcpStream>, _>("handshake timed out"));
    let channel =
        Endpoint::from_static("http://upstream.test").connect_with_connector_lazy(connector);
    let mut client = HealthClient::new(standard().grpc(channel));
    let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
    let error = std::error::Error::source(&status).unwrap().downcast_ref::<Error>().unwrap();
    assert_eq!((status.code(), error.attempts()), (Code::Unavailable, 4));
}

#[tokio::test]
async fn a_request_that_waits_for_a_stream_when_the_server_goes_away_may_be_retried() {
    let (accepted, mut first) = tokio::sync::mpsc::unbounded_channel();
    let url = server(move |socket| {
        let accepted = accepted.clone();
        async move {
            let mut builder = h2::server::Builder::new();
            let mut connection =
                builder.max_concurrent_streams(1).handshake::<_, bytes::Bytes>(socket).await?;
            let (_request, mut respond) = connection.accept().await.ok_or("closed")??;
            let _open = respond.send_response(Response::new(()), false)?;
            accepted.send(())?;
            // The client queues its other requests behind that stream meanwhile.
            let _ = tokio::time::timeout(millis(200), connection.accept()).await;
            connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
            while connection.accept().await.is_some() {}
            Ok(())
        }
    });
    let (url, client) = (url.await, hyper_client(true));
    let _open = tokio::join!(client.request(get(&url)), first.recv());
    let results = futures_util::future::join_all((0..4).map(|_| client.request(get(&url)))).await;
    let errors = Vec::from_iter(results.into_iter().filter_map(Result::err).map(Error::new));
    assert!(!errors.is_empty());
    assert!(errors.iter().all(|error| error.verdict().allows_resend(true)), "{errors:?}");
}

#[tokio::test]
async fn a_response_that_is_not_http_is_retried() {
    let (url, _) =
        raw_origin(async |mut socket| socket.write_all(b"\0\0\r\n").await.unwrap()).await;
    assert_eq!(failure(hyper_client(false), &url).await.attempts(), 4);
}

#[tokio::test]
async fn an_invalid_url_or_scheme_gets_one_attempt_and_says_nothing_of_the_upstream() {
    for url in ["/relative", "https://upstream.test", "ftp://upstream.test"] {
        let error = failure(hyper_client(false), url).await;
        assert_eq!((error.attempts(), error.verdict().health), (1, Health::Ignore), "{url}");
    }
}

#[tokio::test]
async fn an_error_that_is_not_a_transports_gets_one_attempt() {
    for kind in [io::ErrorKind::Other, io::ErrorKind::InvalidData, io::ErrorKind::NotFound] {
        let service =
            service_fn(move |_| async move { Err::<Response<Body>, _>(io::Error::from(kind)) });
        assert_eq!(failure(service, "/").await.attempts(), 1, "{kind}");
    }
}

#[tokio::test]
async fn a_cdns_and_an_overloaded_apis_statuses_are_retried_like_503() {
    for (status, expected) in [(520, 4), (521, 4), (522, 4), (523, 4), (524, 4), (529, 4), (526, 1)]
    {
        let (url, _) =
            origin(move |_, _| async move { StatusCode::from_u16(status).unwrap() }).await;
        let client = standard().layer(hyper_client(false));
        assert_eq!(attempts(&client.clone().oneshot(get(&url)).await), expected, "{status}");
        assert_eq!(attempts(&client.oneshot(request(Method::POST, &url, "")).await), 1, "{status}");
    }
}

async fn hang(_: Request<Body>) -> io::Result<Response<Body>> {
    pending().await
}

#[tokio::test(start_paused = true)]
async fn towers_and_tokios_timeouts_are_timeouts() {
    let tower = ServiceBuilder::new().timeout(secs(1)).service_fn(hang);
    let tokio =
        service_fn(async |_| tokio::time::timeout(secs(1), pending::<Response<Body>>()).await);
    for error in [failure(tower, "/").await, failure(tokio, "/").await] {
        assert_eq!((error.is_timeout(), error.status().as_u16(), error.attempts()), (true, 504, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn towers_load_shedding_is_a_refusal_and_opens_no_circuit() {
    let full = ServiceBuilder::new().load_shed().concurrency_limit(0).service_fn(hang);
    let client = standard().layer(full);
    for _ in 0..100 {
        let error = client.clone().oneshot(get("http://upstream.test")).await.unwrap_err();
        assert_eq!((error.is_refusal(), error.status().as_u16()), (true, 503));
        assert!(error.downcast_ref::<tower::load_shed::error::Overloaded>().is_some(), "{error}");
    }
}

/// The codes of one call without a pipeline, and of one with.
async fn codes(endpoint: Endpoint) -> [Code; 2] {
    let mut bare = HealthClient::new(endpoint.connect_lazy());
    let mut protected = HealthClient::new(standard().grpc(endpoint.connect_lazy()));
    let request = HealthCheckRequest::default;
    [bare.check(request()).await, protected.check(request()).await].map(|it| it.unwrap_err().code())
}

#[tokio::test]
async fn a_stream_reset_has_the_code_that_tonic_gives_it() {
    for (reason, after_head) in (0..14).flat_map(|reason| [(reason, false), (reason, true)]) {
        let url = server(move |socket| async move {
            let mut connection = h2::server::handshake(socket).await?;
            while let Some((request, mut respond)) = connection.accept().await.transpose()? {
                tokio::spawn(async move {
                    let _request = request;
                    if after_head {
                        let mut stream = respond.send_response(Response::new(()), false).unwrap();
                        tokio::time::sleep(millis(5)).await;
                        stream.send_reset(reason.into());
                    } else {
                        respond.send_reset(reason.into());
                    }
                });
            }
            Ok(())
        });
        let [bare, protected] = codes(Endpoint::from_shared(url.await).unwrap()).await;
        assert_eq!(protected, bare, "{:?}, after the head: {after_head}", Reason::from(reason));
    }
}

#[tokio::test]
async fn an_expired_keepalive_is_unavailable() {
    let url = server(async |mut socket| Ok(socket.read_to_end(&mut Vec::new()).await.map(drop)?));
    let endpoint = Endpoint::from_shared(url.await).unwrap();
    let endpoint = endpoint.http2_keep_alive_interval(millis(100)).keep_alive_timeout(millis(100));
    assert_eq!(codes(endpoint).await, [Code::Unavailable; 2]);
}

#[cfg(feature = "native-tls")]
#[tokio::test]
async fn a_certificate_that_native_tls_rejects_gets_one_attempt() {
    let acceptor = tls().0;
    let url = server(move |stream| {
        let handshake = acceptor.accept(stream);
        async move { Ok(handshake.await.map(drop)?) }
    });
    let connector = service_fn(|uri: Uri| {
        let handshake = tokio::task::spawn_blocking(move || {
            let socket = std::net::TcpStream::connect(uri.authority().unwrap().as_str()).unwrap();
            match native_tls::TlsConnector::new()?.connect("127.0.0.1", socket) {
                Err(native_tls::HandshakeError::Failure(error)) => {
                    Err::<TokioIo<TcpStream>, _>(error)
                }
                other => panic!("{other:?}"),
            }
        });
        futures_util::FutureExt::map(handshake, Result::unwrap)
    });
    let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
    let error = failure(client, &url.await).await;
    assert_eq!((error.attempts(), error.is_connect()), (1, true));
}
