use crate::{
    error::{Error, ErrorKind},
    response::problem::grpc_code,
};

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        error.log_once();
        if let Some(status) =
            error.downcast_ref::<Self>().filter(|_| error.kind() == ErrorKind::Inner)
        {
            return status.clone();
        }
        let mut status = Self::new(i32::from(grpc_code(&error)).into(), error.to_string());
        status.set_source(std::sync::Arc::new(error));
        status
    }
}
