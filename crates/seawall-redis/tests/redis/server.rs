//! A `redis-server` of the test's own, on loopback.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

pub(crate) struct Server {
    pub(crate) port: u16,
    options: Vec<String>,
    process: Child,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with(free_port(), &[])
    }

    pub(crate) fn with(port: u16, options: &[&str]) -> Self {
        let options: Vec<_> = options.iter().map(ToString::to_string).collect();
        Self { port, process: spawn(port, &options), options }
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://:hunter2@127.0.0.1:{}", self.port)
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Starts it again on the same port, with what `SAVE` last wrote or else empty.
    pub(crate) fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.port, &self.options);
    }

    /// Sends `STOP` or `CONT`.
    pub(crate) fn signal(&self, signal: &str) {
        let command = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Where the server on `port` keeps its files. It is removed with the server.
pub(crate) fn directory(port: u16) -> PathBuf {
    let path = format!("{}/redis-{}-{port}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::create_dir_all(&path).unwrap();
    path.into()
}

fn spawn(port: u16, options: &[String]) -> Child {
    let mut process = Command::new("redis-server")
        .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
        .args(["--save", "", "--requirepass", "hunter2"])
        .args(options)
        .current_dir(directory(port))
        .stdout(Stdio::null())
        .spawn()
        .expect("redis-server is not installed");
    while ping(port).is_err() {
        assert_eq!(process.try_wait().unwrap(), None, "redis-server did not start");
        std::thread::sleep(Duration::from_millis(5));
    }
    process
}

/// Connecting is not enough: a process that is being forked may still hold `free_port`'s socket.
fn ping(port: u16) -> io::Result<()> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.write_all(b"PING\r\n")?;
    socket.read_exact(&mut [0])
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(directory(self.port));
    }
}
