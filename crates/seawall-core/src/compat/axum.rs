use crate::error::Error;

impl axum::response::IntoResponse for Error {
    fn into_response(self) -> axum::response::Response {
        let status = self.status();
        // A handler has run, whatever became of the call that it made.
        self.secondhand(true).to_response(status).map(axum::body::Body::new)
    }
}
