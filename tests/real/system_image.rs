//! A system image with machine code, which is the kind that users build.

use crate::support::{Run, Sandbox};

fn check_system_image_with_machine_code(version: &'static str) {
    let sandbox = Sandbox::new(version);
    sandbox.copy_fixture("instances");
    sandbox.copy_fixture("system_image");
    sandbox.cc("kern.c", "libkern.so", &["-shared"]);
    // Julia compiles all of Base again. Without optimisation and debug information, that is cheapest.
    sandbox.create_output_command("--output-o=sys.a", "using Customer").args(["-O0", "-g0"]).succeeds();

    let mut linker = sandbox.command("cc");
    linker.args(["-shared", "-o", "sys.so", "-Wl,--whole-archive", "sys.a", "-Wl,--no-whole-archive"]);
    linker.arg("-L").arg(sandbox.prefix.join("lib")).arg("-L").arg(sandbox.prefix.join("lib/julia"));
    linker.args(["-ljulia-internal", "-ljulia"]).succeeds();

    sandbox.eval(&["-J", "./sys.so"], r#"include("machine_code.jl"); include("shop.jl")"#).succeeds();
}

#[test]
fn a_system_image_with_machine_code_restores_instances_on_1_12() {
    check_system_image_with_machine_code("1.12");
}

#[test]
#[ignore = "slow: compiles all of Base"]
fn a_system_image_with_machine_code_restores_instances_on_1_10() {
    check_system_image_with_machine_code("1.10");
}
