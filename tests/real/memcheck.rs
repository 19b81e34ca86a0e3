//! The C tests under valgrind, which sees the library's own reads, writes and leaks too.

use crate::support::*;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;

fn find_elements<'a>(xml: &'a str, tag: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    xml.split(&open).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0)).collect()
}

/// Runs `program`, and returns valgrind's reports about it and the library. Those about Julia are omitted.
fn run_valgrind(sandbox: &Sandbox, program: &Path, arguments: &[&OsStr]) -> Vec<String> {
    let mut valgrind =
        sandbox.command(run_script_function("get_conda_prefix valgrind 3.27.1") + "/bin/valgrind");
    valgrind.args([
        "--smc-check=all-non-file",
        "--leak-check=full",
        "--show-leak-kinds=definite",
        "--error-limit=no",
    ]);
    valgrind.args(["--child-silent-after-fork=yes", "--xml=yes", "--xml-file=report.xml"]);
    valgrind.arg(program).args(arguments).succeeds();
    let xml = String::from_utf8_lossy(&fs::read(sandbox.path("report.xml")).unwrap()).into_owned();
    assert!(xml.contains("<state>FINISHED</state>"));
    let is_relevant = |report: &&str| {
        let is_system =
            |file: &str| ["/vgpreload", "/libc.so", "/ld-linux"].iter().any(|name| file.contains(name));
        let origin = find_elements(report, "obj").into_iter().find(|file| !is_system(file));
        origin.is_some_and(|file| {
            [program, get_library_path()].iter().any(|own| own.file_name() == Path::new(file).file_name())
        })
    };
    find_elements(&xml, "error").into_iter().filter(is_relevant).map(String::from).collect()
}

fn assert_c_tests_are_clean(version: &'static str) {
    let sandbox = Sandbox::new(version);
    let runs: [(&str, &[&str], &[&str]); 7] = [
        ("bad_calls", &[], &[]),
        ("foreign_type", &["-DUNDER_VALGRIND"], &[]),
        ("drop_in", &["-DINSTALL"], &[]),
        ("images", &[], &["save"]),
        ("images", &[], &["ring.image"]),
        ("code_cache", &[], &[]),
        ("bitcode", &[], &[]),
    ];
    for (name, flags, arguments) in runs {
        let mut test = sandbox.build_c_test(name, flags);
        test.args(arguments);
        let reports =
            run_valgrind(&sandbox, test.get_program().as_ref(), &test.get_args().collect::<Vec<_>>());
        assert!(reports.is_empty(), "{name}: {}", reports.concat());
    }
}

#[test]
#[ignore = "slow: Julia runs under valgrind"]
fn the_c_tests_are_clean_on_1_10() {
    assert_c_tests_are_clean("1.10");
}

#[test]
#[ignore = "slow: Julia runs under valgrind"]
fn the_c_tests_are_clean_on_1_12() {
    assert_c_tests_are_clean("1.12");
}

#[test]
#[ignore = "slow: installs valgrind"]
fn valgrind_reports_an_invalid_read_and_a_leak_in_the_library() {
    let sandbox = Sandbox::new("1.12");
    sandbox.write(
        "misuse.c",
        r#"#include <staticdata_shim.h>
        int main(void) {
            jlsd_install();
            jlsd_error_t *error = jlsd_install();
            jlsd_error_free(error);
            return !jlsd_error_message(error);
        }"#,
    );
    let reports =
        run_valgrind(&sandbox, &sandbox.cc("misuse.c", "misuse", &["-lstaticdata_shim"]), &[]).concat();
    assert!(reports.contains("InvalidRead") && reports.contains("Leak_DefinitelyLost"), "{reports}");
}
