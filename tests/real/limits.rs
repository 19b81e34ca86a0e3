//! The limits that take gigabytes to exceed. `stress.rs` and `bitcode.rs` have the others.

use crate::support::*;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// Writes a valid, sparse image of `count` external nodes and `count` null roots.
fn write_oversized_image(mut file: File, count: u64) {
    let shapes = postcard::to_vec(&(0u32, 0u64, 0u64, count)).unwrap();
    let (kinds, strings, size) = (vec![0u8], Vec::<u8>::new(), 4 * count);
    let head = postcard::to_vec(&(kinds, strings, count, count, shapes.len(), size)).unwrap();
    let (names, heads) = ([0], [head, shapes].concat());
    let (mut hash, zeroes) = (Xxh3::new(), vec![0; 1 << 20]);
    (0..size >> 20).for_each(|_| hash.update(&zeroes));
    let sections =
        [1, xxh3_64(&names), size, hash.digest(), 0, xxh3_64(&[]), heads.len() as u64, xxh3_64(&heads)];
    let mut header = [&b"\x89JLSD\r\n\x1aIMAG\x02\0\0\0"[..], &4u64.to_le_bytes()].concat();
    header.extend(sections.iter().flat_map(|number| number.to_le_bytes()));
    header.extend(xxh3_64(&header).to_le_bytes());
    file.write_all(&[&header[..], &names].concat()).unwrap();
    file.seek(SeekFrom::Current(size as i64)).unwrap();
    file.write_all(&heads).unwrap();
}

#[test]
#[ignore = "slow: it reads 16 GiB"]
fn a_graph_of_too_many_objects_is_rejected_before_they_are_allocated() {
    let sandbox = Sandbox::new("1.12");
    write_oversized_image(File::create(sandbox.path("oversized.image")).unwrap(), 1 << 32);
    let code = r#"using StaticDataShim
        @check_error "oversized.image" "at most 4294967294 objects" load_image("oversized.image")
        @check Sys.maxrss() < filesize("oversized.image") + 1 << 30"#;
    sandbox.eval(&[], code).succeeds();
}

#[test]
#[ignore = "slow: it needs 10 GB of memory"]
fn a_constant_of_four_gibibytes_is_rejected() {
    let sandbox = Sandbox::new("1.12");
    sandbox.write(
        "packages/Oversized.jl",
        r#"module Oversized
        using StaticDataShim
        @foreign_type Blob "libc.so.6" nothing nothing large = true
        describe!(Blob, [:count => Int]; tail = :count => UInt8)
        const BLOB = StaticDataShim.new_instance(Blob, 1 << 32)
        unsafe_store!(Ptr{Int}(pointer_from_objref(BLOB)), 1 << 32 - 8)
        end"#,
    );
    sandbox.eval(&[], "using Oversized").fails_with(&["at most 4 GiB"]);
    assert!(sandbox.read_cache_files("Oversized").is_empty());
}

#[test]
#[ignore = "slow: it needs 10 GB of memory"]
fn a_unit_of_over_four_gibibytes_is_rejected() {
    let code = r#"using StaticDataShim
        # LLVM stores these characters in seven bits.
        text = "~"^(300 << 20)
        units = map(1:16) do number
            GC.gc()
            import_bitcode("@table$number = constant [$(sizeof(text)) x i8] c\"$text\"")
        end
        @check_error "limit is $(2^32) bytes of bitcode" link_bitcode(units)
        @check bitcode_exports(link_bitcode(units[1:1])) == ["table1"]"#;
    Sandbox::new("1.12").eval(&[], code).succeeds();
}
