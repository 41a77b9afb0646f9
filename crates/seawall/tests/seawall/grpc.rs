//! A real tonic client, against tonic and grpcio. Messages are text, so that no code need be generated.

use std::{convert::Infallible, process::Stdio};

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, stream};
use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::{Error, ErrorKind, GrpcChannel, Overrides, Pipeline, PipelineConfig};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpSocket,
    process::{Child, Command},
};
use tonic::{
    Code, Request, Response, Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::{Channel, Endpoint, Server, server::TcpIncoming},
};
use tower::{Layer, service_fn};

use crate::support::*;

const METHOD: &str = "/test.Echo/Do";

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

async fn connect(client: &str, server: &str) -> (Client, Seen<Option<String>>) {
    let (channel, calls) = serve(Server::builder(), server).await;
    (Client::new(&pipeline(client), channel), calls)
}

/// Serves a method that does as its message says, and notes each call's `grpc-timeout`.
async fn serve(server: Server, settings: &str) -> (Channel, Seen<Option<String>>) {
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
    tokio::spawn(server.layer(pipeline(settings).respond()).serve_with_incoming(service, incoming));
    (endpoint.connect().await.unwrap(), calls)
}

struct Client(tonic::client::Grpc<GrpcChannel<Channel>>);

impl Client {
    fn new(pipeline: &Pipeline, channel: Channel) -> Self {
        Self(tonic::client::Grpc::new(pipeline.grpc(channel)))
    }

    async fn send(&mut self, request: Request<String>) -> Result<String, Status> {
        self.0.ready().await?;
        self.0.unary(request, METHOD.parse().unwrap(), Text).await.map(Response::into_inner)
    }

    /// Reads a stream to its end, and gives the number of messages and the status.
    async fn read(&mut self, request: Request<String>) -> (usize, Code) {
        self.0.ready().await.unwrap();
        let call = self.0.server_streaming(request, METHOD.parse().unwrap(), Text);
        let items: Vec<_> = call.await.unwrap().into_inner().collect().await;
        let status = items.iter().find_map(|item| item.as_ref().err());
        (items.iter().flatten().count(), status.map_or(Code::Ok, Status::code))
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
    let (mut client, calls) =
        connect("timeout = { duration = '1h', body = 'whole' }\ndeadline = {}", "").await;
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

fn within(time: std::time::Duration, message: &str) -> Request<String> {
    let mut request = Request::new(message.into());
    request.set_timeout(time);
    request
}

#[tokio::test]
async fn a_dead_channel_opens_no_other_channels_circuit() {
    let refusing = TcpSocket::new_v4().unwrap();
    refusing.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = format!("http://{}", refusing.local_addr().unwrap());
    let dead = Endpoint::from_shared(dead).unwrap().connect_lazy();
    let (healthy, _) = serve(Server::builder(), "").await;
    let settings =
        "circuit_breaker = { key = 'origin', consecutive_failures = 1, open_for = '1h' }";

    macro_rules! check {
        ($wrap:ident) => {
            let pipeline = pipeline(settings);
            let (dead, healthy) = (pipeline.$wrap(dead.clone()), pipeline.$wrap(healthy.clone()));
            let mut refused = Vec::new();
            for channel in [dead.clone(), dead, healthy] {
                let mut client = tonic::client::Grpc::new(channel);
                client.ready().await.unwrap();
                let call =
                    client.unary(Request::new("hello".into()), METHOD.parse().unwrap(), Text);
                refused.push(call.await.is_err_and(|it| it.message().contains("circuit is open")));
            }
            assert_eq!(refused, [false, true, false], stringify!($wrap));
        };
    }
    check!(grpc);
    check!(layer);
}

#[tokio::test]
async fn a_requests_own_timeout_is_deadline_exceeded_also_in_mid_stream() {
    let (mut client, _) = connect("", "").await;
    for message in ["hang", "stall"] {
        let call = tokio::time::timeout(secs(10), client.send(within(millis(50), message)));
        assert_eq!(call.await.unwrap().unwrap_err().code(), Code::DeadlineExceeded, "{message}");
    }
}

#[tokio::test]
async fn a_server_that_cancels_its_hung_handlers_opens_the_circuit() {
    let (channel, calls) = serve(Server::builder().timeout(millis(10)), "").await;
    let pipeline = pipeline("circuit_breaker = { consecutive_failures = 2, open_for = '1h' }");
    let mut client = Client::new(&pipeline, channel);
    let codes = [client.code("hang").await, client.code("hang").await, client.code("hang").await];
    assert_eq!(codes, [Code::Cancelled, Code::Cancelled, Code::Unavailable]);
    assert!(calls.take().len() <= 2);
}

#[tokio::test]
async fn a_call_is_counted_by_its_status_in_headers_or_trailers() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let pipeline = PipelineConfig::default().name("p").with_metrics().build().unwrap();
    let mut client = Client::new(&pipeline, serve(Server::builder(), "").await.0);
    for message in ["hello", "missing", "fail in trailers"] {
        client.code(message).await;
    }
    let text = recorder.handle().render();
    for outcome in ["2xx", "grpc_not_found", "grpc_unavailable"] {
        let line = format!("seawall_calls_total{{pipeline=\"p\",outcome=\"{outcome}\"}} 1\n");
        assert!(text.contains(&line), "{line} in {text}");
    }
}

/// Starts `grpc_server.py`. Unlike tonic, grpcio ends a stream when its `grpc-timeout` is up.
async fn grpcio(settings: &str) -> (Client, Child) {
    let mut command = Command::new("python3");
    command.args(["-c", include_str!("grpc_server.py")]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut server = command.spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap();
    let url = format!("http://127.0.0.1:{}", port.expect("grpcio is installed"));
    let channel = Endpoint::from_shared(url).unwrap().connect().await.unwrap();
    (Client::new(&pipeline(settings), channel), server)
}

#[tokio::test]
#[ignore = "needs Python with grpcio"]
async fn grpcio_streams_on_past_the_time_allowed_for_the_head() {
    let (mut client, _server) = grpcio("timeout = '2s'\ndeadline = {}").await;
    assert_eq!(client.read(Request::new("stream".into())).await, (14, Code::Ok));
}

#[tokio::test]
#[ignore = "needs Python with grpcio"]
async fn grpcio_streams_until_the_requests_own_deadline() {
    let (mut client, _server) = grpcio("extends = 'standard'").await;
    let (messages, code) = client.read(within(secs(1), "stream")).await;
    assert_eq!((messages < 14, code), (true, Code::DeadlineExceeded));
}

#[tokio::test]
#[ignore = "needs Python with grpcio"]
async fn grpcio_sees_earlier_attempts_and_less_time_after_its_pushback() {
    let (mut client, _server) = grpcio("retry = { assume_idempotent = true, delay = '1ms' }").await;
    let reply = client.send(within(secs(9), "push back 500")).await.unwrap();
    let (earlier, left) = reply.split_once(' ').unwrap();
    assert_eq!(earlier, "2");
    // Two waits of 500 ms have passed.
    assert!(left.parse::<f64>().unwrap() < 8.1, "{left}");

    let refused = client.send(within(secs(9), "push back -1")).await.unwrap_err();
    assert_eq!((refused.code(), refused.message()), (Code::Unavailable, "after 0"));
}
