//! Input limits. `docs/bitcode.md` states each of these.

use anyhow::{Result, ensure};

pub struct Limit {
    maximum: usize,
    description: &'static str,
}

const GIB: usize = 1 << 30;

pub const MODULE_BYTES: Limit = Limit { maximum: GIB, description: "bytes in an imported module" };
pub const SLOTS: Limit = Limit { maximum: 1 << 22, description: "slots in an imported module" };
pub const MODULES: Limit = Limit { maximum: 1 << 22, description: "modules in a link" };
/// LLVM's writer has 32 bits for the length of a block and the offset of a name.
pub const UNIT_BYTES: Limit = Limit { maximum: 4 * GIB, description: "bytes of bitcode in a unit" };
pub const FILE_BYTES: Limit = Limit { maximum: 8 * GIB, description: "bytes in a unit's file" };

impl Limit {
    pub fn check(&self, count: usize) -> Result<()> {
        ensure!(
            count <= self.maximum,
            "the limit is {} {}, and this has {count}",
            self.maximum,
            self.description
        );
        Ok(())
    }
}
