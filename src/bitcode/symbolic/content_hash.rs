//! Process-independent hashes of lowered code, constant values and type declarations.

use super::fingerprint::{is_builtin_module, is_generated_name};
use crate::host::{Datatype, Module, Value};
use crate::host::{Kind, Reflect};
use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::Xxh3Default;

/// Whether `datatype` is the type of a user's closure, whose name differs between processes.
pub fn is_closure_type(reflect: &Reflect, datatype: Datatype) -> Result<bool> {
    Ok(is_generated_name(datatype.name().as_bytes())
        && !is_builtin_module(reflect, datatype.module())
        && reflect.test("<:", &[datatype.value(), reflect.core("Function")?])?)
}

/// What the hashed objects refer to by name or identity only.
#[derive(Default)]
pub struct NamedReferences {
    /// The module and name of each `GlobalRef`.
    pub globals: Vec<(Module, Value)>,
    /// The types from outside `Core` and `Base`.
    pub types: Vec<Datatype>,
    pub modules: Vec<Module>,
    pub symbols: Vec<Value>,
}

/// Computes one hash. It iterates instead of recursing, so no depth is too great.
pub struct ContentHasher<'a> {
    reflect: &'a Reflect,
    references: &'a mut NamedReferences,
    state: Xxh3Default,
    /// Each object, and whether it is a part of lowered code. Elsewhere an `Expr` is mutable data.
    worklist: Vec<(Value, bool)>,
    /// The objects that can be on a cycle.
    visited: FxHashSet<Value>,
}

impl<'a> ContentHasher<'a> {
    pub fn new(reflect: &'a Reflect, references: &'a mut NamedReferences) -> Self {
        let (worklist, visited) = Default::default();
        Self { reflect, references, state: Xxh3Default::new(), worklist, visited }
    }

    /// Hashes the part of `value` that the compiler can inline: all but its mutable fields and pointers.
    /// For a `Method` or a `CodeInfo` that is the code, including the code of its closures.
    pub fn hash_value(mut self, value: Value) -> Result<u64> {
        self.worklist.push((value, false));
        self.finish()
    }

    /// Hashes the declaration of `datatype`. The types of its fields count by name.
    pub fn hash_declaration(mut self, datatype: Datatype) -> Result<u64> {
        let (reflect, value) = (self.reflect, datatype.value());
        let mut children = vec![value, reflect.field(value, "super")?];
        for predicate in ["ismutabletype", "isabstracttype"] {
            children.push(reflect.call(predicate, &[value])?);
        }
        if reflect.test("isprimitivetype", &[value])? {
            self.add_bytes(&reflect.count("Core.sizeof", &[value]).unwrap_or(0).to_le_bytes());
        }
        let field_names = reflect.field(reflect.field(value, "name")?, "names")?;
        for (index, field_type) in (1..).zip(reflect.field_types(datatype)?) {
            let field = [value, reflect.gc.box_int64(index)?];
            children.extend([
                field_type,
                reflect.call("isconst", &field)?,
                reflect.call("isfieldatomic", &field)?,
            ]);
        }
        if reflect.test("<:", &[value, reflect.gc.base("Enum")?])?
            && let Ok(members) = reflect.call("instances", &[value])
        {
            for member in reflect.fields(members)?.into_iter().flatten() {
                children.extend([member, reflect.call_core("Symbol", &[member])?]);
            }
        }
        self.worklist.extend(children.into_iter().chain([field_names]).map(|child| (child, false)));
        self.finish()
    }

    fn finish(mut self) -> Result<u64> {
        while let Some((value, is_code)) = self.worklist.pop() {
            let (children, is_code) = self.add_node(value, is_code)?;
            self.state.update(&children.len().to_le_bytes());
            self.worklist.extend(children.into_iter().map(|child| (child, is_code)));
        }
        Ok(self.state.digest())
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        self.state.update(&bytes.len().to_le_bytes());
        self.state.update(bytes);
    }

    fn add_name(&mut self, name: &[u8]) {
        if is_generated_name(name) {
            self.add_bytes(&name.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<_>>());
        } else {
            self.add_bytes(name);
        }
    }

