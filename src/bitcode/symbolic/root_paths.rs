//! Finds a stable root path to an object: from a constant through `const` fields, or from a method's source.

use super::fingerprint;
use crate::host::{Kind, Reflect};
use crate::host::{Module, Root, Value};
use anyhow::Result;
use once_cell::unsync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;

const MAX_PATH_LENGTH: usize = 32;

/// Whether it has the type of `r"a"`, `big"1"`, `:(a + b)` or the format of `@printf`.
fn is_syntax(object: Value) -> bool {
    matches!(&*object.datatype().name(), "Regex" | "BigInt" | "BigFloat" | "Expr" | "Format")
}

/// A constant, and the fields that lead from its value to an object.
#[derive(Clone)]
pub struct Path {
    pub module: Module,
    pub name: Value,
    pub fields: Vec<u32>,
}

/// What a scan of some modules found. Only the modules are rooted: a path is checked before it is used.
#[derive(Default)]
struct Index {
    paths: FxHashMap<usize, Path>,
    modules: Vec<Root>,
}

// SAFETY: `modules` keeps the modules alive, and symbols are permanent.
unsafe impl Send for Index {}
// SAFETY: as for `Send`.
unsafe impl Sync for Index {}

/// The last scans of `Main` and of the packages, cached across saves.
static INDEXES: Mutex<[Option<Arc<Index>>; 2]> = Mutex::new([None, None]);
const MAIN: usize = 0;
const PACKAGES: usize = 1;

/// Whether another process would find the module by its name.
pub fn is_named(reflect: &Reflect, module: Module) -> Result<bool> {
    match module.parent() {
        Some(parent) => {
            let name = reflect.call("nameof", &[module.value()])?;
            Ok(reflect.constant(parent, name)? == Some(module.value()) && is_named(reflect, parent)?)
        }
        None => Ok(package(reflect, &module.name(), module.uuid())? == Some(module)),
    }
}

/// The loaded root module with that name and UUID.
pub fn package(reflect: &Reflect, name: &str, uuid: Option<u128>) -> Result<Option<Module>> {
    let julia = &reflect.gc;
    Ok(match name {
        "Core" => Some(reflect.gc.core_module()),
        "Base" => Some(julia.base_module()),
        "Main" => Some(julia.main_module()),
        _ => {
            julia.loaded_modules()?.into_iter().rfind(|module| module.uuid() == uuid && module.name() == name)
        }
    })
}

/// Visits each constant of `Main` or of the packages, and of their submodules.
fn for_each_constant(
    reflect: &Reflect,
    scope: usize,
    mut visit: impl FnMut(Module, Value, Value) -> Result<()>,
) -> Result<()> {
    let (julia, main) = (&reflect.gc, reflect.gc.main_module());
    let mut modules = VecDeque::from([main]);
    if scope == PACKAGES {
        modules =
            [vec![reflect.gc.core_module(), julia.base_module()], julia.loaded_modules()?].concat().into();
        modules.retain(|&module| module != main);
    }
    let mut visited = FxHashSet::default();
    while let Some(module) = modules.pop_front() {
        if !visited.insert(module) || !is_named(reflect, module)? {
            continue;
        }
        for name in reflect.names(module)? {
            let Some(value) = reflect.constant(module, name)? else { continue };
            modules.extend(Module::from_value(value).filter(|inner| inner.parent() == Some(module)));
            visit(module, name, value)?;
        }
    }
    Ok(())
}

/// The fields of a type that may lead to another object, and that cannot change.
fn find_const_fields(reflect: &Reflect, object: Value) -> Result<Vec<u32>> {
    let (datatype, mut fields) = (object.datatype(), Vec::new());
    if matches!(reflect.kind(object)?, Kind::Immutable | Kind::Mutable) && datatype.has_pointers() {
        for index in 0..reflect.count("nfields", &[object])? {
            if reflect.test("isconst", &[datatype.value(), reflect.gc.box_int64(index as i64 + 1)?])? {
                fields.push(index as u32);
            }
        }
    }
    Ok(fields)
}

/// The index key of `object`. An isbits value has no stable address, so it is keyed by `objectid`.
fn key(reflect: &Reflect, object: Value) -> Result<usize> {
    match object.datatype().has_pointers() {
        true => Ok(object.as_ptr::<u8>() as usize),
        false => reflect.gc.identity_hash(object),
    }
}

fn scan_constants(reflect: &Reflect, scope: usize) -> Result<Index> {
    let (mut index, mut worklist) = (Index::default(), VecDeque::new());
    for_each_constant(reflect, scope, |module, name, value| {
        if index.modules.last().is_none_or(|last| last.get() != module.value()) {
            index.modules.push(Root::new(reflect.gc.julia, module.value()));
        }
        worklist.push_back((value, Path { module, name, fields: Vec::new() }));
        Ok(())
    })?;
    // Breadth first, so that the shortest path wins, and then the earliest package.
    let mut fields_by_type = FxHashMap::default();
    while let Some((object, path)) = worklist.pop_front() {
        let key = key(reflect, object)?;
        if index.paths.contains_key(&key) || path.fields.len() > MAX_PATH_LENGTH {
            continue;
        }
        // Most constants are functions, each with a type of its own.
        if object.datatype().has_pointers() {
            let fields = fields_by_type.entry(object.datatype().value()).or_insert_with(OnceCell::new);
            let fields = fields.get_or_try_init(|| find_const_fields(reflect, object))?;
            for &field in fields {
                let inner = Path { fields: [&path.fields[..], &[field]].concat(), ..path };
                worklist
                    .extend(object.get_field_at(&reflect.gc, field as usize)?.map(|value| (value, inner)));
            }
        }
        index.paths.insert(key, path);
    }
    Ok(index)
}

