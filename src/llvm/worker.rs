//! Runs LLVM in a forked process, for input that can make it crash, exit or exhaust resources.

use super::Llvm;
use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process, setrlimit, waitpid,
};
use rustix::{io::retry_on_intr, param::page_size};
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// How long a cached worker is kept without a request. It holds a copy-on-write snapshot of this process.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The interval at which a busy worker's CPU time is checked for progress.
const PROGRESS_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// A forked process that serves requests, until one fails or it is dropped.
pub struct Worker {
    /// `None` once it has been reaped.
    process: Option<Pid>,
    /// The process that started it. A fork of that one must start its own.
    owner: u32,
    socket: UnixStream,
    /// Its stdout and stderr.
    output: File,
}

fn send(socket: &UnixStream, message: &[&[u8]]) -> io::Result<()> {
    let length = message.iter().map(|chunk| chunk.len() as u64).sum::<u64>().to_le_bytes();
    for mut chunk in std::iter::once(&length[..]).chain(message.iter().copied()) {
        while !chunk.is_empty() {
            // SAFETY: the bytes are valid for the length. An embedding program may not ignore SIGPIPE.
            let sent = unsafe {
                libc::send(socket.as_raw_fd(), chunk.as_ptr().cast(), chunk.len(), libc::MSG_NOSIGNAL)
            };
            match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
                Ok(sent) => chunk = &chunk[sent..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

/// Reads a message. Each time that the socket times out, `keep_waiting` decides.
fn receive(mut socket: &UnixStream, mut keep_waiting: impl FnMut() -> bool) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    while let Err(error) = socket.read_exact(&mut length) {
        if error.kind() != ErrorKind::WouldBlock || !keep_waiting() {
            return Err(error);
        }
    }
    let (length, mut message) = (u64::from_le_bytes(length), Vec::new());
    socket.take(length).read_to_end(&mut message)?;
    if message.len() as u64 == length { Ok(message) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn exit_child() -> ! {
    // SAFETY: it runs none of the parent's exit handlers.
    unsafe { libc::_exit(1) }
}

extern "C" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    unsafe { libc::write(2, reason.cast(), CStr::from_ptr(reason).count_bytes()) };
    exit_child()
}

/// Closes the inherited file descriptors and resets the signal handlers in a new worker.
///
/// # Safety
/// This is the forked process, and it uses no file of the parent's again.
unsafe fn isolate(socket: &UnixStream, output: &File) -> UnixStream {
    // SAFETY: the caller's contract.
    unsafe {
        let [socket, output] =
            [socket.as_raw_fd(), output.as_raw_fd()].map(|fd| libc::fcntl(fd, libc::F_DUPFD, 3));
        for (from, to) in [(socket, 0), (output, 1), (output, 2)] {
            libc::dup2(from, to);
        }
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
        llvm_sys::error_handling::LLVMInstallFatalErrorHandler(Some(on_fatal_error));
        UnixStream::from_raw_fd(0)
    }
}

fn get_cpu_time(process: libc::pid_t) -> Option<(i64, i64)> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both write to our variables.
    let known = unsafe {
        libc::clock_getcpuclockid(process, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    known.then_some((time.tv_sec, time.tv_nsec))
}

impl Worker {
    fn start(_: Llvm, serve: &dyn Fn(&[u8]) -> Result<Vec<u8>>) -> Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PROGRESS_CHECK_INTERVAL))?;
        let output = File::from(memfd_create(c"llvm", MemfdFlags::CLOEXEC)?);
        // SAFETY: the copy uses malloc, which survives a fork, and LLVM, and it never returns. If another
        // thread held a lock that it needs, `exchange` detects the stall.
        let process = unsafe { libc::fork() };
        ensure!(process >= 0, io::Error::last_os_error());
        if process > 0 {
            return Ok(Self { process: Pid::from_raw(process), owner: std::process::id(), socket, output });
        }
        let serve_all = std::panic::AssertUnwindSafe(|| -> io::Result<()> {
            // SAFETY: this is the forked process.
            let socket = unsafe { isolate(&child_socket, &output) };
            loop {
                match serve(&receive(&socket, || false)?) {
                    Ok(response) => send(&socket, &[&response, &[1]])?,
                    Err(error) => return send(&socket, &[format!("{error:#}").as_bytes(), &[0]]),
                }
            }
        });
        std::panic::catch_unwind(serve_all).ok();
        exit_child()
    }

    fn exchange(&self, request: &[&[u8]]) -> io::Result<Vec<u8>> {
        send(&self.socket, request)?;
        let mut last = None;
        receive(&self.socket, || {
            let now = get_cpu_time(Pid::as_raw(self.process));
            std::mem::replace(&mut last, now) != now
        })
    }

    fn read_child_output(&mut self) -> String {
        let mut text = Vec::new();
        self.output.rewind().and_then(|()| (&self.output).take(2000).read_to_end(&mut text)).ok();
        String::from_utf8_lossy(&text).trim().to_owned()
    }

    /// The answer of `serve` in `worker`, which is started if need be, and kept for the next request.
    ///
    /// `serve` must not allocate Julia objects, or wait for another thread.
    pub fn request(
        worker: &mut Option<Self>,
        llvm: Llvm,
        serve: &dyn Fn(&[u8]) -> Result<Vec<u8>>,
        request: &[&[u8]],
    ) -> Result<Vec<u8>> {
        for _ in 0..4 {
            let cached = worker.take().filter(|cached| cached.owner == std::process::id());
            let is_fresh = cached.is_none();
            let mut current = cached.map_or_else(|| Self::start(llvm, serve), Ok).context("cannot fork")?;
            match current.exchange(request) {
                Ok(mut response) => {
                    ensure!(response.pop() == Some(1), "{}", String::from_utf8_lossy(&response));
                    *worker = Some(current);
                    return Ok(response);
                }
                // Retries: a cached worker may have been killed, and a stalled one inherited a held lock.
                Err(error) if !is_fresh || error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => match (&*current.read_child_output(), current.terminate()) {
                    ("", Some(signal)) => bail!("LLVM worker was terminated by signal {signal}"),
                    ("", None) => bail!("LLVM worker terminated without a response"),
                    (output, _) => bail!("LLVM worker exited with a fatal error: {output}"),
                },
            }
        }
        bail!("LLVM worker made no progress for {PROGRESS_CHECK_INTERVAL:?} in each of 4 attempts")
    }

    /// Sets the worker's resource limits to its current usage plus `bytes` and `seconds`.
    pub fn limit(bytes: u64, seconds: u64) -> Result<()> {
        let sizes = std::fs::read_to_string("/proc/self/statm")?;
        let pages: u64 = sizes.split(' ').next().unwrap_or_default().parse()?;
        let used = get_cpu_time(0).map_or(0, |(seconds, _)| seconds as u64);
        for (resource, limit) in
            [(Resource::As, pages * page_size() as u64 + bytes), (Resource::Cpu, used + seconds)]
        {
            let maximum = getrlimit(resource).maximum;
            setrlimit(resource, Rlimit { current: Some(limit.min(maximum.unwrap_or(u64::MAX))), maximum })
                .ok();
        }
        Ok(())
    }

    /// Kills and reaps the process. Returns the signal that had terminated it, which is unknown if the host
    /// ignores `SIGCHLD` or reaps children itself.
    fn terminate(&mut self) -> Option<i32> {
        let process = self.process.take().filter(|_| self.owner == std::process::id())?;
        // The first wait fails if the ID no longer belongs to a child.
        let (_, status) = waitpid(Some(process), WaitOptions::NOHANG).ok()?.or_else(|| {
            kill_process(process, Signal::KILL).ok()?;
            retry_on_intr(|| waitpid(Some(process), WaitOptions::empty())).ok()?
        })?;
        status.terminating_signal()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.terminate();
    }
}

struct CacheState {
    worker: Option<Worker>,
    expiry: Instant,
    /// The process in which the timer thread runs. A fork has no such thread.
    timer_owner: u32,
}

/// Keeps a worker between requests. A timer thread kills and reaps it after [`IDLE_TIMEOUT`].
#[derive(Default)]
pub struct WorkerCache(Mutex<Option<CacheState>>);

impl WorkerCache {
    /// As [`Worker::request`], with the cached worker. Every call passes an equivalent `serve`.
    pub fn request(
        &'static self,
        llvm: Llvm,
        serve: &dyn Fn(&[u8]) -> Result<Vec<u8>>,
        request: &[&[u8]],
    ) -> Result<Vec<u8>> {
        let mut guard = self.0.lock();
        let previous = guard.take().filter(|state| state.timer_owner == std::process::id());
        let has_timer = previous.is_some();
        let mut worker = previous.and_then(|state| state.worker);
        let response = Worker::request(&mut worker, llvm, serve, request);
        if has_timer || std::thread::Builder::new().spawn(|| self.run_timer()).is_ok() {
            *guard = Some(CacheState {
                worker,
                expiry: Instant::now() + IDLE_TIMEOUT,
                timer_owner: std::process::id(),
            });
        }
        response
    }

    fn run_timer(&self) {
        loop {
            let mut guard = self.0.lock();
            let Some(remaining) =
                guard.as_ref().and_then(|it| it.expiry.checked_duration_since(Instant::now()))
            else {
                *guard = None;
                return;
            };
            drop(guard);
            std::thread::sleep(remaining);
        }
    }
}