    fn add_module(&mut self, module: Module) {
        module.get_module_path().into_iter().for_each(|module| self.add_name(module.name().as_bytes()));
    }

    /// Hashes `value` itself. Returns its children, and whether those are code.
    fn add_node(&mut self, value: Value, is_code: bool) -> Result<(Vec<Value>, bool)> {
        let (reflect, datatype) = (self.reflect, value.datatype());
        let (kind, mut children) = (reflect.kind(value)?, Vec::new());
        let core_name =
            if datatype.module() == reflect.gc.core_module() { datatype.name() } else { String::new() };
        self.add_bytes(core_name.as_bytes());
        match kind {
            Kind::Symbol => {
                self.references.symbols.push(value);
                self.add_name(reflect.symbol_bytes(value)?);
            }
            Kind::String => self.add_bytes(value.string_bytes().unwrap_or_default()),
            Kind::Module => {
                let module = Module::try_from_value(value)?;
                self.references.modules.push(module);
                self.add_module(module);
            }
            Kind::SimpleVector => children = reflect.items(value)?,
            Kind::DataType => {
                let datatype = Datatype::from_value(value).context("expected a DataType")?;
                self.add_name(datatype.name().as_bytes());
                children = reflect.parameters(value)?;
                // Julia's own types move between `Core` and `Base`, and an imported unit outlives a version.
                if !is_builtin_module(reflect, datatype.module()) {
                    self.add_module(datatype.module());
                    self.references.types.push(datatype);
                }
                if is_closure_type(reflect, datatype)? {
                    let wrapper = reflect.field(reflect.field(value, "name")?, "wrapper")?;
                    if self.visited.insert(wrapper) {
                        children.extend(reflect.methods_of(wrapper)?);
                    }
                }
            }
            Kind::GlobalRef => {
                let module = Module::try_from_value(reflect.field(value, "mod")?)?;
                let name = reflect.field(value, "name")?;
                self.add_module(module);
                self.add_name(reflect.symbol_bytes(name)?);
                if is_generated_name(reflect.symbol_bytes(name)?) {
                    children.extend(reflect.constant(module, name)?);
                } else {
                    self.references.globals.push((module, name));
                }
            }
            Kind::Method if self.visited.insert(value) => {
                children.extend([reflect.field(value, "sig")?].into_iter().chain(reflect.get_source(value)?));
                children.extend(reflect.optional_field(value, "generator")?);
            }
            Kind::Mutable if core_name == "CodeInfo" => {
                self.add_bytes(&reflect.get_statement_flags(value)?);
                return Ok((reflect.items(reflect.field(value, "code")?)?, true));
            }
            Kind::Expr if is_code => {
                self.add_bytes(reflect.symbol_bytes(reflect.field(value, "head")?)?);
                children = reflect.items(reflect.field(value, "args")?)?;
            }
            // Moving a method in its file does not change it.
            Kind::Immutable if core_name == "LineNumberNode" => {}
            Kind::Immutable | Kind::Union | Kind::UnionAll | Kind::Vararg | Kind::TypeVar => {
                children.extend(reflect.fields(value)?.into_iter().flatten());
            }
            Kind::Primitive => self.add_bytes(&reflect.bits(value)?),
            Kind::Handle if core_name == "IntrinsicFunction" => self.add_bytes(&reflect.bits(value)?),
            Kind::TypeName => children.push(reflect.field(value, "wrapper")?),
            Kind::Mutable if self.visited.insert(value) => {
                for index in 0..reflect.count("nfields", &[value])? {
                    if reflect
                        .test("isconst", &[datatype.value(), reflect.gc.box_int64(index as i64 + 1)?])?
                    {
                        children.extend(value.get_field_at(&reflect.gc, index)?);
                    }
                }
            }
            _ => {}
        }
        let is_instance = matches!(kind, Kind::Immutable | Kind::Mutable | Kind::Primitive | Kind::Handle);
        if is_instance && (core_name.is_empty() || !reflect.parameters(datatype.value())?.is_empty()) {
            children.push(datatype.value());
        }
        Ok((children, is_code))
    }
}
