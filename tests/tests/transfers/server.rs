//! A file server that misbehaves as it is told to.

use std::{
    io::Write,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use tokio::{
    io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

/// How the server answers one request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deal {
    pub(crate) file: Bytes,
    /// Lines of the head, such as the validator.
    pub(crate) headers: String,
    /// Answers with this status and nothing else.
    pub(crate) status: Option<u16>,
    pub(crate) is_chunked: bool,
    pub(crate) gzip: Gzip,
    pub(crate) ranges: Ranges,
    /// Closes the connection after this many bytes of the body.
    pub(crate) cut: Option<usize>,
    /// Goes quiet there instead.
    pub(crate) stalls: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Gzip {
    #[default]
    Never,
    IfAccepted,
    /// The file is stored compressed, so ranges are of the compressed bytes.
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Ranges {
    #[default]
    Honoured,
    Ignored,
    /// Sends a range whatever `If-Range` says.
    Unconditional,
    /// Starts this far from where it was asked to, and says so.
    Shifted(isize),
    /// Sends at most this many bytes, and says so.
    Capped(usize),
    /// Sends the range with the status 200.
    Mislabelled,
}

impl Deal {
    pub(crate) fn plain(file: &Bytes) -> Self {
        Self { file: file.clone(), ..Self::default() }
    }

    pub(crate) fn tagged(file: &Bytes, tag: &str) -> Self {
        Self { headers: format!("etag: {tag}\r\n"), ..Self::plain(file) }
    }

    pub(crate) fn cut(self, cut: impl Into<Option<usize>>) -> Self {
        Self { cut: cut.into(), ..self }
    }
}

pub(crate) struct Server {
    pub(crate) url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `deal` gets the number of each request, from 1.
    pub(crate) async fn start(mut deal: impl FnMut(usize) -> Deal + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap());
        let heads = Arc::<Mutex<Vec<String>>>::default();
        let log = heads.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.is_ok_and(|len| len > 2) {}
                let mut log = log.lock().unwrap();
                log.push(head.clone());
                tokio::spawn(answer(stream.into_inner(), head, deal(log.len())));
            }
        });
        Self { url, heads }
    }

    pub(crate) fn requests(&self) -> usize {
        self.heads.lock().unwrap().len()
    }

    /// The value of a header in each request, or "" where there was none.
    pub(crate) fn sent(&self, name: &str) -> Vec<String> {
        let heads = self.heads.lock().unwrap();
        heads.iter().map(|head| header(head, name).unwrap_or_default().to_owned()).collect()
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// The range to send, which may be empty if it starts beyond the end.
fn range(request: &str, deal: &Deal, len: usize) -> Option<(usize, usize)> {
    let (first, last) = header(request, "range")?.strip_prefix("bytes=")?.split_once('-')?;
    let (start, end) = (first.parse::<usize>().ok()?, last.parse().map_or(len, |it: usize| it + 1));
    let is_current = header(request, "if-range").is_none_or(|it| deal.headers.contains(it));
    match deal.ranges {
        Ranges::Unconditional => Some((start, end)),
        _ if !is_current => None,
        Ranges::Ignored => None,
        Ranges::Honoured | Ranges::Mislabelled => Some((start, end)),
        Ranges::Shifted(by) => Some((start.saturating_add_signed(by), end)),
        Ranges::Capped(most) => Some((start, end.min(start + most))),
    }
    .map(|(start, end)| (start, end.min(len)))
}

async fn answer(mut stream: TcpStream, request: String, deal: Deal) -> io::Result<()> {
    let (mut headers, mut body) = (deal.headers.clone(), deal.file.clone());
    let accepts = header(&request, "accept-encoding").is_some_and(|it| it.contains("gzip"));
    if deal.gzip == Gzip::Always || (deal.gzip == Gzip::IfAccepted && accepts) {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
        encoder.write_all(&body)?;
        body = encoder.finish()?.into();
        headers += "content-encoding: gzip\r\n";
    }
    let status;
    (status, body) = match (deal.status, range(&request, &deal, body.len())) {
        (Some(status), _) => (status, Bytes::new()),
        (_, None) => (200, body),
        (_, Some((start, end))) if start >= end => (416, Bytes::new()),
        (_, Some((start, end))) => {
            headers += &format!("content-range: bytes {start}-{}/{}\r\n", end - 1, body.len());
            (if deal.ranges == Ranges::Mislabelled { 200 } else { 206 }, body.slice(start..end))
        }
    };
    headers += &match deal.is_chunked {
        true => "transfer-encoding: chunked\r\n".into(),
        false => format!("content-length: {}\r\n", body.len()),
    };
    let mut wire = Vec::from(format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n"));
    let cut = deal.cut.filter(|&cut| cut <= body.len());
    for chunk in body[..cut.unwrap_or(body.len())].chunks(16 << 10) {
        match deal.is_chunked {
            true => {
                wire.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
            }
            false => wire.extend_from_slice(chunk),
        }
    }
    if deal.is_chunked && cut.is_none() {
        wire.extend_from_slice(b"0\r\n\r\n");
    }
    stream.write_all(&wire).await?;
    if deal.stalls {
        io::copy(&mut stream, &mut io::sink()).await?;
    }
    Ok(())
}
