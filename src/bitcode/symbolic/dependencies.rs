//! The definitions that a module was compiled against, and the check that a loading process has the same.
//!
//! A definition that the loading process lacks is not compared: a unit runs without its source.

use super::content_hash::{ContentHasher, NamedReferences};
use super::fingerprint::{self, is_builtin_module, is_generated_name};
use super::{Describer, Id, Table, Text, format_global, resolve::resolve_available};
use crate::host::Reflect;
use crate::host::codegen::CallGraph;
use crate::host::{Datatype, Module, Value};
use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Serialize, Deserialize)]
struct TypeDependency {
    wrapper: Id,
    declaration_hash: u64,
}

#[derive(Serialize, Deserialize)]
struct ConstantDependency {
    module: Id,
    name: Text,
    value_hash: u64,
}

#[derive(Serialize, Deserialize)]
struct MethodDependency {
    signature: Id,
    /// Whether the hash is of the code that a `@generated` method returns for `signature`.
    is_expansion: bool,
    source_hash: u64,
    /// The constants that the source names, each in the module where it looks the name up.
    constants: Vec<ConstantDependency>,
}

#[derive(Serialize, Deserialize)]
struct DispatchDependency {
    signature: Id,
    is_invoke: bool,
    /// The sum of the hashes of the matching methods of `Core` and `Base`.
    builtin_hash: u64,
    /// The hash of each other matching method's signature, and that signature if it has a name.
    methods: Vec<(u64, Option<Id>)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Dependencies {
    /// What each `Id` refers to.
    table: Table,
    types: Vec<TypeDependency>,
    methods: Vec<MethodDependency>,
    /// Each in the module that owns it.
    constants: Vec<ConstantDependency>,
    dispatches: Vec<DispatchDependency>,
}

fn hash_value(reflect: &Reflect, value: Value) -> Result<u64> {
    ContentHasher::new(reflect, &mut NamedReferences::default()).hash_value(value)
}

/// For a method of `Core` or `Base` in the system image, a hash of its location. The version of Julia
/// determines the source of such a method.
fn hash_builtin_method(reflect: &Reflect, method: Value) -> Result<Option<u64>> {
    let module = Module::try_from_value(reflect.field(method, "module")?)?;
    if !method.in_image() || !is_builtin_module(reflect, module) {
        return Ok(None);
    }
    let (file, line) = (reflect.field(method, "file")?, reflect.field(method, "line")?);
    Ok(Some(xxh3_64(&[reflect.symbol_bytes(file)?, &reflect.bits(line)?].concat())))
}

/// The sum of the hashes of the builtin methods that match, and each other one with its signature's hash.
fn find_matches(reflect: &Reflect, signature: Value, is_invoke: bool) -> Result<(u64, Vec<(u64, Value)>)> {
    let matches = if is_invoke {
        Vec::from_iter(reflect.method(signature)?)
    } else {
        reflect.find_methods(signature)?
    };
    let (mut builtin_hash, mut methods) = (0u64, Vec::new());
    for method in matches {
        match hash_builtin_method(reflect, method)? {
            Some(hash) => builtin_hash = builtin_hash.wrapping_add(hash),
            None => methods.push((hash_value(reflect, reflect.field(method, "sig")?)?, method)),
        }
    }
    Ok((builtin_hash, methods))
}

/// The method that is declared with `signature`, or with `is_expansion` its generated code for `signature`.
fn find_source(reflect: &Reflect, signature: Value, is_expansion: bool) -> Result<Option<Value>> {
    for method in reflect.find_methods(signature)? {
        let declared = reflect.field(method, "sig")?;
        if reflect.test("<:", &[signature, declared])? {
            if is_expansion {
                return reflect.expand_generator(reflect.specialize(method, signature)?);
            } else if reflect.test("<:", &[declared, signature])? {
                return Ok(Some(method));
            }
        }
    }
    Ok(None)
}

struct Recorder<'a> {
    reflect: &'a Reflect,
    describer: Describer<'a>,
    references: NamedReferences,
    value_hashes: FxHashMap<Value, u64>,
    dependencies: Dependencies,
}

