//! Writes buffers in order, on another thread once they are large, while the caller fills the next one.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

/// The first buffer of this many bytes starts the worker thread.
const THREAD_THRESHOLD: usize = 256 << 10;
/// `push` waits for a buffer of this many bytes to be written and reuses it, which bounds the memory.
const REUSE_THRESHOLD: usize = 16 << 20;
const MAX_QUEUE_LENGTH: usize = 8;

struct Worker<T> {
    full_buffers: SyncSender<Vec<u8>>,
    empty_buffers: Receiver<Vec<u8>>,
    thread: JoinHandle<io::Result<T>>,
}

/// Owns its `target` until a `worker` takes it. It has neither after a write of the worker has failed.
pub struct BackgroundWriter<T: Send + 'static> {
    write: fn(&mut T, &[u8]) -> io::Result<()>,
    target: Option<T>,
    worker: Option<Worker<T>>,
}

impl<T: Send + 'static> BackgroundWriter<T> {
    pub fn new(target: T, write: fn(&mut T, &[u8]) -> io::Result<()>) -> Self {
        Self { write, target: Some(target), worker: None }
    }

    /// Writes or queues the bytes of `buffer`, and leaves it empty.
    pub fn push(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (write, length) = (self.write, buffer.len());
        if let Some(mut target) = self.target.take_if(|_| length >= THREAD_THRESHOLD) {
            let ((full_buffers, queue), (recycler, empty_buffers)) =
                (sync_channel::<Vec<u8>>(MAX_QUEUE_LENGTH), channel());
            let thread = std::thread::Builder::new().spawn(move || {
                for mut buffer in queue {
                    write(&mut target, &buffer)?;
                    buffer.clear();
                    recycler.send(buffer).ok();
                }
                Ok(target)
            })?;
            self.worker = Some(Worker { full_buffers, empty_buffers, thread });
        }
        if let Some(target) = &mut self.target {
            return write(target, buffer).map(|()| buffer.clear());
        }
        let sent = self.worker.as_ref().and_then(|worker| {
            worker.full_buffers.send(std::mem::take(buffer)).ok()?;
            *buffer = match length {
                REUSE_THRESHOLD.. => worker.empty_buffers.iter().find(|spare| spare.capacity() >= length)?,
                _ => worker.empty_buffers.try_recv().unwrap_or_default(),
            };
            Some(())
        });
        sent.map_or_else(|| self.join_worker().map(drop), Ok)
    }

    fn join_worker(&mut self) -> io::Result<T> {
        let create_error = || io::Error::other("an earlier write has failed");
        let Worker { full_buffers, thread, .. } = self.worker.take().ok_or_else(create_error)?;
        drop(full_buffers);
        thread.join().map_err(|_| create_error())?
    }

    /// Waits for the queued writes, and returns the target.
    pub fn finish(mut self) -> io::Result<T> {
        self.target.take().map_or_else(|| self.join_worker(), Ok)
    }
}

impl<T: Send + 'static> Drop for BackgroundWriter<T> {
    /// The target is dropped before this returns, as it may be a file to remove.
    fn drop(&mut self) {
        self.join_worker().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_of_random_sizes_arrive_in_order_and_a_failure_is_reported() {
        const CAPACITY: usize = 12 * THREAD_THRESHOLD;
        let write = |target: &mut Vec<u8>, bytes: &[u8]| {
            target.extend_from_slice(bytes);
            if target.len() > CAPACITY { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        };
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..30 {
            let (mut writer, mut buffer, mut expected) =
                (BackgroundWriter::new(Vec::new(), write), Vec::new(), Vec::new());
            let pushed = (0..random.usize(..40)).try_for_each(|_| {
                buffer.resize(random.usize(..THREAD_THRESHOLD * 3 / 2), random.u8(..));
                expected.extend_from_slice(&buffer);
                writer.push(&mut buffer)
            });
            match pushed.and_then(|()| writer.finish()) {
                Ok(written) => assert!(written == expected),
                Err(error) => {
                    assert!(expected.len() > CAPACITY && error.kind() == io::ErrorKind::StorageFull)
                }
            }
        }
    }
}
