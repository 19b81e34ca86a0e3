//! Finds the foreign objects that Julia's image writer reaches, by running it in a forked process.
//!
//! Only the writer knows its roots and what it prunes. In the child, `jl_is_foreign_type` always returns 0. The writer
//! then copies each foreign object with one `ios_write` directly after that query, which gives the object's address.

use super::code_constants::is_code_type;
use crate::host::sys::*;
use crate::host::{GcDisableGuard, Value};
use crate::os::patch::redirect;
use anyhow::{Context, Result, bail, ensure};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

// The child sends words: the address of each instance, and these. The last word is its result. The exit status cannot
// be used, since the program may ignore SIGCHLD or reap children itself.
const HEARTBEAT: usize = 0;
const FINISHED: usize = 1;
const WRITER_THREW: usize = 2;

/// The number of hook calls between two heartbeats.
const HEARTBEAT_INTERVAL: usize = 1 << 14;
/// Overrides [`DEFAULT_TIMEOUT`], in seconds.
const TIMEOUT_VARIABLE: &str = "STATICDATA_SHIM_DRY_RUN_TIMEOUT";
/// How long the child may send nothing. Its total time is not limited.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

thread_local! {
    /// Set in the child, which has this one thread.
    static PARENT_SOCKET: RefCell<Option<BufWriter<UnixStream>>> = const { RefCell::new(None) };
    static HOOK_CALL_COUNT: Cell<usize> = const { Cell::new(0) };
    /// The argument of the latest `jl_is_foreign_type` call, if it is a foreign type or a type of code.
    static QUERIED_TYPE: Cell<Option<Value>> = const { Cell::new(None) };
}

fn exit_child(status: c_int) -> ! {
    // SAFETY: it exits without running the parent's exit handlers.
    unsafe { libc::_exit(status) }
}

/// Sends `word` to the parent. Only addresses are buffered.
fn send_word(word: usize) {
    let send = |socket: &mut Option<BufWriter<_>>| {
        let socket = socket.as_mut()?;
        socket.write_all(&word.to_ne_bytes()).ok()?;
        if word <= WRITER_THREW { socket.flush().ok() } else { Some(()) }
    };
    PARENT_SOCKET.with_borrow_mut(send).unwrap_or_else(|| exit_child(1));
}

fn record_progress() {
    if HOOK_CALL_COUNT.replace(HOOK_CALL_COUNT.get() + 1).is_multiple_of(HEARTBEAT_INTERVAL) {
        send_word(HEARTBEAT);
    }
}

unsafe extern "C" fn is_foreign_type(datatype: *mut c_void) -> c_int {
    // SAFETY: the writer passes a type.
    let Some(datatype) = (unsafe { Value::from_raw(datatype) }) else { return 0 };
    record_progress();
    QUERIED_TYPE.set((datatype.as_foreign_type().is_some() || is_code_type(datatype)).then_some(datatype));
    0
}

unsafe extern "C" fn stream_write(stream: *mut c_void, bytes: *mut u8, count: usize) -> usize {
    record_progress();
    // 1.12 also queries types while it queues objects. The next `bytes` are then not an object, but are still preceded
    // by readable memory.
    // SAFETY: only the word before `bytes` is read.
    if let (Some(datatype), Some(object)) = (QUERIED_TYPE.take(), unsafe { Value::from_raw(bytes) })
        && bytes.cast::<usize>().is_aligned()
        && object.tag() == datatype.address()
    {
        send_word(object.address());
    }
    // SAFETY: the arguments are the caller's.
    unsafe { STREAM_WRITE.original()(stream, bytes, count) }
}

/// Keeps the program's `atexit` hooks from running in the child too.
extern "C" fn at_exit(_status: c_int) {
    send_word(WRITER_THREW);
    exit_child(0)
}

pub fn is_child() -> bool {
    PARENT_SOCKET.with_borrow(Option::is_some)
}

/// Ends the child. Called once the writer has serialized every object.
pub(in crate::host) fn exit_if_child() {
    if is_child() {
        send_word(FINISHED);
        exit_child(0)
    }
}

