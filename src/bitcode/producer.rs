//! Reads which LLVM wrote some bitcode. An older LLVM may misread it instead of refusing it.
#![forbid(unsafe_code)]

struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl BitReader<'_> {
    fn read_fixed(&mut self, width: u64) -> Option<u64> {
        (0..width.min(32)).try_fold(0, |number, bit_index| {
            let bit = self.bytes.get(self.position / 8)? >> (self.position % 8) & 1;
            self.position += 1;
            Some(number | u64::from(bit) << bit_index)
        })
    }

    /// Reads a variable bit rate integer: chunks of `width` bits, whose top bit is a continuation flag.
    fn read_vbr(&mut self, width: u64) -> Option<u64> {
        let (mut number, more) = (0, 1 << (width - 1));
        for shift in (0..32).step_by(width as usize - 1) {
            let chunk = self.read_fixed(width)?;
            number |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Some(number);
            }
        }
        None
    }

    fn expect(&mut self, width: u64, number: u64) -> Option<()> {
        (self.read_fixed(width)? == number).then_some(())
    }
}

/// The text of the identification block, such as `LLVM18.1.7jl`, where it is laid out as LLVM does it.
fn read_producer(bytes: &[u8]) -> Option<String> {
    const CHAR6_ALPHABET: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
    // Apple's targets put a wrapper first.
    let start = match bytes.strip_prefix(b"\xde\xc0\x17\x0b") {
        Some(wrapper) => u32::from_le_bytes(*wrapper.get(4..)?.first_chunk()?) as usize,
        None => 0,
    };
    let mut bits = BitReader { bytes: bytes.get(start..)?.strip_prefix(b"BC\xc0\xde")?, position: 0 };
    // Enter block 13, and skip its length.
    bits.expect(2, 1).and_then(|()| bits.expect(8, 13))?;
    let width = bits.read_vbr(4)?;
    bits.position = bits.position.next_multiple_of(32) + 32;
    // An abbreviation of three operands: the literal 1, an array, and 6-bit letters.
    for (width, number) in [(width, 2), (5, 3), (1, 1), (8, 1), (1, 0), (3, 3), (1, 0), (3, 4)] {
        bits.expect(width, number)?;
    }
    // The record uses it, unless the text has other characters.
    match bits.read_fixed(width)? {
        4 => (0..bits.read_vbr(6)?)
            .map(|_| Some(char::from(CHAR6_ALPHABET[bits.read_fixed(6)? as usize])))
            .collect(),
        3 => {
            bits.expect(6, 1)?;
            (0..bits.read_vbr(6)?).map(|_| char::from_u32(bits.read_vbr(6)? as u32)).collect()
        }
        _ => None,
    }
}

/// The major version of the LLVM that wrote the bitcode, if it says.
pub fn llvm_version(bytes: &[u8]) -> Option<u32> {
    read_producer(bytes)?.strip_prefix("LLVM")?.split('.').next()?.parse().ok()
}
