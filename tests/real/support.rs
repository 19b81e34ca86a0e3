//! Sandboxes in which tests compile C and run Julia.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, mpsc};
use std::time::Duration;

/// Makes a test for each Julia out of `fn name(sandbox: &Sandbox)`. `#[on_1_10(attribute)]` applies to one of them.
macro_rules! on_both_julias {
    ($($(#[on_1_10($old:meta)])? $(#[on_1_12($new:meta)])? fn $name:ident($sandbox:ident) $body:block)*) => {$(
        mod $name {
            use super::*;
            fn run($sandbox: &Sandbox) $body
            #[test]
            $(#[$old])?
            fn julia_1_10() {
                run(&Sandbox::new("1.10"))
            }
            #[test]
            $(#[$new])?
            fn julia_1_12() {
                run(&Sandbox::new("1.12"))
            }
        }
    )*};
}

pub const PKGIMAGES: [&str; 2] = ["--pkgimages=yes", "--pkgimages=no"];

/// Pkg requires a registry, even offline.
pub const EMPTY_REGISTRY: &str =
    "name = \"Empty\"\nuuid = \"00000000-0000-4000-8000-000000000000\"\n[packages]\n";

/// A path in the checkout.
pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a function of `scripts/common.sh`, and returns its standard output.
pub fn run_script_function(call: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("source scripts/common.sh && {call}")]).current_dir(get_repository_path(""));
    bash.succeeds().trim_end().to_owned()
}

/// The built library.
pub fn get_library_path() -> &'static Path {
    static BUILT: LazyLock<PathBuf> =
        LazyLock::new(|| run_script_function("build_library && echo \"$library\"").into());
    &BUILT
}

/// The exit status and output of a process.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn finish(&mut self) -> Finished;

    /// Asserts success, and returns the standard output.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        let Finished { status, stdout, stderr } = self.finish();
        assert!(status.success(), "{status}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        stdout
    }

    /// Asserts failure with each of `texts` on standard error, and returns the status.
    #[track_caller]
    fn fails_with(&mut self, texts: &[&str]) -> ExitStatus {
        let Finished { status, stdout, stderr } = self.finish();
        let matches = !status.success() && texts.iter().all(|text| stderr.contains(text));
        assert!(matches, "expected {texts:?}; {status}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        status
    }
}

/// The timeout after which a process is killed. `TEST_TIME_LIMIT` overrides it, in seconds.
fn get_timeout() -> Duration {
    Duration::from_secs(std::env::var("TEST_TIME_LIMIT").map_or(600, |seconds| seconds.parse().unwrap()))
}

impl Run for Command {
    fn finish(&mut self) -> Finished {
        // Files rather than pipes, which a stray grandchild could hold open.
        let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        self.stdin(Stdio::null()).stdout(files[0].reopen().unwrap()).stderr(files[1].reopen().unwrap());
        let spawned = self.process_group(0).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let (finished, receiver) = mpsc::channel::<()>();
        let group = format!("-{}", child.id());
        std::thread::spawn(move || {
            if receiver.recv_timeout(get_timeout()) == Err(mpsc::RecvTimeoutError::Timeout) {
                Command::new("bash").args(["-c", "kill -KILL -- $0", &group]).status().unwrap();
            }
        });
        let status = child.wait().unwrap();
        drop(finished);
        let [stdout, stderr] =
            files.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
        Finished { status, stdout, stderr }
    }
}

/// Installs a Julia, and precompiles StaticDataShim for it once, into a depot that all sandboxes read.
fn prepare_julia(version: &'static str) -> PathBuf {
    type Prefix = Arc<OnceLock<PathBuf>>;
    static PREPARED: LazyLock<Mutex<HashMap<&str, Prefix>>> = LazyLock::new(Mutex::default);
    let cell = PREPARED.lock().unwrap().entry(version).or_default().clone();
    let install_and_precompile = || {
        let prefix = PathBuf::from(run_script_function(&format!("get_julia_prefix {version}")));
        let sandbox = Sandbox::with_prefix(version, prefix.clone());
        for mode in PKGIMAGES {
            let depots = join_paths(&[get_shared_depot(version), PathBuf::new()]);
            sandbox
                .julia()
                .env("JULIA_DEPOT_PATH", depots)
                .args([mode, "-e", "using StaticDataShim"])
                .succeeds();
        }
        prefix
    };
    cell.get_or_init(install_and_precompile).clone()
}

fn get_shared_depot(version: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("depot-{version}"))
}

fn join_paths(paths: &[PathBuf]) -> std::ffi::OsString {
    std::env::join_paths(paths).unwrap()
}

/// A temporary directory with a private depot. Packages in its `packages` directory can be loaded.
pub struct Sandbox {
    pub version: &'static str,
    pub prefix: PathBuf,
    directory: tempfile::TempDir,
}

impl Sandbox {
    pub fn new(version: &'static str) -> Self {
        Self::with_prefix(version, prepare_julia(version))
    }

    fn with_prefix(version: &'static str, prefix: PathBuf) -> Self {
        Self { version, prefix, directory: tempfile::Builder::new().prefix("sand böx ").tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Replaces text, which must be there, in one of the sandbox's files.
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(old), "{name} does not contain {old}");
        self.write(name, &text.replace(old, new));
    }

