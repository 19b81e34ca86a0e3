//! Shared libraries: resolving symbols, finding the library of an address, identifying its build, and loading it.

use anyhow::{Context, Result, bail};
use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, NoteIterator, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};
use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};
use xxhash_rust::xxh3::Xxh3;

type Segment = elf::ProgramHeader64<LE>;

/// Identifies one build of a library, independently of its path.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct BuildId {
    /// The size of the executable segments, which excludes most libraries without hashing them.
    code_size: u64,
    /// The GNU build ID, or a hash of the read-only segments if there is none.
    id: Vec<u8>,
}

fn loadable(segments: &[Segment]) -> impl Iterator<Item = &Segment> {
    segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
}

fn code_size(segments: &[Segment]) -> u64 {
    let code = loadable(segments).filter(|segment| segment.p_flags(LE).contains(elf::PF_X));
    code.map(|segment| segment.p_filesz(LE)).fold(0, u64::saturating_add)
}

impl BuildId {
    fn of<'a>(segments: &[Segment], content: impl Fn(&Segment) -> &'a [u8]) -> Self {
        let notes = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_NOTE);
        let notes =
            notes.filter_map(|s| NoteIterator::<FileHeader64<LE>>::new(LE, s.p_align(LE), content(s)).ok());
        let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
        let id = match notes.find(|n| n.name() == elf::ELF_NOTE_GNU && n.n_type(LE) == elf::NT_GNU_BUILD_ID) {
            Some(note) => note.desc().to_vec(),
            None => {
                let mut hash = Xxh3::new();
                let read_only = loadable(segments).filter(|segment| !segment.p_flags(LE).contains(elf::PF_W));
                read_only.for_each(|segment| hash.update(content(segment)));
                hash.digest128().to_le_bytes().to_vec()
            }
        };
        Self { code_size: code_size(segments), id }
    }

    /// Reads the file without loading it, so that no constructor of a wrong library runs.
    pub fn of_file(path: &Path) -> Result<Self> {
        let file = map(path)?;
        let segments = FileHeader64::<LE>::parse(&*file)?.program_headers(LE, &*file)?;
        Ok(Self::of(segments, |segment| segment.data(LE, &*file).unwrap_or_default()))
    }
}

/// A symbol in the dynamic linker's global scope, resolved on first use.
pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// For macros, which cannot build a C string literal. `name` ends with a NUL byte.
    pub const fn from_bytes(name: &'static [u8]) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name) else { panic!("`name` has no final NUL") };
        Self::new(name)
    }

    #[inline]
    pub fn find(&self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Ordering::Relaxed)).or_else(|| {
            std::hint::cold_path();
            // SAFETY: `name` is a C string.
            let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, self.name.as_ptr()) };
            self.address.store(address, Ordering::Relaxed);
            NonNull::new(address)
        })
    }

    /// Panics if the symbol is not defined.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        self.find().unwrap_or_else(|| panic!("symbol {:?} is not defined", self.name)).as_ptr()
    }
}

/// Maps a file for reading.
pub fn map(path: &Path) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: libraries and cache files are replaced by renaming, not truncated in place.
    unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }
}

/// The main program, or a library that is loaded now.
pub struct Library {
    /// The name under which the dynamic linker knows it. Empty for the main program.
    name: CString,
    base: usize,
    segments: Vec<Segment>,
}