impl Recorder<'_> {
    fn hash_value(&mut self, value: Value) -> Result<u64> {
        if let Some(&hash) = self.value_hashes.get(&value) {
            return Ok(hash);
        }
        let hash = ContentHasher::new(self.reflect, &mut self.references).hash_value(value)?;
        self.value_hashes.insert(value, hash);
        Ok(hash)
    }

    fn describe_constant(&mut self, module: Module, name: Value) -> Result<Option<ConstantDependency>> {
        let Some(value) = self.reflect.constant(module, name)? else { return Ok(None) };
        let (value_hash, name) = (self.hash_value(value)?, self.reflect.symbol_bytes(name)?.into());
        let module = self.describer.try_describe(module.value());
        Ok(module.map(|module| ConstantDependency { module, name, value_hash }))
    }

    fn references_closure(&self, signature: Value) -> Result<bool> {
        let mut references = NamedReferences::default();
        ContentHasher::new(self.reflect, &mut references).hash_value(signature)?;
        Ok(references.types.iter().any(|datatype| is_generated_name(datatype.name().as_bytes())))
    }

    /// `source` is a method, or the expansion of one.
    fn add_source(&mut self, signature: Value, source: Value, is_expansion: bool) -> Result<()> {
        let first_global = self.references.globals.len();
        let source_hash = ContentHasher::new(self.reflect, &mut self.references).hash_value(source)?;
        let mut constants = Vec::new();
        for (module, name) in deduplicate(&self.references.globals[first_global..]) {
            if !is_builtin_module(self.reflect, module) {
                constants.extend(self.describe_constant(module, name)?);
            }
        }
        // The code of a closure is a part of the method or the constant that creates it.
        if !self.references_closure(signature)?
            && let Some(signature) = self.describer.try_describe(signature)
        {
            self.dependencies.methods.push(MethodDependency {
                signature,
                is_expansion,
                source_hash,
                constants,
            });
        }
        Ok(())
    }

    fn add_methods(&mut self, method_instances: &[Value]) -> Result<()> {
        let (reflect, mut visited) = (self.reflect, FxHashSet::default());
        for method_instance in deduplicate(method_instances) {
            let method = reflect.field(method_instance, "def")?;
            if Module::from_value(method).is_some() || hash_builtin_method(reflect, method)?.is_some() {
                continue;
            }
            if visited.insert(method) {
                self.add_source(reflect.field(method, "sig")?, method, false)?;
            }
            if let Some(expansion) = reflect.expand_generator(method_instance)? {
                self.add_source(reflect.field(method_instance, "specTypes")?, expansion, true)?;
            }
        }
        Ok(())
    }

    /// Adds each constant that the code names. `Module.name` is a call that inference folds, possibly across
    /// methods, so each symbol of the code counts as a name in each module that the code has as a value.
    fn add_constants(&mut self) -> Result<()> {
        let (reflect, symbols) = (self.reflect, deduplicate(&self.references.symbols));
        let (mut visited_globals, mut visited_modules) = (FxHashSet::default(), FxHashSet::default());
        loop {
            for module in std::mem::take(&mut self.references.modules) {
                if !is_builtin_module(reflect, module) && visited_modules.insert(module) {
                    self.references.globals.extend(symbols.iter().map(|&name| (module, name)));
                }
            }
            let Some((module, name)) = self.references.globals.pop() else { return Ok(()) };
            if reflect.constant(module, name)?.is_some() {
                let owner = reflect.call("binding_module", &[module.value(), name])?;
                let owner = Module::try_from_value(owner)?;
                // `import A: x as y` has no `y` in the owner.
                let owner = if reflect.constant(owner, name)?.is_some() { owner } else { module };
                if !is_builtin_module(reflect, owner) && visited_globals.insert((owner, name)) {
                    let constant = self.describe_constant(owner, name)?;
                    self.dependencies.constants.extend(constant);
                }
            }
        }
    }

    /// Looks up each signature as a loading process will resolve it, with placeholders for closure types.
    fn add_dispatches(&mut self, graph: &CallGraph) -> Result<()> {
        let mut signatures = Vec::new();
        for (list, is_invoke) in [(&graph.call_signatures, false), (&graph.invoke_signatures, true)] {
            let ids = list.iter().filter_map(|&signature| self.describer.try_describe(signature));
            signatures.extend(ids.map(|id| (id, is_invoke)));
        }
        let resolved = resolve_available(self.reflect, &self.describer.references);
        for (signature, is_invoke) in deduplicate(&signatures) {
            let Some(value) = resolved[signature as usize] else { continue };
            let (builtin_hash, matches) = find_matches(self.reflect, value, is_invoke)?;
            let mut methods = Vec::new();
            for (hash, method) in matches {
                let declared = self.reflect.field(method, "sig")?;
                let is_named = !self.references_closure(declared)?;
                methods.push((hash, self.describer.try_describe(declared).filter(|_| is_named)));
            }
            self.dependencies.dispatches.push(DispatchDependency {
                signature,
                is_invoke,
                builtin_hash,
                methods,
            });
        }
        Ok(())
    }

    /// Adds the types that were seen so far, and those of their fields at any depth.
    fn add_types(&mut self) -> Result<()> {
        let (reflect, mut visited) = (self.reflect, FxHashSet::default());
        self.references.types.append(&mut self.describer.declared_types);
        while let Some(datatype) = self.references.types.pop() {
            let wrapper = reflect.field(reflect.field(datatype.value(), "name")?, "wrapper")?;
            if datatype.name().starts_with('#')
                || is_builtin_module(reflect, datatype.module())
                || !visited.insert(wrapper)
            {
                continue;
            }
            let declared = fingerprint::unwrap_unionall(reflect, wrapper)?.context("expected a DataType")?;
            let declaration_hash =
                ContentHasher::new(reflect, &mut self.references).hash_declaration(declared)?;
            let wrapper = self.describer.try_describe(wrapper);
            self.dependencies
                .types
                .extend(wrapper.map(|wrapper| TypeDependency { wrapper, declaration_hash }));
        }
        Ok(())
    }

    /// No method's source covers an emitted closure, but a constant of its module may hold it.
    fn add_closure_constants(&mut self, function: Value) -> Result<()> {
        let (reflect, datatype) = (self.reflect, function.datatype());
        if is_generated_name(datatype.name().as_bytes()) {
            for name in reflect.names(datatype.module())? {
                if !reflect.symbol_bytes(name)?.starts_with(b"#")
                    && reflect.constant(datatype.module(), name)?.is_some_and(|it| it.datatype() == datatype)
                {
                    self.references.globals.push((datatype.module(), name));
                }
            }
        }
        Ok(())
    }
}

