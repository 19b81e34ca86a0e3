//! Reads and writes x86-64 instructions.

use anyhow::{Context, Result, anyhow, ensure};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

/// `jmp` to itself.
const SELF_JUMP: [u8; 2] = [0xeb, 0xfe];
pub const JUMP_LENGTH: usize = 5;
const MAX_INSTRUCTION_LENGTH: usize = 15;
const PUSH_OPCODES: std::ops::RangeInclusive<u8> = 0x50..=0x57;

/// # Safety
/// `address` is inside mapped code, and not at its very end.
unsafe fn read_code<'a>(address: usize, length: usize) -> &'a [u8] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts(address as *const u8, length) }
}

fn decode(code: &[u8]) -> Result<(Instruction, usize)> {
    let instruction = InstDecoder::default().decode_slice(code).map_err(|error| anyhow!("{error:?}"))?;
    let length = instruction.len().to_const() as usize;
    Ok((instruction, length))
}

/// The displacement of an operand that is relative to the next instruction.
fn relative_displacement(operand: &Operand) -> Option<isize> {
    match *operand {
        Operand::Disp { base, disp } if base == RegSpec::rip() => Some(disp as isize),
        Operand::MemDeref { base } if base == RegSpec::rip() => Some(0),
        _ => None,
    }
}

/// Whether `instruction` is a position-independent prologue instruction.
fn is_relocatable(instruction: &Instruction) -> bool {
    use Opcode::{AND, ENDBR64, LEA, MOV, MOVD, MOVQ, PUNPCKLQDQ, PUSH, PXOR, SUB, TEST, XOR};
    matches!(
        instruction.opcode(),
        AND | ENDBR64 | LEA | MOV | MOVD | MOVQ | PUNPCKLQDQ | PUSH | PXOR | SUB | TEST | XOR
    ) && (0..instruction.operand_count()).all(|n| relative_displacement(&instruction.operand(n)).is_none())
}

fn encode_far_jump(target: usize) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &target.to_le_bytes()].concat()
}

/// The instructions at the start of a function that a jump overwrites or follows.
pub struct Prologue {
    function: usize,
    code: Vec<u8>,
    /// The number of leading one-byte pushes. They are not overwritten, being shorter than a [`SELF_JUMP`].
    push_count: usize,
}

impl Prologue {
    /// # Safety
    /// `function` is the start of a function.
    pub unsafe fn read(function: usize) -> Result<Self> {
        // SAFETY: in a library's text segment, a function is followed by more mapped bytes.
        Self::parse(function, unsafe { read_code(function, 48) })
    }

    fn parse(function: usize, code: &[u8]) -> Result<Self> {
        let push_count = code.iter().take(8).take_while(|byte| PUSH_OPCODES.contains(byte)).count();
        let mut end = push_count;
        while end < push_count + JUMP_LENGTH {
            let (instruction, length) = decode(&code[end..])?;
            ensure!(
                is_relocatable(&instruction) && (end > push_count || length >= SELF_JUMP.len()),
                "the prologue has unexpected code ({:02x?}); another library may have patched it",
                &code[..end + length]
            );
            end += length;
        }
        Ok(Self { function, code: code[..end].to_vec(), push_count })
    }

    /// The address at which the jump is written.
    pub fn site(&self) -> usize {
        self.function + self.push_count
    }

    /// The unpatched bytes at [`Self::site`].
    pub fn original_bytes(&self) -> [u8; JUMP_LENGTH] {
        *self.code[self.push_count..].first_chunk().expect("`parse` reads at least one jump's length")
    }

    /// The bytes for [`Self::site`] that replace only its first instruction, with a jump to itself.
    pub fn self_jump(&self) -> [u8; JUMP_LENGTH] {
        let mut bytes = self.original_bytes();
        bytes[..SELF_JUMP.len()].copy_from_slice(&SELF_JUMP);
        bytes
    }

    /// The bytes for [`Self::site`] that jump to `relay_thunk`.
    pub fn jump(&self, relay_thunk: usize) -> Result<[u8; JUMP_LENGTH]> {
        let distance = relay_thunk.wrapping_sub(self.site() + JUMP_LENGTH) as isize;
        let [a, b, c, d] =
            i32::try_from(distance).context("the relay thunk is more than 2 GiB away")?.to_le_bytes();
        Ok([0xe9, a, b, c, d])
    }

    /// Code that pops the leading pushes and jumps to `target`, as if the caller had called that.
    pub fn relay_thunk(&self, target: usize) -> Vec<u8> {
        let pops = self.code[..self.push_count].iter().rev().map(|push| push + 8);
        pops.chain(encode_far_jump(target)).collect()
    }