impl Library {
    /// Visits each loaded library while it cannot be unloaded, until `visit` gives a result.
    fn find<T>(mut visit: impl FnMut(Self) -> Option<T>) -> Option<T> {
        unsafe extern "C" fn visit_library(
            info: *mut libc::dl_phdr_info,
            _: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the linker passes a valid description, and `visit` is the closure below.
            unsafe {
                let info = &*info;
                let segments =
                    std::slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into()).to_vec();
                let name = CStr::from_ptr(info.dlpi_name).into();
                let library = Library { name, base: info.dlpi_addr as usize, segments };
                (*visit.cast::<&mut dyn FnMut(Library) -> bool>())(library).into()
            }
        }
        let mut found = None;
        let mut step: &mut dyn FnMut(Self) -> bool = &mut |library| {
            found = visit(library);
            found.is_some()
        };
        // SAFETY: `visit_library` gets the closure, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit_library), (&raw mut step).cast()) };
        found
    }

    pub fn containing(address: usize) -> Option<Self> {
        Self::find(|library| library.segment_at(address).is_some().then_some(library))
    }

    pub fn find_by_build_id(build: &BuildId) -> Option<Self> {
        Self::find(|library| {
            (code_size(&library.segments) == build.code_size && library.get_build_id() == *build)
                .then_some(library)
        })
    }

    /// A loaded library that the linker would take for the file or soname `name`.
    pub fn named(name: &OsStr) -> Option<Self> {
        Self::dlopen_with_flags(name, libc::RTLD_NOLOAD).ok()
    }

    /// Loads a library with `RTLD_DEEPBIND`, for the rest of the process.
    pub fn open(path: &Path) -> Result<Self> {
        Self::dlopen_with_flags(path.as_os_str(), libc::RTLD_DEEPBIND | libc::RTLD_NODELETE)
    }

    fn dlopen_with_flags(name: &OsStr, flags: c_int) -> Result<Self> {
        let name = CString::new(name.as_bytes())?;
        let mut map: *const usize = std::ptr::null();
        // SAFETY: the name is a C string, and a link map starts with the library's base address.
        let base = unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags);
            if handle.is_null() {
                let error = libc::dlerror();
                let message = if error.is_null() { c"not loaded" } else { CStr::from_ptr(error) };
                bail!("{}", message.to_string_lossy());
            }
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            let base = map.read();
            libc::dlclose(handle);
            base
        };
        Self::find(|library| (library.base == base).then_some(library)).context("the library was unloaded")
    }

    /// Makes the dynamic linker resolve `name` to this library, if the file `name` in its directory is the same file.
    ///
    /// A client that asks for the file name without a version would otherwise not find the copy that is loaded.
    pub fn add_alias(name: &CStr) {
        // SAFETY: nothing is loaded. The search follows our run path, and the linker records the name if it matches.
        unsafe {
            libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            libc::dlerror();
        }
    }

    /// Keeps the library loaded after any `dlclose`.
    pub fn pin(&self) {
        if !self.name.is_empty() {
            let flags = libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            Self::dlopen_with_flags(OsStr::from_bytes(self.name.as_bytes()), flags).ok();
        }
    }

    fn segment_at(&self, address: usize) -> Option<&Segment> {
        let offset = address.wrapping_sub(self.base) as u64;
        loadable(&self.segments)
            .find(|segment| offset.wrapping_sub(segment.p_vaddr(LE)) < segment.p_memsz(LE))
    }

    fn content(&self, segment: &Segment) -> &[u8] {
        let start = self.base + segment.p_vaddr(LE) as usize;
        // SAFETY: the linker has mapped the segment there.
        unsafe { std::slice::from_raw_parts(start as *const u8, segment.p_filesz(LE) as usize) }
    }

    pub fn get_build_id(&self) -> BuildId {
        BuildId::of(&self.segments, |segment| self.content(segment))
    }

    /// The address ranges of its writable segments.
    pub fn writable_ranges(&self) -> Vec<Range<usize>> {
        let writable = loadable(&self.segments).filter(|segment| segment.p_flags(LE).contains(elf::PF_W));
        let start = |segment: &Segment| self.base + segment.p_vaddr(LE) as usize;
        writable.map(|segment| start(segment)..start(segment) + segment.p_memsz(LE) as usize).collect()
    }

    pub fn base(&self) -> usize {
        self.base
    }

    /// The absolute path that it was loaded from. `None` for the main program, which cannot be opened.
    pub fn path(&self) -> Option<PathBuf> {
        let name = Path::new(OsStr::from_bytes(self.name.as_bytes()));
        if name.is_absolute() || self.name.is_empty() {
            return name.is_absolute().then(|| name.into());
        }
        // The working directory may have changed, but the linker recorded the library's directory when it loaded it.
        let mut directory = [0u8; libc::PATH_MAX as usize];
        // SAFETY: nothing is loaded, and the buffer holds any path.
        let known = unsafe {
            let handle = libc::dlopen(self.name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            !handle.is_null()
                && libc::dlinfo(handle, libc::RTLD_DI_ORIGIN, directory.as_mut_ptr().cast()) == 0
        };
        let directory = CStr::from_bytes_until_nul(&directory).ok().filter(|_| known)?;
        Some(Path::new(OsStr::from_bytes(directory.to_bytes())).join(name.file_name()?))
    }

    /// The strings of the dynamic section's entries with that tag.
    fn dynamic_strings(&self, tag: elf::DynamicTag) -> Vec<&CStr> {
        let Some(dynamic) = self.segments.iter().find(|segment| segment.p_type(LE) == elf::PT_DYNAMIC) else {
            return Vec::new();
        };
        let entries =
            object::pod::slice_from_all_bytes::<elf::Dyn64<LE>>(self.content(dynamic)).unwrap_or_default();
        let values = |tag| entries.iter().filter(move |e| e.d_tag(LE) == tag).map(|e| e.d_val(LE) as usize);
        // The linker relocates the table's address, except in a read-only dynamic section.
        let table = values(elf::DT_STRTAB)
            .next()
            .map_or(0, |address| if address < self.base { self.base + address } else { address });
        // SAFETY: these entries are offsets of C strings in the table.
        values(tag).map(|offset| unsafe { CStr::from_ptr((table + offset) as *const _) }).collect()
    }

    pub fn soname(&self) -> Option<Vec<u8>> {
        self.dynamic_strings(elf::DT_SONAME).first().map(|name| name.to_bytes().to_vec())
    }

    /// Whether another loaded library is linked against this one.
    pub fn is_needed_by_another(&self) -> bool {
        let soname = self.soname().unwrap_or_default();
        // The first release had no version in its soname.
        let is_own_soname = |name: &&CStr| soname.starts_with(name.to_bytes());
        let needs = |library: &Self| library.dynamic_strings(elf::DT_NEEDED).iter().any(is_own_soname);
        Self::find(|library| needs(&library).then_some(())).is_some()
    }

    /// Whether `LD_PRELOAD` names this library, so that child processes load it too.
    pub fn is_preloaded(&self) -> bool {
        let list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        let mut names = list.as_bytes().split(|byte| b": ".contains(byte)).filter(|name| !name.is_empty());
        names
            .any(|name| Self::named(OsStr::from_bytes(name)).is_some_and(|library| library.base == self.base))
    }

    /// This library.
    pub fn own() -> Self {
        Self::containing(Self::own as *const () as usize).expect("our code is in a loaded library")
    }
}

