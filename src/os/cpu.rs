//! What only machine instructions can express.

use std::ffi::{c_int, c_void};

/// Defines the C function `$name`, which calls `$target` with its return address as one more argument, in `$register`.
macro_rules! with_return_address {
    ($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? => $target:ident, $register:literal) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            std::arch::naked_asm!(concat!("mov ", $register, ", [rsp]"), "jmp {}", sym $target)
        }
    };
}
pub(crate) use with_return_address;

#[inline]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch has no effect, whatever the address.
    unsafe { std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast()) }
}

unsafe extern "C" {
    fn __sigsetjmp(buffer: *mut c_void, save_mask: c_int) -> c_int;
}

/// Runs `body(data)` under `sigsetjmp(buffer)`, and returns whether it jumped.
///
/// Rust cannot express a call that returns twice. In here it can, and this function returns once.
///
/// # Safety
/// `buffer` is a `sigjmp_buf`, and no frame that a jump to it skips has a destructor to run.
#[unsafe(naked)]
pub unsafe extern "C" fn run_with_jump_target(
    buffer: *mut c_void,
    body: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) -> c_int {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "sub rsp, 24",
        ".cfi_adjust_cfa_offset 24",
        "mov [rsp], rsi",
        "mov [rsp + 8], rdx",
        "xor esi, esi",
        "call {setjmp}@PLT",
        "test eax, eax",
        "jnz 2f",
        "mov rdi, [rsp + 8]",
        "call [rsp]",
        "xor eax, eax",
        "2:",
        "add rsp, 24",
        ".cfi_adjust_cfa_offset -24",
        "ret",
        ".cfi_endproc",
        setjmp = sym __sigsetjmp,
    )
}
