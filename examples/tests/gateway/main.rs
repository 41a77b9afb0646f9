//! The gateway as a process, in front of a local upstream.

mod connections;
#[path = "../cutting/mod.rs"]
mod cutting;
mod operations;
mod proxying;
// Only Linux has more loopback addresses than one by default.
#[cfg(target_os = "linux")]
mod replicas;

use std::{convert::Infallible, process::Stdio};

use axum::body::Body;
use http::{Request, Response};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

/// Serves `handler` over HTTP/1.1 and HTTP/2, and gives its URL.
async fn upstream<F>(
    handler: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) -> String
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handler = handler.clone();
            let service = service_fn(move |request| {
                futures_util::FutureExt::map(handler(request), Ok::<_, Infallible>)
            });
            let server = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(async move {
                server.serve_connection_with_upgrades(TokioIo::new(stream), service).await
            });
        }
    });
    url
}

struct Gateway {
    address: String,
    admin: String,
    config: NamedTempFile,
    process: Child,
}

fn command(upstream: &str, config: &str) -> (Command, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_gateway"));
    command.args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", upstream]);
    command.arg("--config").arg(file.path()).env("RUST_LOG", "off").kill_on_drop(true);
    (command, file)
}

#[cfg(unix)]
async fn signal(process: &Child, name: &str) {
    let id = process.id().unwrap().to_string();
    Command::new("sh").args(["-c", "kill -s $0 $1", name, &id]).status().await.unwrap();
}

impl Gateway {
    async fn start(upstream: &str, config: &str, flags: &[&str]) -> Self {
        let (mut command, config) = command(upstream, config);
        let mut process = command.args(flags).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut address = async || {
            lines.next_line().await.unwrap().unwrap().rsplit(' ').next().unwrap().to_owned()
        };
        Self { address: address().await, admin: address().await, config, process }
    }

    #[cfg(unix)]
    async fn terminate(&self) {
        signal(&self.process, "TERM").await;
    }

    /// Sends a request as it is written, and reads until the connection closes.
    async fn raw(&self, request: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    async fn send(
        &self,
        request: http::request::Builder,
        path: &str,
        body: Body,
    ) -> Response<Incoming> {
        let is_http2 = request.version_ref() == Some(&http::Version::HTTP_2);
        let client = Client::builder(TokioExecutor::new()).http2_only(is_http2).build_http();
        client
            .request(request.uri(format!("http://{}{path}", self.address)).body(body).unwrap())
            .await
            .unwrap()
    }

    async fn get(&self, path: &str) -> reqwest::Response {
        reqwest::get(format!("http://{}{path}", self.address)).await.unwrap()
    }

    async fn admin(&self, method: http::Method, path: &str) -> (u16, String) {
        let request =
            reqwest::Client::new().request(method, format!("http://{}{path}", self.admin));
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }
}