fn deduplicate<T: Copy + Eq + std::hash::Hash>(items: &[T]) -> Vec<T> {
    let mut visited = FxHashSet::default();
    items.iter().copied().filter(|&item| visited.insert(item)).collect()
}

impl Dependencies {
    /// Records the types of `objects`, and for an emitted function all that its call graph depends on.
    pub fn record(
        reflect: &Reflect,
        objects: &[Value],
        emitted: Option<(Value, &CallGraph)>,
    ) -> Result<Self> {
        let (references, value_hashes, dependencies) = Default::default();
        let describer = Describer::for_dependencies(reflect);
        let mut recorder = Recorder { reflect, describer, references, value_hashes, dependencies };
        if let Some((function, graph)) = emitted {
            recorder.references.globals.extend(&graph.globals);
            recorder.add_closure_constants(function)?;
            recorder.add_methods(&graph.method_instances)?;
            recorder.add_constants()?;
            recorder.add_dispatches(graph)?;
        }
        for &object in objects {
            recorder.hash_value(object)?;
        }
        recorder.add_types()?;
        let table = Table { references: recorder.describer.references, objects: Vec::new() };
        Ok(Self { table, ..recorder.dependencies })
    }

    /// Fails with the first definition that differs in this process.
    pub fn validate(&self, reflect: &Reflect) -> Result<()> {
        let validator = Validator { reflect, resolved: resolve_available(reflect, &self.table.references) };
        self.types.iter().try_for_each(|it| validator.validate_type(it))?;
        self.methods.iter().try_for_each(|it| validator.validate_method(it))?;
        self.constants.iter().try_for_each(|it| validator.validate_constant(it, false))?;
        self.dispatches.iter().try_for_each(|it| validator.validate_dispatch(it))
    }
}