impl Path {
    /// The constant's value, and each field's in turn.
    pub fn steps(&self, reflect: &Reflect) -> Option<Vec<Value>> {
        let mut steps = vec![reflect.constant(self.module, self.name).ok()??];
        for &field in &self.fields {
            let holder = steps[steps.len() - 1];
            find_const_fields(reflect, holder).ok()?.contains(&field).then_some(())?;
            steps.push(holder.get_field_at(&reflect.gc, field as usize).ok()??);
        }
        Some(steps)
    }
}

/// The root path lookups of one save, which scans each scope at most once.
#[derive(Default)]
pub struct RootPathIndex {
    is_fresh: [bool; 2],
    /// For each scope, the methods whose `roots` contain each object.
    methods: [Option<FxHashMap<Value, Vec<Value>>>; 2],
}

/// A package's object is in its image, and is named by the package even if `Main` has a name for it too.
fn scopes(object: Value) -> [usize; 2] {
    if object.in_image() { [PACKAGES, MAIN] } else { [MAIN, PACKAGES] }
}

impl RootPathIndex {
    pub fn constant(&mut self, reflect: &Reflect, object: Value) -> Result<Option<Path>> {
        let key = key(reflect, object)?;
        for scope in scopes(object) {
            loop {
                let index = INDEXES.lock()[scope].clone();
                if let Some(path) = index.as_ref().and_then(|index| index.paths.get(&key)) {
                    let end = path.steps(reflect).and_then(|mut steps| steps.pop());
                    if end.is_some_and(|end| reflect.gc.identical(end, object))
                        && is_named(reflect, path.module)?
                    {
                        return Ok(Some(path.clone()));
                    }
                }
                if std::mem::replace(&mut self.is_fresh[scope], true) {
                    break;
                }
                let index = Arc::new(scan_constants(reflect, scope)?);
                INDEXES.lock()[scope] = Some(index);
            }
        }
        Ok(None)
    }

    /// A method whose source has the object, its position among the literals, and the code's fingerprint.
    pub fn literal(&mut self, reflect: &Reflect, object: Value) -> Result<Option<(Value, u32, u64)>> {
        // Searching all methods takes a second. A new object cannot be a literal of an image's method, but
        // `Main` may have added a method to an image's function.
        let is_precompiled = |module: &Module| module.value().in_image();
        let may_be_in_package = object.in_image()
            || is_syntax(object)
            || !reflect.gc.loaded_modules()?.iter().all(is_precompiled);
        for scope in scopes(object).into_iter().filter(|&scope| scope == MAIN || may_be_in_package) {
            if self.methods[scope].is_none() {
                self.methods[scope] = Some(methods_by_root(reflect, scope)?);
            }
            // A method also roots the literals of those that were inlined into it.
            for &method in self.methods[scope].iter().filter_map(|methods| methods.get(&object)).flatten() {
                let (code, literals) = fingerprint::code(reflect, method)?;
                if let Some(index) = literals.iter().position(|&literal| literal == object) {
                    return Ok(Some((method, index as u32, code)));
                }
            }
        }
        Ok(None)
    }
}

fn methods_by_root(reflect: &Reflect, scope: usize) -> Result<FxHashMap<Value, Vec<Value>>> {
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for_each_constant(reflect, scope, |module, name, value| {
        let Some(datatype) = fingerprint::unwrap_unionall(reflect, value)? else { return Ok(()) };
        if datatype.module() != module || reflect.symbol_bytes(name)? != datatype.name().as_bytes() {
            return Ok(());
        }
        let function_type = match datatype.name().starts_with('#') {
            true => value,
            false => reflect.call_core("apply_type", &[reflect.core("Type")?, value])?,
        };
        for method in reflect.methods_of(function_type)? {
            let roots = reflect.optional_field(method, "roots")?;
            let mut worklist = roots.map_or(Ok(Vec::new()), |roots| reflect.items(roots))?;
            // Methods of `Main` are often redefined, so only objects of literal syntax are named through them.
            let owner = Module::try_from_value(reflect.field(method, "module")?)?;
            if owner.get_module_path()[0] == reflect.gc.main_module() {
                worklist.retain(|&root| is_syntax(root));
            }
            // A literal may be an immutable object with mutable ones inside, such as a `Printf.Format`.
            let mut visited = FxHashSet::default();
            while let Some(object) = worklist.pop() {
                match reflect.kind(object)? {
                    Kind::Mutable | Kind::Expr => found.entry(object).or_default().push(method),
                    Kind::Immutable if object.datatype().has_pointers() && visited.insert(object) => {
                        worklist.extend(reflect.fields(object)?.into_iter().flatten());
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    })?;
    Ok(found)
}
