//! A server for the examples to call.

use std::{
    io,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::{Json, Router, http::StatusCode};

/// Starts a server that fails two requests in three, and gives its URL.
pub(crate) async fn serve() -> io::Result<String> {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let app = Router::new().fallback(async || match REQUESTS.fetch_add(1, Relaxed) % 3 {
        2 => Ok(Json(["anchor", "buoy"])),
        _ => Err(StatusCode::SERVICE_UNAVAILABLE),
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
