//! Stress tests: yielding callbacks, interrupts, failures, read-only directories, Unicode names and limits.

use crate::support::*;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn set_up(sandbox: &Sandbox) {
    sandbox.copy_fixture("instances");
    sandbox.copy_fixture("stress");
    sandbox.cc("kern.c", "libkern.so", &["-shared"]);
}

/// Makes file permissions apply to root too. For other users the call fails, and they lack the capability anyway.
fn drop_permission_override(command: &mut Command) -> &mut Command {
    const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
    // SAFETY: a system call is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
            Ok(())
        })
    }
}

on_both_julias! {
    fn yields_interrupts_and_failures_leave_gc_enabled_and_leak_nothing(sandbox) {
        set_up(sandbox);
        sandbox.cc("signals.c", "libsignals.so", &["-shared"]);
        let scripts = r#"foreach(include, ("yielding_callbacks.jl", "interrupt.jl", "failures.jl", "limits.jl"))"#;
        sandbox.eval(&["-O0", "--threads=4"], scripts).succeeds();
    }

    fn consecutive_and_concurrent_loads_run_deferred_collections(sandbox) {
        set_up(sandbox);
        // Each case has a process of its own, since peak memory is measured. Without the hint, how far Julia lets
        // the heap grow depends on the machine's speed.
        for (blob_count, thread_count) in [(20, 1), (20, 4), (400, 1), (400, 4)] {
            let code = format!(r#"include("deferred_collection.jl"); check_peak_memory({blob_count}, {thread_count})"#);
            sandbox.eval(&["--threads=4", "--heap-size-hint=500M"], &code).succeeds();
        }
    }

    fn waiting_for_a_deferred_collection_times_out_when_a_callback_waits_too(sandbox) {
        set_up(sandbox);
        sandbox.eval(&["--threads=4"], r#"include("deferred_collection.jl"); check_blocked_callback()"#).succeeds();
    }

    fn waiting_for_a_deferred_collection_does_not_block_a_started_one(sandbox) {
        sandbox.build_c_test("deferred_collection", &[]).succeeds();
    }

    fn read_only_directories_and_unicode_names_work(sandbox) {
        set_up(sandbox);
        sandbox.write("packages/Names.jl", r#"module Names
            module Größe
            using Kern, StaticDataShim
            @foreign_type Zelle₁ Kern.lib nothing nothing
            describe!(Zelle₁, [:höhe => Int])
            const ÉTÉ = Kern.list("été", Kern.new_instance(Zelle₁, 8))
            end
            end"#);
        // A poisoned cache file without native code has to be copied in order to be loaded.
        let flags = ["-O0", "--pkgimages=no"];
        let prepare = r#"using Kern, Names, StaticDataShim; save_image(mkdir("sealed") * "/old.image", Kern.list(1))"#;
        sandbox.eval(&flags, prepare).succeeds();
        let chmod = |mode| sandbox.command("chmod").args(["-R", mode, "."]).succeeds();
        chmod("a-w");
        let run = drop_permission_override(&mut sandbox.eval(&flags, "include(\"file_paths.jl\")")).finish();
        chmod("u+w");
        assert!(run.status.success() && run.stderr.is_empty(), "{}", run.stderr);
    }
}

#[test]
#[ignore = "mounts a file system, for which it needs user namespaces"]
fn a_save_that_fills_the_disk_leaves_the_old_file_and_no_temporary_files() {
    for version in ["1.10", "1.12"] {
        let sandbox = Sandbox::new(version);
        set_up(&sandbox);
        let julia = sandbox.eval(&[], r#"include("full_disk.jl")"#);
        let mount = r#"mkdir disk && mount -t tmpfs -o size=4m tmpfs disk && exec "$@""#;
        let mut private = sandbox.command("unshare");
        private.args(["--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
        private.arg(julia.get_program()).args(julia.get_args()).succeeds();
    }
}
