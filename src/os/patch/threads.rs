//! Waits until every other thread has left the few instructions that it may have been executing.

use std::time::{Duration, Instant};

/// The CPU time in which a thread has certainly executed a few instructions.
const CPU_TIME_THRESHOLD: Duration = Duration::from_micros(100);
/// How long to wait for a thread that is neither runnable nor sleeping, as in uninterruptible I/O.
const STALL_TIMEOUT: Duration = Duration::from_millis(100);

/// `None` once the thread has ended.
fn get_cpu_time(thread: i32) -> Option<Duration> {
    // The kernel's `MAKE_THREAD_CPUCLOCK(thread, CPUCLOCK_SCHED)`.
    let clock = (!thread << 3) | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes `time`.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
        .then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

fn get_state(thread: i32) -> Option<u8> {
    let status = std::fs::read(format!("/proc/self/task/{thread}/stat")).ok()?;
    status.get(status.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

/// Returns once each other thread has used [`CPU_TIME_THRESHOLD`], or has been seen sleeping in a system call.
pub fn wait_for_progress() {
    let own_id = rustix::thread::gettid().as_raw_pid();
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let threads =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|&id| id != own_id);
    let mut pending: Vec<_> = threads.filter_map(|thread| Some((thread, get_cpu_time(thread)?))).collect();
    let start = Instant::now();
    loop {
        pending.retain(|&(thread, before)| {
            get_cpu_time(thread).is_some_and(|now| now < before + CPU_TIME_THRESHOLD)
                && match get_state(thread) {
                    Some(b'R') => true,
                    Some(b'S' | b'Z' | b'X') | None => false,
                    Some(_) => start.elapsed() < STALL_TIMEOUT,
                }
        });
        if pending.is_empty() {
            return;
        }
        std::thread::sleep(CPU_TIME_THRESHOLD / 2);
    }
}
