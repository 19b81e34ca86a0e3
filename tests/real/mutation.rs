//! Real Julia and GAP load images that were mutated at random, and then given valid checksums.

use crate::support::*;
use std::fs;

#[path = "../../fuzz/src/checksums.rs"]
mod checksums;

/// `MUTANTS` and `MUTATION_SEED` override the mutant count and the seed.
fn get_setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

fn mutate(file: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let start = checksums::get_header_length(file).unwrap();
    let (offset, other) = (random.usize(start..file.len()), random.usize(start..file.len()));
    let span = random.usize(1..9).min(file.len() - offset.max(other));
    match random.u8(..10) {
        0..3 => file[offset] ^= 1 << random.u8(..8),
        3 => file[offset] = file[offset].wrapping_add_signed(random.i8(-8..9)),
        4 => file[offset] = random.u8(..),
        5 => file[offset..][..span].fill([0, 0xff][random.usize(..2)]),
        6 | 7 => file.copy_within(other..other + span, offset),
        8 => file.insert(offset, 0xff),
        _ => drop(file.remove(offset)),
    }
}

/// Fills the directory `mutants` from the images in `originals`.
fn write_mutants(sandbox: &Sandbox) {
    let mut paths: Vec<_> =
        fs::read_dir(sandbox.path("originals")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let originals: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    let mut random = fastrand::Rng::with_seed(get_setting("MUTATION_SEED", 8) as u64);
    fs::create_dir(sandbox.path("mutants")).unwrap();
    for (number, original) in originals.iter().cycle().take(get_setting("MUTANTS", 3000)).enumerate() {
        let mut file = original.clone();
        (0..random.usize(1..3)).for_each(|_| mutate(&mut file, &mut random));
        checksums::repair(&mut file).unwrap();
        fs::write(sandbox.path(&format!("mutants/{number}")), file).unwrap();
    }
}

/// The scripts write each file's name to `current` before they load it, so that a crash can be traced.
#[track_caller]
fn assert_survived(sandbox: &Sandbox, run: Finished) {
    if !(run.status.success() && run.stdout == "survived\n") {
        let name = fs::read_to_string(sandbox.path("current")).unwrap_or_default();
        let bytes = fs::read(sandbox.path(&name)).unwrap_or_default();
        panic!("{}, at {name}: {}\n{}\n{}", run.status, bytes.escape_ascii(), run.stdout, run.stderr);
    }
}

on_both_julias! {
    fn julia_loads_a_mutant_as_an_error_or_a_valid_graph(sandbox) {
        sandbox.copy_fixture("instances");
        sandbox.copy_fixture("mutation");
        sandbox.cc("kern.c", "libkern.so", &["-shared"]);
        sandbox.eval(&["-O0"], "include(\"originals.jl\")").succeeds();
        write_mutants(sandbox);
        assert_survived(sandbox, sandbox.eval(&["-O0"], "include(\"mutants.jl\")").finish());
    }
}

#[test]
fn gap_loads_a_mutant_as_an_error_or_a_valid_object() {
    let sandbox = Sandbox::new("1.12");
    sandbox.copy_fixture("gap");
    sandbox.copy_fixture("mutation");
    fs::create_dir(sandbox.path("originals")).unwrap();
    let gap = |script| {
        let mut gap = sandbox.command(get_repository_path("scripts/gap"));
        gap.args(["1.12", "-q", "-r", "--quitonbreak", "checks.g", script]);
        gap
    };
    gap("originals.g").succeeds();
    write_mutants(&sandbox);
    assert_survived(&sandbox, gap("mutants.g").finish());
}
