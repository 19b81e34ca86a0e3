//! Parses any bytes as a saved unit, with the descriptions of its members, and as the start of bitcode.
#![no_main]

use parsers::bitcode::symbolic::{Dependencies, Table};
use parsers::bitcode::{archive::Archive, input_module::Origin, producer, summary::ModuleSummary};

fn parse_file(file: &[u8]) -> anyhow::Result<()> {
    let archive = Archive::parse(file)?;
    for number in 0..archive.member_count() {
        let (description, bitcode) = archive.read_member(number)?;
        producer::llvm_version(&bitcode);
        let ((_, summary, _, table), rest): ((Origin, ModuleSummary, Vec<bool>, Table), _) =
            postcard::take_from_bytes(&description)?;
        if archive.get_version() >= 3 {
            postcard::from_bytes::<Dependencies>(rest)?;
        }
        assert!(summary.symbols.len() + table.len() <= description.len());
        anyhow::ensure!(summary.is_consistent());
        for symbol in &summary.symbols {
            assert!(
                symbol
                    .references
                    .iter()
                    .all(|&referenced| summary.symbols.get(referenced as usize).is_some())
            );
            // The index can name a member that the file does not have.
            archive
                .find_candidates(&symbol.name)
                .take(4)
                .for_each(|number| drop(archive.read_member(number)));
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    producer::llvm_version(bytes);
    parsers::parse_with_checksum_repair(bytes, parse_file);
});