    /// Code that runs the relocated prologue and jumps back into the function.
    pub fn trampoline(&self) -> Vec<u8> {
        [&self.code[..], &encode_far_jump(self.function + self.code.len())].concat()
    }
}

/// The addresses of the globals in which `function`, or a function that it tail-calls, stores `rax`.
///
/// # Safety
/// `function` is the start of a function.
pub unsafe fn find_stored_globals(function: usize) -> Vec<usize> {
    const MAX_INSTRUCTION_COUNT: usize = 400;
    let (mut visited, mut globals) = (Vec::new(), Vec::new());
    let mut queue = std::collections::VecDeque::from([function]);
    while let Some(address) = queue.pop_front().filter(|_| visited.len() < MAX_INSTRUCTION_COUNT) {
        if visited.contains(&address) {
            continue;
        }
        visited.push(address);
        // SAFETY: we follow the function's own control flow.
        let Ok((instruction, length)) = decode(unsafe { read_code(address, MAX_INSTRUCTION_LENGTH) }) else {
            continue;
        };
        let (opcode, next) = (instruction.opcode(), address + length);
        if opcode == Opcode::JMP || opcode.is_jcc() {
            match instruction.operand(0) {
                Operand::ImmediateI8 { imm } => queue.push_back(next.wrapping_add_signed(imm.into())),
                Operand::ImmediateI32 { imm } => queue.push_back(next.wrapping_add_signed(imm as isize)),
                _ => {}
            }
        }
        if opcode == Opcode::MOV && instruction.operand(1) == (Operand::Register { reg: RegSpec::rax() }) {
            globals.extend(
                relative_displacement(&instruction.operand(0)).map(|offset| next.wrapping_add_signed(offset)),
            );
        }
        if !matches!(opcode, Opcode::JMP | Opcode::RETURN | Opcode::UD2) {
            queue.push_back(next);
        }
    }
    globals
}

/// The slot that a trampoline `mov slot(%rip), %r11; jmp *%r11` reads.
///
/// # Safety
/// `trampoline` is the start of a function.
pub unsafe fn find_trampoline_slot(trampoline: usize) -> Result<usize> {
    // SAFETY: in a library's text segment, a function is followed by more mapped bytes.
    let code = unsafe { read_code(trampoline, 2 * MAX_INSTRUCTION_LENGTH) };
    let (first, length) = decode(code)?;
    let start = if first.opcode() == Opcode::ENDBR64 { length } else { 0 };
    let (load, length) = decode(&code[start..])?;
    let (jump, _) = decode(&code[start + length..])?;
    let is_trampoline =
        load.opcode() == Opcode::MOV && jump.opcode() == Opcode::JMP && load.operand(0) == jump.operand(0);
    let displacement = is_trampoline.then(|| relative_displacement(&load.operand(1))).flatten();
    Ok((trampoline + start + length)
        .wrapping_add_signed(displacement.context("the function is not a trampoline")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(start: &[u8]) -> Result<Prologue> {
        Prologue::parse(0x1000, &[start, &[0xc3; 32]].concat())
    }

    #[test]
    fn parse_rejects_position_dependent_code() {
        let already_patched = [0x55, 0xe9, 1, 2, 3, 4];
        let loads_a_global = [0x55, 0x48, 0x8b, 0x05, 1, 2, 3, 4];
        let has_a_breakpoint = [0x55, 0x48, 0x89, 0xe5, 0xcc];
        for code in [&already_patched[..], &loads_a_global, &has_a_breakpoint] {
            assert!(parse(code).is_err_and(|error| error.to_string().contains("unexpected code")));
        }
    }

    #[test]
    fn parse_ends_at_an_instruction_boundary() {
        let instructions: [&[u8]; 6] = [
            &[0x53],
            &[0x41, 0x57],
            &[0x48, 0x89, 0xe5],
            &[0x31, 0xc9],
            &[0x66, 0x49, 0x0f, 0x6e, 0xc8],
            &[0xf3, 0x0f, 0x1e, 0xfa],
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let chosen: Vec<_> = (0..12).map(|_| instructions[random.usize(..instructions.len())]).collect();
            let prologue = parse(&chosen.concat()).unwrap();
            let end = (0..=12)
                .map(|n| chosen[..n].concat().len())
                .find(|&end| end >= prologue.push_count + JUMP_LENGTH);
            assert_eq!(Some(prologue.code.len()), end);
        }
    }
}
