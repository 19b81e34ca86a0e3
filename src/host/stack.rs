//! Prevents a stack overflow in Rust frames, where Julia's `StackOverflowError` would skip their destructors.

use crate::host::Julia;
use crate::host::sys::*;
use anyhow::{Result, ensure};

/// The library's frames are small, and it calls Julia under a handler. But Julia's stack bounds include a task's 32 KiB
/// of guard pages, and on the main thread `argv` and the environment. Julia's minimum stack size is 128 KiB.
const MIN_FREE_STACK_SIZE: usize = 96 << 10;

impl Julia {
    /// The bytes of stack that the task has left. `None` if the program has switched to a stack of its own.
    pub fn get_free_stack_size(self) -> Option<usize> {
        let [mut top, mut used_end, mut start, mut end] = [0; 4];
        // SAFETY: the task is running, and Julia writes the four addresses.
        unsafe { ijl_active_task_stack(self.task(), &mut top, &mut used_end, &mut start, &mut end) };
        (start..end).contains(&top).then(|| top - start)
    }

    /// Fails if the task has less than `MIN_FREE_STACK_SIZE` bytes of stack left.
    pub fn check_stack(self) -> Result<()> {
        ensure!(
            self.get_free_stack_size().is_none_or(|size| size >= MIN_FREE_STACK_SIZE),
            "the task's stack is about to overflow"
        );
        Ok(())
    }
}
