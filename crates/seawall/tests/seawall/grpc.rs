//! A real tonic server and client. Messages are text, so that no code need be generated.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, stream};
use seawall::{Error, ErrorKind, GrpcChannel, Overrides, Pipeline};
use tonic::{
    Code, Request, Response, Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::{Channel, Endpoint, Server, server::TcpIncoming},
};
use tower::service_fn;

use crate::support::*;

struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        Ok(String::from_utf8(buffer.copy_to_bytes(buffer.remaining()).into()).ok())
    }
}

/// Serves a method that does as its message says, and notes each call's `grpc-timeout`.
async fn connect(client: &str, server: &str) -> (Client, Seen<Option<String>>) {
    let calls = Seen::new();
    let record = calls.clone();
    let method = service_fn(move |request: Request<String>| {
        let count = record
            .push(request.metadata().get("grpc-timeout").map(|it| it.to_str().unwrap().to_owned()));
        async move {
            let reply = stream::iter([Ok(request.get_ref().clone())]);
            let down = || Status::unavailable("down");
            Ok(Response::new(match &*request.into_inner() {
                "flaky" if count < 3 => return Err(down()),
                "missing" => return Err(Status::not_found("missing")),
                "hang" => std::future::pending().await,
                "stall" => reply.chain(stream::pending()).boxed(),
                "fail in trailers" => stream::iter([Err(down())]).boxed(),
                _ => reply.boxed(),
            }))
        }
    });
    let service = service_fn(move |request: http::Request<tonic::body::Body>| {
        let method = method.clone();
        async move {
            Ok::<_, Infallible>(
                tonic::server::Grpc::new(Text).server_streaming(method, request).await,
            )
        }
    });
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint =
        Endpoint::from_shared(format!("http://{}", incoming.local_addr().unwrap())).unwrap();
    tokio::spawn(
        Server::builder().layer(pipeline(server).respond()).serve_with_incoming(service, incoming),
    );
    (Client::new(&pipeline(client), endpoint.connect().await.unwrap()), calls)
}

struct Client(tonic::client::Grpc<GrpcChannel<Channel>>);

impl Client {
    fn new(pipeline: &Pipeline, channel: Channel) -> Self {
        Self(tonic::client::Grpc::new(pipeline.grpc(channel)))
    }

    async fn send(&mut self, request: Request<String>) -> Result<String, Status> {
        self.0.ready().await?;
        let path = http::uri::PathAndQuery::from_static("/test.Echo/Do");
        self.0.unary(request, path, Text).await.map(Response::into_inner)
    }

    async fn code(&mut self, message: &str) -> Code {
        self.send(Request::new(message.into()))
            .await
            .map_or_else(|status| status.code(), |_| Code::Ok)
    }
}

#[tokio::test]
async fn unavailable_is_retried_for_a_method_that_is_declared_safe() {
    let (mut client, calls) = connect("retry = { delay = '1ms' }", "").await;
    assert_eq!((client.code("flaky").await, calls.take().len()), (Code::Unavailable, 1));
    let mut request = Request::new("flaky".into());
    request.extensions_mut().insert(Overrides::new().retry(true));
    assert_eq!((&*client.send(request).await.unwrap(), calls.take().len()), ("flaky", 3));
}

#[tokio::test]
async fn a_failure_in_trailers_opens_the_circuit_but_is_not_retried() {
    let settings = "retry = { assume_idempotent = true }\ncircuit_breaker = { consecutive_failures = 2, open_for = '1h' }";
    let (mut client, calls) = connect(settings, "").await;
    for _ in 0..3 {
        assert_eq!(client.code("missing").await, Code::NotFound);
    }
    for _ in 0..2 {
        assert_eq!(client.code("fail in trailers").await, Code::Unavailable);
    }
    let refused = client.send(Request::new("hello".into())).await.unwrap_err();
    let source = std::error::Error::source(&refused).unwrap().downcast_ref::<Error>().unwrap();
    assert_eq!(
        (refused.code(), source.kind(), calls.take().len()),
        (Code::Unavailable, ErrorKind::CircuitOpen, 5)
    );
}

#[tokio::test]
async fn a_clients_deadline_is_sent_and_exceeded() {
    let (mut client, calls) = connect("timeout = '1h'\ndeadline = {}", "").await;
    assert_eq!(client.code("hello").await, Code::Ok);
    let sent: u64 = calls.take()[0].as_ref().unwrap().strip_suffix('m').unwrap().parse().unwrap();
    assert!((3_500_000..=3_600_000).contains(&sent));

    let (mut client, _) = connect("timeout = '50ms'\ndeadline = {}", "").await;
    assert_eq!(client.code("hang").await, Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_timeout_on_either_side_is_deadline_exceeded_also_in_mid_stream() {
    let limited = "timeout = { duration = '50ms', body = 'whole' }";
    for (client, server) in [(limited, ""), ("", limited)] {
        let (mut client, _) = connect(client, server).await;
        assert_eq!(
            [client.code("hang").await, client.code("stall").await],
            [Code::DeadlineExceeded; 2]
        );
    }
}

#[tokio::test]
async fn a_servers_refusals_are_statuses() {
    let (mut client, _) = connect("", "rate_limit = { rate = 1, per = '1h' }").await;
    assert_eq!(
        [client.code("hello").await, client.code("hello").await],
        [Code::Ok, Code::ResourceExhausted]
    );
    let (mut client, _) = connect("", "max_request_size = 16").await;
    assert_eq!(client.code(&"long".repeat(9)).await, Code::ResourceExhausted);
}
