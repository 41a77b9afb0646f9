//! Passes one connection at a time to a server, and makes some of them fail.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
};

use crate::SIZE;

const BUFFER: usize = 64 << 10;

pub(crate) struct Faults {
    /// The connection is cut when this many bytes have gone to the client, over all connections.
    pub(crate) cuts: Vec<u64>,
    /// This many uploads are read to their end and answered with 503.
    pub(crate) refusals: u32,
}

#[derive(Default)]
pub(crate) struct Counts {
    cuts: AtomicU64,
    bytes: AtomicU64,
}

impl Counts {
    /// The cuts made, and the bytes sent to the client.
    pub(crate) fn get(&self) -> (u64, u64) {
        (self.cuts.load(Relaxed), self.bytes.load(Relaxed))
    }
}

pub(crate) async fn start(
    server: SocketAddr,
    mut faults: Faults,
) -> io::Result<(SocketAddr, Arc<Counts>)> {
    let socket = TcpSocket::new_v4()?;
    // A reset discards this buffer, whose bytes count as fetched although they never left.
    socket.set_send_buffer_size(BUFFER as u32)?;
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0)))?;
    let (listener, counts) = (socket.listen(16)?, Arc::<Counts>::default());
    let started = (listener.local_addr()?, counts.clone());
    faults.cuts.sort_by(|a, b| b.cmp(a));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let served = if faults.refusals > 0 {
                faults.refusals -= 1;
                refuse(client).await
            } else {
                forward(client, server, faults.cuts.pop().unwrap_or(u64::MAX), &counts).await
            };
            served.unwrap_or_else(|error| eprintln!("relay: {error}"));
        }
    });
    Ok(started)
}

async fn refuse(client: TcpStream) -> io::Result<()> {
    let mut client = BufReader::with_capacity(BUFFER, client);
    while client.read_line(&mut String::new()).await? > 2 {}
    io::copy_buf(&mut (&mut client).take(SIZE), &mut io::sink()).await?;
    client.write_all(b"HTTP/1.1 503 Busy\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").await
}

async fn forward(
    mut client: TcpStream,
    server: SocketAddr,
    cut: u64,
    counts: &Counts,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let ((from_client, mut to_client), (from_server, mut to_server)) =
        (client.split(), server.split());
    let mut from_client = BufReader::with_capacity(BUFFER, from_client);
    let down = async {
        let (mut rest, mut buffer) = (from_server.take(cut - counts.get().1), vec![0; BUFFER]);
        while let len @ 1.. = rest.read(&mut buffer).await? {
            counts.bytes.fetch_add(len as u64, Relaxed);
            to_client.write_all(&buffer[..len]).await?;
        }
        io::Result::Ok(rest.limit() == 0)
    };
    let is_cut = tokio::select! {
        is_cut = down => is_cut?,
        closed = io::copy_buf(&mut from_client, &mut to_server) => closed.map(|_| false)?,
    };
    // Every other cut is a reset, and the rest are orderly closes.
    if is_cut && counts.cuts.fetch_add(1, Relaxed).is_multiple_of(2) {
        client.set_zero_linger()?;
    }
    Ok(())
}
