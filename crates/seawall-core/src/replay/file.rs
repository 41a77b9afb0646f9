//! A file as a request body.

use std::{
    fs::Metadata,
    io,
    path::{self, Path},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use http_body::{Body as HttpBody, Frame};
use tokio::fs::File;
use tokio_util::io::poll_read_buf;

use super::Reopen;

/// Each read is a trip to a blocking thread, so it is large.
const PIECE: u64 = 256 << 10;

impl Reopen {
    /// The file at `path`, with its length. An attempt fails if the file's length or time of
    /// modification has changed since this call.
    pub async fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path: Arc<Path> = path::absolute(path)?.into();
        let metadata = tokio::fs::metadata(&path).await?;
        if !metadata.is_file() {
            let why = "only a regular file can be read again";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        let first @ (length, _) = version(&metadata);
        let open = move || {
            let path = path.clone();
            async move {
                let file = File::open(path).await?;
                if version(&file.metadata().await?) != first {
                    return Err(io::Error::other("the file changed before it was sent").into());
                }
                Ok(FileBody { file, buffer: BytesMut::new(), left: length })
            }
        };
        Ok(Self::new(open).length(length))
    }
}

struct FileBody {
    file: File,
    buffer: BytesMut,
    left: u64,
}

impl HttpBody for FileBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { file, buffer, left } = self.get_mut();
        buffer.reserve((*left).min(PIECE) as usize);
        let len = ready!(poll_read_buf(Pin::new(file), cx, buffer))?;
        *left = left.saturating_sub(len as u64);
        Poll::Ready((len > 0).then(|| Ok(Frame::data(buffer.split().freeze()))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }
}