/// The contents of the dynamic symbol `name` in the ELF file `file`.
pub fn find_symbol_data<'a>(file: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let elf = object::read::elf::ElfFile64::<LE>::parse(file).ok()?;
    let symbol = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?;
    elf.section_by_index(symbol.section_index()?).ok()?.data_range(symbol.address(), symbol.size()).ok()?
}

/// The address range of the exported function at `function`. Empty if there is none.
pub fn get_function_range(function: usize) -> Range<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut symbol: *const libc::Elf64_Sym = std::ptr::null();
    // SAFETY: zeroes are a valid `Dl_info`, and the linker sets `symbol` to the symbol's entry or null.
    let size = unsafe {
        libc::dladdr1(function as _, &mut std::mem::zeroed(), (&raw mut symbol).cast(), RTLD_DL_SYMENT);
        symbol.as_ref().map_or(0, |symbol| symbol.st_size as usize)
    };
    function..function + size
}

/// Formats `address` as a symbol or offset, and a library.
pub fn describe(address: usize) -> String {
    let Some(library) = Library::containing(address) else {
        return format!("{address:#x} in code that Julia compiled");
    };
    // SAFETY: zeroes are a valid `Dl_info`, which the linker fills with C strings or nulls.
    let symbol = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found =
            libc::dladdr(address as *const c_void, &mut info) != 0 && info.dli_saddr as usize == address;
        (found && !info.dli_sname.is_null()).then(|| CStr::from_ptr(info.dli_sname).to_string_lossy().into())
    };
    let function = symbol.unwrap_or_else(|| format!("{:#x}", address - library.base));
    let file = library.path().map_or("the main program".into(), |path| path.display().to_string());
    format!("{function} in {file}")
}
