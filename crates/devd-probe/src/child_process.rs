//! Runs a child process with a timeout, and kills it and its descendants if this process dies.
//!
//! No destructor or signal handler runs on SIGKILL, and a library must not install handlers, so
//! a watchdog process does the cleanup. It is `/bin/sh` because the current executable may be a
//! Python interpreter, and `fork` without `exec` is unsafe in a process that has loaded CUDA.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use devd_core::text::format_size;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{Pid, Signal, kill_process_group};

/// Interval at which the watchdog checks whether it has been reparented.
const PARENT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Time allowed for the watchdog to kill the process tree.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Reads the child's PID from stdin, then waits for `kill`, for its parent to die, or for `$1`
/// reads to fail. It uses only shell built-ins.
///
/// Stdin is a socket with a receive timeout, so a failed read is either a poll tick or EOF. EOF
/// alone would miss the death of a parent whose forked workers inherited the socket.
/// Every target is found before any is signaled, since a parent's death hides its children. None
/// is stopped first: the kernel sends SIGHUP to an orphaned group that has a stopped member.
const WATCHDOG_SCRIPT: &str = r#"
trap '' HUP INT TERM
targets=
add_tree() {
    targets="$targets -$1 $1"
    for file in /proc/"$1"/task/*/children; do
        children=
        read -r children <"$file"
        for pid in $children; do add_tree "$pid"; done
    done
}
read -r _ _ _ original_parent _ </proc/self/stat
parent=$original_parent polls=$1 child=
while [ "$parent" = "$original_parent" ] && [ "$polls" -gt 0 ]; do
    if read -r line; then
        [ "$line" = kill ] && break
        child=$line
    else
        polls=$((polls - 1))
        read -r _ _ _ parent _ </proc/self/stat
    fi
done
[ -z "$child" ] || add_tree "$child"
for stat in /proc/[0-9]*/stat; do
    read -r line <"$stat" || continue
    set -- ${line##*) }
    [ "$3" = $$ ] && [ "${line%% *}" != $$ ] && add_tree "${line%% *}"
done
[ -z "$targets" ] || kill -s KILL -- $targets
kill -s KILL 0
"#;

/// The reason that a child process produced no exit status.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum ChildError {
    #[error("cannot start the process: {0}")]
    Spawn(#[source] io::Error),
    #[error("the process did not finish within {0:?}")]
    Timeout(Duration),
    #[error("the output exceeds the limit of {}", format_size(*.0))]
    OutputTooLarge(u64),
    #[error("cannot read the process's output or exit status: {0}")]
    Io(#[from] io::Error),
}

/// Runs `command` with no stdin, and collects at most `max_output_bytes` from each of stdout
/// and stderr. Its process group is killed before this returns. On an error, or if this process
/// dies, so are its descendants in other groups.
pub fn run_command(
    mut command: Command,
    timeout: Duration,
    max_output_bytes: u64,
) -> Result<Output, ChildError> {
    let mut watchdog = match Watchdog::spawn(timeout) {
        Ok(watchdog) => Some(watchdog),
        // An image without a shell can still run a binary, with only the timeout enforced.
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(ChildError::Spawn(error)),
    };
    command.process_group(watchdog.as_ref().map_or(0, |watchdog| watchdog.process.id() as i32));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(ChildError::Spawn)?;
    if let Some(watchdog) = &watchdog {
        watchdog.send_line(&child.id().to_string());
    }

    let result = collect_output(&mut child, timeout, max_output_bytes);
    if result.is_err() {
        match &mut watchdog {
            Some(watchdog) => watchdog.kill_process_tree(),
            None => _ = kill_process_group(Pid::from_child(&child), Signal::KILL),
        }
        let _ = child.kill();
    }
    drop(watchdog);
    let _ = child.wait();
    result
}

/// The leader of the child's process group. Dropping it kills the group.
struct Watchdog {
    process: Child,
    socket: UnixStream,
}

impl Watchdog {
    fn spawn(timeout: Duration) -> io::Result<Self> {
        let (socket, stdin) = UnixStream::pair()?;
        stdin.set_read_timeout(Some(PARENT_POLL_INTERVAL))?;
        socket.set_read_timeout(Some(CLEANUP_TIMEOUT))?;
        let lifetime = timeout.saturating_add(2 * CLEANUP_TIMEOUT);
        let max_polls = lifetime.div_duration_f64(PARENT_POLL_INTERVAL) as i32;
        let process = Command::new("/bin/sh")
            .args(["-c", WATCHDOG_SCRIPT, "devd-watchdog", &max_polls.to_string()])
            .env_clear()
            .stdin(OwnedFd::from(stdin))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { process, socket })
    }

    /// A send error means that the watchdog has exited, which `drop` handles.
    fn send_line(&self, line: &str) {
        let _ =
            rustix::net::send(&self.socket, format!("{line}\n").as_bytes(), SendFlags::NOSIGNAL);
    }

    fn kill_process_tree(&mut self) {
        self.send_line("kill");
        // EOF marks the watchdog's exit.
        let _ = self.socket.read_to_end(&mut Vec::new());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // The group ID cannot have been reused, because its leader has not been reaped.
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}

struct OutputPipe {
    /// `None` after EOF.
    fd: Option<OwnedFd>,
    bytes: Vec<u8>,
}

impl OutputPipe {
    fn new(fd: Option<impl Into<OwnedFd>>) -> Self {
        Self { fd: fd.map(Into::into), bytes: Vec::new() }
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let Some(fd) = &self.fd else { return Ok(()) };
        let mut buffer = [0; 16 << 10];
        match rustix::io::retry_on_intr(|| rustix::io::read(fd, &mut buffer))? {
            0 => self.fd = None,
            length => self.bytes.extend(&buffer[..length]),
        }
        Ok(())
    }
}

fn collect_output(
    child: &mut Child,
    timeout: Duration,
    max_output_bytes: u64,
) -> Result<Output, ChildError> {
    let start = Instant::now();
    let mut pipes = [OutputPipe::new(child.stdout.take()), OutputPipe::new(child.stderr.take())];
    loop {
        let is_open = pipes.iter().any(|pipe| pipe.fd.is_some());
        if !is_open && let Some(status) = child.try_wait()? {
            let [stdout, stderr] = pipes.map(|pipe| pipe.bytes);
            return Ok(Output { status, stdout, stderr });
        }
        let remaining = timeout.checked_sub(start.elapsed()).ok_or(ChildError::Timeout(timeout))?;
        let poll_timeout = if is_open { remaining } else { Duration::from_millis(1) };
        let mut poll_fds: Vec<PollFd<'_>> = pipes
            .iter()
            .flat_map(|pipe| &pipe.fd)
            .map(|fd| PollFd::new(fd, PollFlags::IN))
            .collect();
        match poll(&mut poll_fds, Timespec::try_from(poll_timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(ChildError::Io(error.into())),
        }
        let readiness: Vec<bool> = poll_fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (pipe, is_ready) in pipes.iter_mut().filter(|pipe| pipe.fd.is_some()).zip(readiness) {
            if is_ready {
                pipe.read_chunk()?;
            }
            if pipe.bytes.len() as u64 > max_output_bytes {
                return Err(ChildError::OutputTooLarge(max_output_bytes));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test keeps the socket open, as a forked Python worker would.
    #[test]
    fn watchdog_detects_parent_death_without_eof() {
        let (mut socket, stdin) = UnixStream::pair().unwrap();
        stdin.set_read_timeout(Some(PARENT_POLL_INTERVAL)).unwrap();
        let mut parent = Command::new("/bin/sh")
            .args(["-c", r#"/bin/sh -c "$0" watchdog 400; :"#, WATCHDOG_SCRIPT])
            .stdin(OwnedFd::from(stdin.try_clone().unwrap()))
            .process_group(0)
            .spawn()
            .unwrap();
        // Once the watchdog consumes a line, it has recorded its parent.
        rustix::io::write(&socket, b"\n").unwrap();
        while rustix::io::ioctl_fionread(&stdin).unwrap() > 0 {
            std::thread::sleep(Duration::from_millis(10));
        }
        drop(stdin);
        parent.kill().unwrap();
        parent.wait().unwrap();
        socket.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}
