//! A streaming reverse proxy that sends each request through the pipeline of its route.
//!
//! ```sh
//! gateway --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000 --config seawall.toml
//! ```

mod admin;
mod headers;
mod replicas;
mod upstream;

use std::{
    io::IsTerminal, net::SocketAddr, path::PathBuf, pin::pin, process::ExitCode, time::Duration,
};

use clap::Parser;
use http::{Request, Response};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
};
use seawall::{Body, BoxError, Config, Protected, Registry, Respond, endpoints::Services};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use tower::{Layer, Service};
use tracing_subscriber::EnvFilter;

use self::{replicas::Replicas, upstream::Upstream};

/// Bounds an HTTP/1.1 connection's buffers, and so the size of a head. hyper's default is 400 KiB.
const MAX_BUFFER: usize = 64 * 1024;

/// How often TCP probes a quiet connection. This is what ends a tunnel whose peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// How long calls in flight have to finish once the gateway is told to stop.
const DRAIN: Duration = Duration::from_secs(30);

/// A streaming reverse proxy that sends each request through the pipeline of its route.
#[derive(Parser)]
#[command(name = "gateway")]
struct Args {
    /// Where to listen for HTTP/1.1 and HTTP/2; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Where to send requests: http://HOST[:PORT][/BASE]; repeat it for replicas
    #[arg(long, value_name = "URL", required = true)]
    upstream: Vec<String>,
    /// Pipelines and routes, reloaded when the file changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve metrics and controls, with no authentication
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Speak HTTP/2 to the upstream, as gRPC needs
    #[arg(long)]
    upstream_http2: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,seawall::state=info".into()),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let Err(error) = run(Args::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("gateway: {error}");
    ExitCode::FAILURE
}

async fn run(args: Args) -> Result<(), BoxError> {
    let replicas = Replicas::new(&args.upstream)?;
    let upstreams = Services::new(move |_| Upstream::new(args.upstream_http2));
    let has_admin = args.admin.is_some();
    let builder = Registry::builder()
        .edit_all(move |config| replicas.add_to(config))
        .edit_all(move |config| if has_admin { config.with_metrics() } else { config });
    let registry = match &args.config {
        Some(path) => builder.load(path)?.watched(),
        None => builder.build(&Config::default())?,
    };
    let proxy = registry.router().respond().layer(upstreams);

    let stop = stop_signal()?;
    let listener = bind(&args.listen, "listening").await?;
    if let Some(address) = &args.admin {
        let admin = admin::routes(registry.clone())?;
        tokio::spawn(axum::serve(bind(address, "admin").await?, admin).into_future());
    }
    let stop = async move {
        stop.await;
        // Calls that are waiting to retry or in a queue end now, so only attempts in flight are left.
        registry.shutdown();
    };
    serve(listener, proxy, stop).await;
    Ok(())
}

/// Resolves on `SIGTERM` or Ctrl-C.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        }
    })
}

async fn bind(address: &str, role: &str) -> Result<TcpListener, BoxError> {
    let listener =
        TcpListener::bind(address).await.map_err(|error| format!("{address}: {error}"))?;
    println!("{role} on {}", listener.local_addr()?);
    Ok(listener)
}

type Proxy = Respond<Protected<Services<Upstream>>>;

async fn serve(listener: TcpListener, proxy: Proxy, stop: impl Future<Output = ()>) {
    let mut server = auto::Builder::new(TokioExecutor::new());
    // With a timer, hyper gives a caller 30 s to send each request's head.
    server.http1().timer(TokioTimer::new()).max_buf_size(MAX_BUFFER);
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let _ = SockRef::from(&stream).set_tcp_keepalive(&keepalive);
        let (server, proxy, watcher) = (server.clone(), proxy.clone(), connections.watcher());
        tokio::spawn(async move {
            let service = service_fn(move |request| handle(proxy.clone(), request, peer));
            let connection = server.serve_connection_with_upgrades(TokioIo::new(stream), service);
            if let Err(error) = watcher.watch(connection).await {
                tracing::debug!(%error, "a connection ended early");
            }
        });
    }
    drop(listener);
    if tokio::time::timeout(DRAIN, connections.shutdown()).await.is_err() {
        tracing::warn!("stopping with calls still in flight");
    }
}

async fn handle(
    mut proxy: Proxy,
    mut request: Request<Incoming>,
    peer: SocketAddr,
) -> Result<Response<Body>, std::convert::Infallible> {
    if let Err(status) = headers::admit(&mut request, peer) {
        let mut refusal = Response::default();
        *refusal.status_mut() = status;
        return Ok(refusal);
    }
    request.extensions_mut().insert(peer);
    proxy.call(request.map(Body::new)).await
}