    /// Copies the contents of `directory` into the sandbox.
    pub fn copy(&self, directory: &Path) {
        Command::new("cp").arg("-R").arg(directory.join(".")).arg(self.path("")).succeeds();
    }

    /// Copies `tests/fixtures/NAME` into the sandbox.
    pub fn copy_fixture(&self, name: &str) {
        self.copy(&get_repository_path("tests/fixtures").join(name));
    }

    /// A command that runs in the sandbox, where Julia finds its packages and the repository's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let load_path = [
            self.path("packages"),
            get_repository_path("julia"),
            get_repository_path("examples"),
            "@stdlib".into(),
        ];
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env("SANDBOX", self.path(""))
            .env("CHECKS", get_repository_path("tests/fixtures/checks.jl"))
            .env(
                "JULIA_DEPOT_PATH",
                join_paths(&[self.path("depot"), get_shared_depot(self.version), PathBuf::new()]),
            )
            .env("JULIA_LOAD_PATH", join_paths(&load_path))
            .env("JULIA_PKG_OFFLINE", "true")
            .env("OPENBLAS_NUM_THREADS", "1")
            .env("STATICDATA_SHIM_BUILT", get_library_path())
            .env("STATICDATA_SHIM_LIBRARY", get_library_path())
            .env_remove("JULIA_PROJECT");
        command
    }

    pub fn julia(&self) -> Command {
        let mut julia = self.command(self.prefix.join("bin/julia"));
        julia.arg("--startup-file=no");
        julia
    }

    /// A fresh Julia that runs `code`, which can use `tests/fixtures/checks.jl`.
    pub fn eval(&self, flags: &[&str], code: &str) -> Command {
        let mut julia = self.julia();
        julia.args(flags).args(["-e", "include(ENV[\"CHECKS\"])", "-e", code]);
        julia
    }

    /// A Julia that writes a system image without native code, after running `code`.
    pub fn create_system_image_command(&self, image: &str, code: &str) -> Command {
        self.create_output_command(&format!("--output-ji={image}"), code)
    }

    /// A Julia that writes a system image as `output_flag` says, after running `code`.
    pub fn create_output_command(&self, output_flag: &str, code: &str) -> Command {
        self.create_output_command_with(output_flag, "--pkgimages=no", code)
    }

    /// As [`Self::create_output_command`], with the given `--pkgimages` flag.
    pub fn create_output_command_with(&self, output_flag: &str, pkgimages: &str, code: &str) -> Command {
        let set_up = "Base.reinit_stdio(); Sys.__init__(); Base.init_depot_path(); Base.init_load_path()";
        let mut julia = self.julia();
        julia.args([output_flag, pkgimages, "-J"]).arg(self.prefix.join("lib/julia/sys.so"));
        julia.args(["-e", &format!("{set_up}\n{code}")]);
        julia
    }

    /// A strict compiler that finds Julia's headers and the library's.
    pub fn create_compiler_command(&self, program: &str) -> Command {
        let mut compiler = self.command(program);
        compiler
            .args(["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-fPIC"])
            .arg("-I")
            .arg(get_repository_path("include"));
        compiler.arg("-isystem").arg(self.prefix.join("include/julia"));
        compiler
    }

    /// Compiles `source` and links it with `flags`, then with libjulia.
    pub fn cc(&self, source: impl AsRef<OsStr>, output: &str, flags: &[&str]) -> PathBuf {
        fs::create_dir_all(self.path(output).parent().unwrap()).unwrap();
        let mut cc = self.create_compiler_command("cc");
        cc.arg(source).args(["-o", output]);
        for directory in [get_library_path().parent().unwrap(), &self.prefix.join("lib")] {
            cc.arg("-L").arg(directory).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(directory);
        }
        cc.args(flags).args(["-ljulia", "-ldl", "-pthread"]).succeeds();
        self.path(output)
    }

    /// Builds `ctest/NAME.c`, and returns the command that runs it with the library's path as its argument.
    pub fn build_c_test(&self, name: &str, flags: &[&str]) -> Command {
        let mut program = self.command(self.cc(get_repository_path(&format!("ctest/{name}.c")), name, flags));
        program.arg(get_library_path());
        program
    }

    /// The contents of a package's cache files in the sandbox's depot.
    pub fn read_cache_files(&self, package: &str) -> Vec<Vec<u8>> {
        let mut find = self.command("find");
        let found =
            find.args([".", "-path", &format!("./depot/compiled/*/{package}[./]*"), "-type", "f"]).succeeds();
        let mut files: Vec<_> = found.lines().filter(|file| !file.ends_with(".pidfile")).collect();
        files.sort();
        files.into_iter().map(|file| fs::read(self.path(file)).unwrap()).collect()
    }
}

/// A value for `LD_PRELOAD`, which cannot name a path with a space, for commands of the sandbox.
pub fn create_preload_path(sandbox: &Sandbox) -> &'static str {
    std::os::unix::fs::symlink(get_library_path(), sandbox.path("preloaded.so")).ok();
    "./preloaded.so"
}
