//! The manual's examples. Those on the pages for GAP, cached code and bitcode run with those features' tests.

use crate::support::*;
use std::fs;
use std::path::PathBuf;

/// The name and the concatenated code blocks of each page that has code in `language`.
fn extract_examples(language: &str) -> Vec<(String, String)> {
    let docs = fs::read_dir(get_repository_path("docs")).unwrap().map(|entry| entry.unwrap().path());
    let extract_code = |page: PathBuf| {
        let text = fs::read_to_string(&page).unwrap();
        let code =
            text.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n"))).collect();
        (page.file_stem().unwrap().to_str().unwrap().to_owned(), code)
    };
    docs.chain([get_repository_path("README.md")])
        .map(extract_code)
        .filter(|(_, code): &(_, String)| !code.is_empty())
        .collect()
}

#[test]
fn the_gap_examples_print_the_documented_output() {
    let sandbox = Sandbox::new("1.12");
    let pages: Vec<_> = extract_examples("gap").into_iter().filter(|(page, _)| page != "gap").collect();
    assert!(!pages.is_empty());
    sandbox.write("pages.tst", &pages.into_iter().map(|(_, code)| code).collect::<String>());
    let mut gap = sandbox.command(get_repository_path("scripts/gap"));
    gap.args(["1.12", "-q", "-r", "--quitonbreak", "-c", r#"QuitGap(Test("pages.tst"));"#]).succeeds();
}

on_both_julias! {
    fn the_c_examples_run(sandbox) {
        sandbox.copy_fixture("manual");
        let program = fs::read_to_string(sandbox.path("examples.c")).unwrap();
        for (page, code) in extract_examples("c") {
            assert!(program.contains(&format!("\"{page}.inc\"")), "examples.c leaves out {page}.md");
            sandbox.write(&format!("{page}.inc"), &code);
        }
        let flags = ["-I", get_repository_path("ctest").to_str().unwrap(), "-lstaticdata_shim"].map(String::from);
        sandbox.command(sandbox.cc("examples.c", "examples", &flags.each_ref().map(String::as_str))).succeeds();
    }

    fn the_julia_examples_run_and_each_public_name_has_a_docstring(sandbox) {
        sandbox.copy_fixture("manual");
        sandbox.cc("cells.c", "libcells.so", &["-shared"]);
        std::fs::create_dir(sandbox.path("packages")).unwrap();
        let mut julia = sandbox.eval(&["-O0"], "include(\"examples.jl\")");
        julia.env("CHECKOUT", get_repository_path("")).env("LD_LIBRARY_PATH", sandbox.path("")).succeeds();
    }
}
