//! Converts objects to symbolic references.

use super::SymbolicReference::{self, *};
use super::content_hash::is_closure_type;
use super::root_paths::{self, RootPathIndex};
use super::{Failure, Id, Table, Text, fingerprint};
use crate::host::{Datatype, Module, Value};
use crate::host::{Kind, Reflect};
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

const MAX_DEPTH: usize = 200;

pub struct Describer<'a> {
    reflect: &'a Reflect,
    /// `None` when it describes dependencies, which are found by name alone.
    root_paths: Option<RootPathIndex>,
    /// The types that were described by name.
    pub(super) declared_types: Vec<Datatype>,
    pub(super) references: Vec<SymbolicReference>,
    known: FxHashMap<Value, Id>,
    depth: usize,
}

/// What compiled code assumes about a global: whether it is defined, whether it is constant, and its type.
pub fn get_binding_properties(reflect: &Reflect, module: Value, name: Value) -> Result<(bool, bool, Value)> {
    let global = [module, name];
    let declared = reflect.call_core("get_binding_type", &global)?;
    let is_constant = reflect.test("isconst", &global)?;
    let declared =
        if is_constant || declared == reflect.gc.nothing() { reflect.core("Any")? } else { declared };
    Ok((reflect.test("isdefined", &global)?, is_constant, declared))
}

impl<'a> Describer<'a> {
    pub fn new(reflect: &'a Reflect) -> Self {
        let (root_paths, declared_types, references, known, depth) = Default::default();
        Self { reflect, root_paths: Some(root_paths), declared_types, references, known, depth }
    }

    /// A describer of signatures. A closure's type has no stable name and no methods of other functions
    /// dispatch on it, so it is described as the type of an unrelated function.
    pub(super) fn for_dependencies(reflect: &'a Reflect) -> Self {
        Self { root_paths: None, ..Self::new(reflect) }
    }

    /// `None` if another process cannot refer to `object`.
    pub(super) fn try_describe(&mut self, object: Value) -> Option<Id> {
        self.describe(object).ok()
    }

    pub fn table(&mut self, objects: &[Value]) -> Result<Table, Failure> {
        let describe = |(index, &object)| self.describe(object).map_err(|error| (index, error));
        let objects = objects.iter().enumerate().map(describe).collect::<Result<_, _>>();
        self.known.clear();
        let references = std::mem::take(&mut self.references);
        Ok(Table { references, objects: objects? })
    }

    fn push(&mut self, reference: SymbolicReference) -> Id {
        self.references.push(reference);
        self.references.len() as Id - 1
    }

