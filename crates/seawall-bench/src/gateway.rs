//! The `gateway` binary as a child process.

use std::{
    env,
    io::{BufRead, BufReader},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use seawall::BoxError;

/// Builds the gateway in this program's profile, and gives its path.
pub fn build() -> Result<PathBuf, BoxError> {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let status = Command::new(env!("CARGO"))
        .args(["build", "--package", "seawall-examples", "--bin", "gateway", "--profile", profile])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status()?;
    if !status.success() {
        return Err("the gateway did not build".into());
    }
    Ok(env::current_exe()?.with_file_name(format!("gateway{}", env::consts::EXE_SUFFIX)))
}

/// A gateway on a free loopback port. Dropping it ends the process.
#[derive(Debug)]
pub struct Gateway {
    /// Where it listens.
    pub address: SocketAddr,
    process: Child,
}

impl Gateway {
    /// Starts `command` in front of `upstream`, and waits until it listens.
    pub fn start(mut command: Command, upstream: SocketAddr) -> Result<Self, BoxError> {
        // Each call in flight over HTTP/1.1 takes two sockets, here and in the child.
        rlimit::increase_nofile_limit(16_384)?;
        let process = command
            .args(["--listen", "127.0.0.1:0", "--upstream", &format!("http://{upstream}")])
            .env("RUST_LOG", "off")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| format!("{}: {error}", command.get_program().display()))?;
        let mut gateway = Self { address: upstream, process };
        let mut line = String::new();
        if let Some(stdout) = &mut gateway.process.stdout {
            BufReader::new(stdout).read_line(&mut line)?;
        }
        match line.trim().strip_prefix("listening on ") {
            Some(address) => gateway.address = address.parse()?,
            None => return Err(format!("the gateway did not start: {}", gateway.stop()).into()),
        }
        Ok(gateway)
    }

    /// The process's id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Ends the process, and gives its `stderr`. Its log is off, so only a panic or an exit is there.
    pub fn stop(&mut self) -> String {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let stderr = self.process.stderr.take().map(std::io::read_to_string);
        stderr.and_then(Result::ok).unwrap_or_default()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop();
    }
}
