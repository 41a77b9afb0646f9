use crate::error::Error;

impl axum::response::IntoResponse for Error {
    fn into_response(self) -> axum::response::Response {
        self.log_once();
        let status = self.status();
        self.to_response(status).map(axum::body::Body::new)
    }
}