    fn describe(&mut self, object: Value) -> Result<Id> {
        if let Some(&id) = self.known.get(&object) {
            return Ok(id);
        }
        ensure!(self.depth < MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        let length = self.references.len();
        self.depth += 1;
        let reference = self.describe_by_structure(object).or_else(|error| {
            self.references.truncate(length);
            self.known.retain(|_, &mut id| (id as usize) < length);
            self.describe_by_root_path(object)?.ok_or(error)
        });
        self.depth -= 1;
        let id = self.push(reference?);
        self.known.insert(object, id);
        Ok(id)
    }

    fn all(&mut self, objects: impl IntoIterator<Item = Value>) -> Result<Vec<Id>> {
        objects.into_iter().map(|object| self.describe(object)).collect()
    }

    fn field(&mut self, object: Value, name: &'static str) -> Result<Id> {
        self.describe(self.reflect.field(object, name)?)
    }

    fn name_of(&self, object: Value) -> Result<Text> {
        Ok(self.reflect.symbol_bytes(self.reflect.field(object, "name")?)?.into())
    }

    fn checked(&mut self, found: SymbolicReference, object: Value) -> Result<SymbolicReference> {
        let datatype = self.describe(object.datatype().value())?;
        Ok(Checked { object: self.push(found), datatype })
    }

    fn describe_by_root_path(&mut self, object: Value) -> Result<Option<SymbolicReference>> {
        let (reflect, Some(root_paths)) = (self.reflect, &mut self.root_paths) else { return Ok(None) };
        if let Some(path) = root_paths.constant(reflect, object)? {
            let steps = path.steps(reflect).context("a constant has changed")?;
            let name = reflect.symbol_bytes(path.name)?.into();
            let constant = Constant { module: self.describe(path.module.value())?, name };
            let mut reference = self.checked(constant, steps[0])?;
            for (&index, &value) in path.fields.iter().zip(&steps[1..]) {
                let holder = self.push(reference);
                reference = self.checked(Field { holder, index }, value)?;
            }
            return Ok(Some(reference));
        }
        if matches!(reflect.kind(object)?, Kind::Mutable | Kind::Expr)
            && let Some((method, index, code)) = root_paths.literal(reflect, object)?
        {
            let method = self.describe(method)?;
            return self.checked(Literal { method, index, code }, object).map(Some);
        }
        Ok(None)
    }

    fn module(&mut self, module: Module) -> Result<SymbolicReference> {
        let is_named = root_paths::is_named(self.reflect, module)?;
        ensure!(is_named, "the module {} is anonymous, or has been replaced", module.name());
        Ok(match module.parent() {
            Some(parent) => Constant { module: self.describe(parent.value())?, name: module.name().into() },
            None => Package { name: module.name(), uuid: module.uuid() },
        })
    }

    fn type_(&mut self, object: Value) -> Result<SymbolicReference> {
        let reflect = self.reflect;
        if let Some(datatype) = fingerprint::unwrap_unionall(reflect, object)? {
            if self.root_paths.is_none() && is_closure_type(reflect, datatype)? {
                return self.type_(reflect.gc.base("julia_cmd")?.datatype().value());
            }
            let typename = reflect.field(datatype.value(), "name")?;
            let declared = reflect.field(typename, "wrapper")?;
            if declared == object {
                let current = reflect.constant(datatype.module(), reflect.field(typename, "name")?)?;
                ensure!(current == Some(object), "the type {} has been replaced", datatype.name());
                let (module, name) = (self.describe(datatype.module().value())?, self.name_of(typename)?);
                if self.root_paths.is_none() {
                    self.declared_types.push(datatype);
                    return Ok(Constant { module, name });
                }
                let shape = fingerprint::shape(reflect, object)?;
                return Ok(Declared { module, name, shape });
            }
            if Datatype::from_value(object).is_some() {
                let parameters = self.all(reflect.parameters(object)?)?;
                return Ok(Applied { declared: self.describe(declared)?, parameters });
            }
        }
        // A `TypeVar` is valid only inside its `UnionAll`, so it is registered here.
        let bound = reflect.field(object, "var")?;
        let variable = match self.known.get(&bound) {
            Some(&id) => id,
            None => {
                let (lower, upper) = (self.field(bound, "lb")?, self.field(bound, "ub")?);
                self.push(TypeVar { name: self.name_of(bound)?, lower, upper })
            }
        };
        self.known.insert(bound, variable);
        Ok(UnionAll { variable, body: self.field(object, "body")? })
    }

    fn describe_by_structure(&mut self, object: Value) -> Result<SymbolicReference> {
        let (reflect, datatype) = (self.reflect, object.datatype().value());
        if reflect.optional_field(datatype, "instance")? == Some(object) {
            return Ok(Instance { datatype: self.describe(datatype)? });
        }
        Ok(match reflect.kind(object)? {
            Kind::Symbol => Symbol(reflect.symbol_bytes(object)?.into()),
            Kind::String => StringValue(object.string_bytes().unwrap_or_default().into()),
            Kind::Module => self.module(Module::try_from_value(object)?)?,
            Kind::DataType | Kind::UnionAll => self.type_(object)?,
            Kind::Union => Union(self.field(object, "a")?, self.field(object, "b")?),
            Kind::Vararg => Vararg(self.all(reflect.fields(object)?.into_iter().flatten())?),
            Kind::TypeName => TypeName { declared: self.field(object, "wrapper")? },
            Kind::SimpleVector => SimpleVector(self.all(reflect.items(object)?)?),
            Kind::GlobalRef => GlobalRef { module: self.field(object, "mod")?, name: self.name_of(object)? },
            Kind::Binding => {
                let global = reflect.field(object, "globalref")?;
                let (owner, symbol) = (reflect.field(global, "mod")?, reflect.field(global, "name")?);
                let (is_defined, is_constant, declared) = get_binding_properties(reflect, owner, symbol)?;
                let (module, declared_type) = (self.describe(owner)?, self.describe(declared)?);
                Binding { module, name: self.name_of(global)?, is_defined, is_constant, declared_type }
            }
            Kind::Method => {
                let signature = reflect.field(object, "sig")?;
                let is_current = reflect.method(signature)? == Some(object);
                ensure!(
                    is_current,
                    "the method for {} is anonymous, or has been replaced",
                    reflect.show(signature)
                );
                Method { signature: self.describe(signature)? }
            }
            Kind::MethodInstance => {
                ensure!(reflect.kind(reflect.field(object, "def")?)? == Kind::Method, "it is top-level code");
                MethodInstance {
                    method: self.field(object, "def")?,
                    signature: self.field(object, "specTypes")?,
                }
            }
            Kind::Primitive => Primitive { datatype: self.describe(datatype)?, bytes: reflect.bits(object)? },
            Kind::Immutable => {
                let fields = reflect.fields(object)?;
                let assigned: Vec<_> = fields.iter().map_while(|&field| field).collect();
                ensure!(fields.iter().flatten().count() == assigned.len(), "a field of it is unassigned");
                Struct { datatype: self.describe(datatype)?, fields: self.all(assigned)? }
            }
            Kind::Handle
                if reflect.bits(object)?.iter().all(|&byte| byte == 0)
                    && object.datatype().name().ends_with("Ptr") =>
            {
                Primitive { datatype: self.describe(datatype)?, bytes: reflect.bits(object)? }
            }
            // Showing a type is slow, so the message is built only if there is no root path.
            Kind::Handle => self.describe_by_root_path(object)?.with_context(|| {
                format!("it holds a {}, which means nothing in another process", reflect.show(datatype))
            })?,
            Kind::Mutable | Kind::Expr | Kind::TypeVar => {
                self.describe_by_root_path(object)?.with_context(|| {
                    format!(
                        "it holds a mutable {} that has no name, and a copy would be another object: \
                     make it a `const` of a module",
                        reflect.show(datatype)
                    )
                })?
            }
        })
    }
}
