//! Stands for the name that leads to Redis, and for the distance to it.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;

pub(crate) struct Proxy {
    port: u16,
    target: Arc<AtomicU16>,
}

impl Proxy {
    /// Forwards to `server`, and holds back each of its answers for `delay`.
    pub(crate) async fn start(server: &Server, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let target = Arc::new(AtomicU16::new(server.port));
        let current = target.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, current.load(Relaxed), delay));
            }
        });
        Self { port, target }
    }

    /// Sends new connections to `server`, and leaves the open ones where they are.
    pub(crate) fn point_to(&self, server: &Server) {
        self.target.store(server.port, Relaxed);
    }

    pub(crate) fn link(&self) -> Redis {
        let url = format!("redis://:hunter2@127.0.0.1:{}", self.port);
        RedisConfig::default().url(url).timeout(ms(1000)).build().unwrap()
    }
}

async fn forward(client: TcpStream, port: u16, delay: Duration) -> io::Result<()> {
    let (mut from_server, mut to_server) =
        TcpStream::connect(("127.0.0.1", port)).await?.into_split();
    let (mut from_client, mut to_client) = client.into_split();
    let answers = async {
        let mut buffer = vec![0; 1 << 16];
        while let len @ 1.. = from_server.read(&mut buffer).await? {
            sleep(delay).await;
            to_client.write_all(&buffer[..len]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = answers => ended,
    }
}
