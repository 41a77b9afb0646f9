//! A local shop, which answers 503 to every other request of each kind.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use axum::{
    Form, Json, Router,
    body::{Body, Bytes},
    extract::{Path, Request},
    http::{HeaderMap, StatusCode, header::SET_COOKIE},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{get, put},
};

use crate::client::Item;

/// Starts the shop, and gives its URL.
pub(crate) async fn start() -> std::io::Result<String> {
    let failed = Arc::new(Mutex::new(HashSet::new()));
    let flaky = move |request: Request, next: Next| {
        let mut failed = failed.lock().unwrap();
        let fails = !failed.remove(request.uri()) && failed.insert(request.uri().clone());
        async move {
            if fails {
                StatusCode::SERVICE_UNAVAILABLE.into_response()
            } else {
                next.run(request).await
            }
        }
    };
    let log_in = async |Form(form): Form<Vec<(String, String)>>| {
        [(
            SET_COOKIE,
            form.iter().map(|(name, value)| format!("{name}={value}")).collect::<String>(),
        )]
    };
    let shop = Router::new()
        .route("/items/{id}", get(item))
        .route("/echo", put(async |body: Bytes| body))
        .route_layer(from_fn(authorize))
        .route("/session", put(log_in))
        .layer(from_fn(flaky));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, shop).into_future());
    Ok(url)
}

async fn authorize(request: Request, next: Next) -> Response {
    let needed =
        [("authorization", "Bearer letmein"), ("cookie", "user=ada"), ("x-api-version", "2")];
    if needed
        .iter()
        .all(|(name, value)| request.headers().get(*name).is_some_and(|given| given == value))
    {
        next.run(request).await
    } else {
        StatusCode::UNAUTHORIZED.into_response()
    }
}

async fn item(Path(id): Path<u32>, headers: HeaderMap) -> Response {
    if id == 0 {
        let endless = futures_util::stream::repeat_with(|| std::io::Result::Ok(vec![b' '; 4096]));
        return Body::from_stream(endless).into_response();
    }
    let is_french = headers.get("accept-language").is_some_and(|language| language == "fr");
    Json(Item { id, name: if is_french { "bouilloire" } else { "kettle" }.into() }).into_response()
}