fn get_timeout() -> Result<Duration> {
    let Some(text) = std::env::var_os(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.to_str().and_then(|text| text.parse().ok()).filter(|&seconds| seconds > 0);
    seconds
        .map(Duration::from_secs)
        .with_context(|| format!("{TIMEOUT_VARIABLE} is {text:?}, not a positive integer"))
}

pub enum DryRunResult {
    /// This is the child, which must now return to the writer.
    Child,
    /// The foreign objects, `Method`s and `CodeInstance`s that the writer reaches.
    Reached(Vec<Value>),
    /// The writer threw an exception, which it will throw again in the parent.
    WriterFails,
}

/// Forks. Call it from the callback of [`crate::host::run_writer`], with GC disabled.
pub fn find_boundary_objects(_gc: &GcDisableGuard) -> Result<DryRunResult> {
    let detours = [
        IS_FOREIGN_TYPE.plan_detour(is_foreign_type)?,
        STREAM_WRITE.plan_detour(stream_write)?,
        AT_EXIT.plan_detour(at_exit)?,
    ];
    let (timeout, (socket, child_socket)) = (get_timeout()?, UnixStream::pair()?);
    socket.set_read_timeout(Some(timeout))?;
    let stderr = File::from(rustix::fs::memfd_create(c"dry-run-stderr", rustix::fs::MemfdFlags::CLOEXEC)?);
    // SAFETY: Julia's other threads are idle by now, and the child only serializes into memory.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "cannot fork the dry run: {}", std::io::Error::last_os_error());
    if let Some(child) = Pid::from_raw(child) {
        drop(child_socket);
        return wait_for_child(child, socket, stderr, timeout);
    }
    // SAFETY: both descriptors are open.
    unsafe { libc::dup2(stderr.as_raw_fd(), libc::STDERR_FILENO) };
    process::set_parent_process_death_signal(Some(Signal::KILL)).ok();
    PARENT_SOCKET.set(Some(BufWriter::with_capacity(1 << 16, child_socket)));
    if let Err(error) = redirect(&detours) {
        writeln!(&stderr, "{error:#}").ok();
        exit_child(1)
    }
    Ok(DryRunResult::Child)
}

fn wait_for_child(
    child: Pid,
    mut socket: UnixStream,
    mut stderr: File,
    timeout: Duration,
) -> Result<DryRunResult> {
    let mut bytes = Vec::new();
    let received = socket.read_to_end(&mut bytes);
    let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(usize::from_ne_bytes));
    // Without an end of file or a result, the child is still running, so its ID has not been reused.
    if received.is_err() && !matches!(words.last(), Some(&(FINISHED | WRITER_THREW))) {
        process::kill_process(child, Signal::KILL).ok();
    }
    // This fails if the kernel or the program has reaped the child.
    let status = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty())).ok().flatten();
    let cause = match (words.split_last(), received) {
        (Some((&FINISHED, addresses)), _) => {
            // SAFETY: the child had the same objects at the same addresses. `HEARTBEAT` is null.
            let to_value = |&address| unsafe { Value::from_raw(address as *mut u8) };
            return Ok(DryRunResult::Reached(addresses.iter().filter_map(to_value).collect()));
        }
        (Some((&WRITER_THREW, _)), _) => return Ok(DryRunResult::WriterFails),
        (_, Err(error)) if error.kind() == ErrorKind::WouldBlock => {
            format!("made no progress for {} s ({TIMEOUT_VARIABLE} sets this timeout)", timeout.as_secs())
        }
        (_, Err(error)) => format!("cannot be read: {error}"),
        _ => match status.and_then(|(_, status)| status.terminating_signal()) {
            Some(signal) => format!("was terminated by signal {signal}"),
            None => "exited without a result".to_owned(),
        },
    };
    let mut output = Vec::new();
    stderr.rewind().and_then(|()| stderr.take(1 << 16).read_to_end(&mut output)).ok();
    let separator = if output.is_empty() { "" } else { ". Its standard error:\n" };
    let output = String::from_utf8_lossy(output.trim_ascii_end());
    bail!("the dry run of Julia's image writer, which finds foreign objects, {cause}{separator}{output}")
}
