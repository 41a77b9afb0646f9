//! A file as a request body.

use std::{
    fs::Metadata,
    io,
    path::{self, Path},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::SystemTime,
};

use bytes::{Bytes, BytesMut};
use http_body::{Body as HttpBody, Frame};
use tokio::fs::File;
use tokio_util::io::poll_read_buf;

use super::Reopen;
use crate::util::BoxFuture;

/// Each read is a trip to a blocking thread, so it is large.
const PIECE: u64 = 256 << 10;

impl Reopen {
    /// The file at `path`, with its length. An attempt fails if the file's length or time of
    /// modification changes between this call and its last byte.
    pub async fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        let path: Arc<Path> = path::absolute(path)?.into();
        let metadata = tokio::fs::metadata(&path).await?;
        if !metadata.is_file() {
            let why = "only a regular file can be read again";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let first @ (length, _) = version(&metadata);
        let open = move || {
            let path = path.clone();
            async move {
                let file = Some(unchanged(File::open(path).await?, first).await?);
                Ok(FileBody { file, check: None, first, buffer: BytesMut::new(), left: length })
            }
        };
        Ok(Self::new(open).length(length))
    }
}

/// A file's length and time of modification.
type Version = (u64, Option<SystemTime>);

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.modified().ok())
}

async fn unchanged(file: File, first: Version) -> io::Result<File> {
    match version(&file.metadata().await?) == first {
        true => Ok(file),
        false => Err(io::Error::other("the file changed before all of it was sent")),
    }
}

struct FileBody {
    file: Option<File>,
    /// Follows the last read, since a file that was written meanwhile gave parts of two versions.
    check: Option<BoxFuture<io::Result<File>>>,
    first: Version,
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
        let Self { file, check, first, buffer, left } = self.get_mut();
        if let Some(file) = file {
            buffer.reserve((*left).min(PIECE) as usize);
            if let len @ 1.. = ready!(poll_read_buf(Pin::new(file), cx, buffer))? {
                *left = left.saturating_sub(len as u64);
                return Poll::Ready(Some(Ok(Frame::data(buffer.split().freeze()))));
            }
        }
        if let Some(file) = file.take() {
            *check = Some(Box::pin(unchanged(file, *first)));
        }
        let Some(checking) = check else { return Poll::Ready(None) };
        let checked = ready!(checking.as_mut().poll(cx));
        *check = None;
        Poll::Ready(checked.err().map(Err))
    }
}
