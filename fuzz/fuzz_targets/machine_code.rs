//! Decodes any bytes as the start of a function that is to be patched, and as a trampoline.
#![no_main]

use parsers::machine_code::{Prologue, find_trampoline_slot};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let code = [bytes, &[0xcc; 64]].concat();
    let start = code.as_ptr() as usize;
    // SAFETY: more code follows than either reads.
    let (prologue, _) = unsafe { (Prologue::read(start), find_trampoline_slot(start)) };
    if let Ok(prologue) = prologue {
        // The trampoline contains every instruction that the jump overwrites, and jumps back to the next one.
        let trampoline = prologue.trampoline();
        let (relocated, jump_back) = trampoline.split_at(trampoline.len() - 14);
        assert!(
            code.starts_with(relocated)
                && prologue.site() + prologue.jump(start).unwrap().len() <= start + relocated.len()
        );
        assert!(jump_back.ends_with(&(start + relocated.len()).to_le_bytes()));
    }
});