struct Validator<'a> {
    reflect: &'a Reflect,
    resolved: Vec<Option<Value>>,
}

impl Validator<'_> {
    fn get_object(&self, id: Id) -> Option<Value> {
        *self.resolved.get(id as usize)?
    }

    fn validate_type(&self, dependency: &TypeDependency) -> Result<()> {
        let reflect = self.reflect;
        if let Some(wrapper) = self.get_object(dependency.wrapper)
            && let Some(datatype) = fingerprint::unwrap_unionall(reflect, wrapper)?
        {
            let hash =
                ContentHasher::new(reflect, &mut NamedReferences::default()).hash_declaration(datatype)?;
            let name = || format_global(datatype.module(), datatype.name().as_bytes());
            ensure!(hash == dependency.declaration_hash, "the type {} has changed", name());
        }
        Ok(())
    }

    fn validate_method(&self, dependency: &MethodDependency) -> Result<()> {
        let reflect = self.reflect;
        if let Some(signature) = self.get_object(dependency.signature)
            && let Some(source) = find_source(reflect, signature, dependency.is_expansion)?
        {
            let is_unchanged = hash_value(reflect, source)? == dependency.source_hash;
            ensure!(is_unchanged, "the method {} has changed", self.format_signature(signature));
            dependency.constants.iter().try_for_each(|it| self.validate_constant(it, true))?;
        }
        Ok(())
    }

    /// Without a method in this process that reads it, a variable of the same name is unrelated.
    fn validate_constant(&self, dependency: &ConstantDependency, has_reader: bool) -> Result<()> {
        let reflect = self.reflect;
        let Some(module) = self.get_object(dependency.module) else { return Ok(()) };
        let (module, symbol) = (Module::try_from_value(module)?, reflect.gc.symbol(&dependency.name)?);
        let name = || format_global(module, &dependency.name);
        match reflect.constant(module, symbol)? {
            Some(value) => {
                ensure!(
                    hash_value(reflect, value)? == dependency.value_hash,
                    "the constant {} has changed",
                    name()
                );
            }
            None if has_reader && reflect.test("isdefined", &[module.value(), symbol])? => {
                ensure!(
                    reflect.test("isconst", &[module.value(), symbol])?,
                    "{} is no longer a constant",
                    name()
                );
            }
            None => {}
        }
        Ok(())
    }

    fn validate_dispatch(&self, dependency: &DispatchDependency) -> Result<()> {
        let Some(signature) = self.get_object(dependency.signature) else { return Ok(()) };
        let (builtin_hash, matches) = find_matches(self.reflect, signature, dependency.is_invoke)?;
        let call = || self.format_signature(signature);
        for &(hash, method) in &matches {
            if !dependency.methods.iter().any(|&(expected, _)| expected == hash) {
                let method = self.format_signature(self.reflect.field(method, "sig")?);
                bail!("the method {method} now matches the call {}", call());
            }
        }
        let mut is_complete = true;
        for &(expected, declared) in &dependency.methods {
            if !matches.iter().any(|&(hash, _)| hash == expected) {
                if let Some(declared) = declared.and_then(|id| self.get_object(id)) {
                    bail!(
                        "the method {} no longer matches the call {}",
                        self.format_signature(declared),
                        call()
                    );
                }
                is_complete = false;
            }
        }
        let is_unchanged = !is_complete || builtin_hash == dependency.builtin_hash;
        ensure!(is_unchanged, "the methods of Base that match the call {} have changed", call());
        Ok(())
    }

    /// Formats `Tuple{typeof(f), Int}` as `Main.f(::Int64)`.
    fn format_signature(&self, signature: Value) -> String {
        let reflect = self.reflect;
        let format_call = || {
            let tuple = fingerprint::unwrap_unionall(reflect, signature).ok()??;
            let types = reflect.parameters(tuple.value()).ok()?;
            let function = Datatype::from_value(*types.first()?)?;
            let name = format_global(function.module(), function.name().strip_prefix('#')?.as_bytes());
            let arguments: Vec<_> = types[1..].iter().map(|&it| format!("::{}", reflect.show(it))).collect();
            Some(format!("{name}({})", arguments.join(", ")))
        };
        format_call().unwrap_or_else(|| reflect.show(signature))
    }
}
