//! Child processes, ports and folders that cannot outlive the test, even one that is killed.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Becomes the program, beside a guard that kills the process group once standard input closes.
/// The kernel closes that pipe however the test ends.
const GUARDED: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;

/// Finds a program on `PATH`, or where `hack/tools` installs it.
pub fn tool(name: &str) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let installed = cache
        .iter()
        .flat_map(|cache| ["tenon/tools/bin", "tenon/venv/bin", "tenon/debian/usr/bin"].map(|bin| cache.join(bin)));
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(installed)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not installed; run hack/tools"))
}

/// A program running in the background. Dropping it kills it.
pub struct Process {
    child: Child,
    log: PathBuf,
    _lifeline: Option<ChildStdin>,
}

impl Process {
    /// Starts `command` with only `PATH` and its own variables, appending its output to `log`.
    pub fn spawn(command: &Command, log: &Path) -> Self {
        let output = || File::options().create(true).append(true).open(log).expect("open the log");
        let mut child = Command::new("sh")
            .args(["-c", GUARDED, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output())
            .stderr(output())
            .spawn()
            .expect("start sh");
        Self { _lifeline: child.stdin.take(), child, log: log.to_owned() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that the program has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll the child")
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("the process behind {} ended with {status}:\n{}", self.log.display(), tail(&self.log(), 30));
        }
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        // Either fails only when the child is gone already.
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        self.signal(Signal::SIGTERM);
    }

    /// Freezes the process, as a long pause or a lost network would.
    pub fn pause(&mut self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may be another process's.
        if self.exit_status().is_none() {
            kill(Pid::from_raw(self.id().cast_signed()), signal).expect("signal the child");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, provided that the command succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a short command to its end.
pub fn run(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A loopback TCP port that stays ours while the server on it restarts.
pub struct Port {
    pub number: u16,
    /// Tests claim a TCP port by holding the UDP port of the same number.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Below the range from which the kernel serves outgoing connections.
        let candidates = std::iter::repeat_with(|| rand::random_range(15_000..30_000)).take(1000);
        candidates.filter_map(Self::claim).next().expect("a free loopback port")
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _claim: claim })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number)
    }
}

/// A temporary folder, in memory where the system offers that, since etcd syncs every write.
pub(crate) struct Scratch {
    pub(crate) path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let mut builder = tempfile::Builder::new();
        builder.prefix("tenon-");
        let path = builder.tempdir_in("/dev/shm").or_else(|_| builder.tempdir()).expect("a temporary folder").keep();
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }"#])
            .arg(&path)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("start sh");
        Self { path, janitor }
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path.join(name);
        fs::write(&path, content).expect("write to the temporary folder");
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the janitor's input, which sets it to work.
        self.janitor.wait().ok();
    }
}

pub(crate) fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[tokio::test]
    async fn a_child_dies_when_its_parent_can_no_longer_end_it() {
        let scratch = Scratch::new();
        let mut process = Process::spawn(Command::new("sleep").arg("600"), &scratch.path.join("log"));
        process.assert_running();
        // All that a killed parent does is to close its files.
        process._lifeline = None;
        let status = crate::eventually("the child has ended", async || process.exit_status()).await;
        assert_eq!(status.signal(), Some(9));
    }
}
