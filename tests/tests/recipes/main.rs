//! Runs the programs of `docs/recipes`, exactly as the pages show them, against servers on loopback.

#![expect(dead_code, reason = "tests call a recipe's functions, and not its `main`")]

/// Includes the code that `build.rs` took from a recipe's page.
macro_rules! recipe {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/recipe_", $name, ".rs"));
    };
}

mod axum_service;
mod batch_job;
mod downloads_and_uploads;
#[cfg(unix)]
mod health_and_shutdown;
mod replicas;
mod second_provider;

/// This recipe's code is tests already.
#[expect(unreachable_pub, reason = "the recipe is a library")]
mod testing {
    recipe!("testing");
}

use std::net::SocketAddr;

/// Serves `app` on a free port, and returns its URL.
async fn serve(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}
