//! An nginx that serves a temporary folder on loopback, and accepts uploads to it.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use seawall::BoxError;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    time::sleep,
};

pub(crate) struct Nginx {
    pub(crate) address: SocketAddr,
    _process: Child,
    folder: TempDir,
}

impl Nginx {
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let (folder, address) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
            http {{
                access_log off; sendfile on; client_max_body_size 0; {temporary}
                server {{ listen {address}; root files; dav_methods PUT; }}
            }}"
        );
        fs::create_dir(folder.path().join("files"))?;
        fs::write(folder.path().join("nginx.conf"), config)?;
        let mut command = Command::new("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let spawned = command.kill_on_drop(true).spawn();
        let mut process = spawned.map_err(|error| format!("cannot run nginx: {error}"))?;
        while TcpStream::connect(address).await.is_err() {
            if process.try_wait()?.is_some() {
                return Err("nginx did not start".into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(Self { address, _process: process, folder })
    }

    /// The folder that it serves.
    pub(crate) fn root(&self) -> PathBuf {
        self.folder.path().join("files")
    }
}
