//! Runs devd as a child process, and allocates addresses for tasks that are up or down.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::wait::{TEST_TIMEOUT, wait_until};

/// Splits a command line at spaces that are outside single quotes.
fn split_arguments(line: &str) -> Vec<&str> {
    let parts = line.split('\'').enumerate();
    parts
        .flat_map(
            |(index, part)| {
                if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
            },
        )
        .collect()
}

/// Builds a `devd` command with an empty environment. `DEVD` overrides the binary under test.
pub(crate) fn build_command(line: &str) -> Command {
    let binary = std::env::var_os("DEVD").unwrap_or(env!("CARGO_BIN_EXE_devd-e2e").into());
    let mut command = Command::new(binary);
    command
        .args(split_arguments(line))
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub(crate) struct CommandOutput {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl CommandOutput {
    /// Asserts the exit code, and parses stdout.
    #[track_caller]
    pub(crate) fn parse_json(&self, code: i32) -> Value {
        serde_json::from_str(&self.assert_exit_code(code).stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_exit_code(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }
}

impl From<std::process::Output> for CommandOutput {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

pub(crate) fn run_command(command: &mut Command) -> CommandOutput {
    command.output().unwrap().into()
}

pub(crate) fn run_devd(line: &str) -> CommandOutput {
    run_command(&mut build_command(line))
}

/// A process that is killed when dropped.
pub(crate) struct Daemon {
    pub(crate) child: Child,
    pub(crate) address: String,
    stdout_lines: mpsc::Receiver<String>,
    log: Arc<Mutex<String>>,
}

impl Daemon {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (
            BufReader::new(child.stdout.take().unwrap()),
            BufReader::new(child.stderr.take().unwrap()),
        );
        let ((sender, stdout_lines), log) = (mpsc::channel(), Arc::<Mutex<String>>::default());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let shared_log = log.clone();
        std::thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .for_each(|line| *shared_log.lock().unwrap() += &(line + "\n"))
        });
        Self { child, address: String::new(), stdout_lines, log }
    }

    /// Starts a server, and waits until it is ready.
    pub(crate) fn spawn_server(command: &mut Command) -> Self {
        let mut daemon = Self::spawn(command);
        daemon.address = daemon.read_line().strip_prefix("listening on ").unwrap().to_owned();
        daemon
    }

    pub(crate) fn serve(line: &str) -> Self {
        Self::spawn_server(&mut build_command(line))
    }

    #[track_caller]
    pub(crate) fn read_line(&self) -> String {
        self.stdout_lines
            .recv_timeout(TEST_TIMEOUT)
            .unwrap_or_else(|error| panic!("{error}: {}", self.log.lock().unwrap()))
    }

    /// Skips watch events until one has the type `kind`, and returns it.
    pub(crate) fn wait_for_event(&self, kind: &str) -> Value {
        std::iter::repeat_with(|| serde_json::from_str::<Value>(&self.read_line()).unwrap())
            .find(|event| event["event"] == kind)
            .unwrap()
    }

    /// Waits for a log line that contains `part`, and returns the first one.
    pub(crate) fn wait_for_log(&self, part: &str) -> String {
        wait_until(part, || self.find_log_line(part))
    }

    /// The first line logged so far that contains `part`.
    pub(crate) fn find_log_line(&self, part: &str) -> Option<String> {
        self.log.lock().unwrap().lines().find(|line| line.contains(part)).map(String::from)
    }

    /// Sends SIGTERM, and returns the exit code.
    pub(crate) fn terminate(&mut self) -> Option<i32> {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        wait_until("exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns a unique loopback address: the IP derives from the process ID, and the port is below
/// the ephemeral range. A test can use it in a cluster spec before binding it, and can rebind it.
pub(crate) fn allocate_address() -> SocketAddr {
    static NEXT_PORT_OFFSET: AtomicU16 = AtomicU16::new(0);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    ([127, a + 1, b, c], 20_000 + NEXT_PORT_OFFSET.fetch_add(1, Ordering::Relaxed)).into()
}

pub(crate) fn allocate_refusing_address() -> SocketAddr {
    allocate_address()
}

/// Binds a listener whose connections complete the TCP handshake but never receive data.
pub(crate) fn bind_silent_listener() -> (TcpListener, SocketAddr) {
    let address = allocate_address();
    (TcpListener::bind(address).unwrap(), address)
}
