//! Compares the layouts that we rely on with Julia's headers, and the Julia package's structs with our header.

use crate::support::*;

#[allow(dead_code)]
#[path = "../../src/host/layout.rs"]
mod layout;

fn check_layouts(version: &'static str, offsets: &layout::Offsets) {
    let sandbox = Sandbox::new(version);
    let (expressions, values): (Vec<_>, Vec<_>) =
        [layout::COMMON, &layout::list_expressions(offsets)].concat().into_iter().unzip();
    sandbox.write("expressions.h", &expressions.iter().map(|c| format!("SHOW({c});\n")).collect::<String>());
    let actual = sandbox.build_c_test("layouts", &["-I."]).succeeds();
    assert_eq!(actual.lines().count(), values.len());
    for ((expression, expected), actual) in expressions.iter().zip(values).zip(actual.lines()) {
        assert_eq!(expected.to_string(), actual, "{expression}");
    }
}

#[test]
fn layouts_match_the_headers_of_julia_1_10() {
    check_layouts("1.10", &layout::JULIA_1_10);
}

#[test]
fn layouts_match_the_headers_of_julia_1_12() {
    check_layouts("1.12", &layout::JULIA_1_12);
    check_layouts("1.12.1", &layout::JULIA_1_12);
}

on_both_julias! {
    fn the_julia_package_mirrors_the_structs_of_the_header(sandbox) {
        sandbox.copy_fixture("types");
        let mut julia = sandbox.eval(&["-O0"], r#"include("mirrored_structs.jl")"#);
        julia.arg(get_repository_path("include/staticdata_shim.h")).succeeds();
    }
}
