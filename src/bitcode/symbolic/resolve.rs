//! Resolves symbolic references to this process's objects.

use super::SymbolicReference::{self, *};
use super::describe::get_binding_properties;
use super::{Failure, Id, Table, fingerprint, format_global, root_paths};
use crate::host::{Kind, Reflect};
use crate::host::{Module, Value};
use anyhow::{Context, Result, bail, ensure};

struct Resolver<'a> {
    reflect: &'a Reflect,
    references: &'a [SymbolicReference],
    resolved: Vec<Option<Value>>,
}

impl Resolver<'_> {
    fn get(&self, id: Id) -> Result<Value> {
        let object = self.resolved.get(id as usize).copied().flatten();
        object.with_context(|| format!("corrupt unit: reference index {id} is unresolved"))
    }

    /// `first`, then the objects of `rest`.
    fn list(&self, first: Option<Value>, rest: &[Id]) -> Result<Vec<Value>> {
        first.into_iter().map(Ok).chain(rest.iter().map(|&id| self.get(id))).collect()
    }

    fn apply(&self, declared: Value, parameters: &[Id]) -> Result<Value> {
        self.reflect.call_core("apply_type", &self.list(Some(declared), parameters)?)
    }

    fn module(&self, id: Id) -> Result<Module> {
        Module::try_from_value(self.get(id)?)
    }

    fn global_name(&self, module: Id, name: &[u8]) -> String {
        self.module(module).map(|module| format_global(module, name)).unwrap_or_default()
    }

    /// The name in error messages of an object that was resolved by name.
    fn name(&self, id: Id) -> String {
        match &self.references[id as usize] {
            Constant { module, name } => self.global_name(*module, name),
            Field { holder, index } => {
                format!("field {} of {}", index + 1, self.name(*holder))
            }
            Checked { object, .. } => self.name(*object),
            _ => "an object".into(),
        }
    }

    fn constant(&self, module: Id, name: &[u8]) -> Result<Value> {
        let value = self.reflect.constant(self.module(module)?, self.reflect.gc.symbol(name)?)?;
        value.with_context(|| format!("this process has no constant {}", self.global_name(module, name)))
    }

    fn resolve(&self, reference: &SymbolicReference) -> Result<Value> {
        let reflect = self.reflect;
        Ok(match *reference {
            Symbol(ref text) => reflect.gc.symbol(text)?,
            StringValue(ref text) => reflect.gc.string(text)?,
            Package { ref name, uuid } => {
                let package = root_paths::package(reflect, name, uuid)?;
                package.with_context(|| format!("the package {name} is not loaded: import it first"))?.value()
            }
            Constant { module, ref name } => self.constant(module, name)?,
            Field { holder, index } => {
                let value = self.get(holder)?.get_field_at(&reflect.gc, index as usize)?;
                value
                    .with_context(|| format!("field {} of {} is unassigned", index + 1, self.name(holder)))?
            }
            Literal { method, index, code } => {
                let method = self.get(method)?;
                ensure!(reflect.kind(method)? == Kind::Method, "corrupt unit: a literal has no Method");
                let (found, literals) = fingerprint::code(reflect, method)?;
                ensure!(found == code, "the method {} has changed", reflect.show(method));
                *literals.get(index as usize).with_context(|| format!("corrupt unit: no literal {index}"))?
            }
            Checked { object, datatype } => {
                let (value, expected) = (self.get(object)?, self.get(datatype)?);
                let found = value.datatype().value();
                if !reflect.gc.identical(found, expected) {
                    bail!(
                        "{} is a {}, and was a {}",
                        self.name(object),
                        reflect.show(found),
                        reflect.show(expected)
                    );
                }
                value
            }
            Declared { module, ref name, shape } => {
                let declared = self.constant(module, name)?;
                let is_same = fingerprint::shape(reflect, declared).is_ok_and(|found| found == shape);
                let global = || self.global_name(module, name);
                ensure!(is_same, "the type {} is defined differently in this process", global());
                declared
            }
            Applied { declared, ref parameters } => self.apply(self.get(declared)?, parameters)?,
            Union(a, b) => self.apply(reflect.core("Union")?, &[a, b])?,
            TypeVar { ref name, lower, upper } => {
                reflect.call_core("TypeVar", &self.list(Some(reflect.gc.symbol(name)?), &[lower, upper])?)?
            }
            UnionAll { variable, body } => {
                reflect.call_core("UnionAll", &self.list(None, &[variable, body])?)?
            }
            Vararg(ref parameters) if parameters.is_empty() => reflect.core("Vararg")?,
            Vararg(ref parameters) => self.apply(reflect.core("Vararg")?, parameters)?,
            TypeName { declared } => {
                let datatype = fingerprint::unwrap_unionall(reflect, self.get(declared)?)?;
                reflect.field(datatype.context("corrupt unit: a TypeName has no type")?.value(), "name")?
            }
            Instance { datatype } => reflect.field(self.get(datatype)?, "instance")?,
            Primitive { datatype, ref bytes } => reflect.new_primitive(self.get(datatype)?, bytes)?,
            Struct { datatype, ref fields } => {
                reflect.new_struct(self.get(datatype)?, &self.list(None, fields)?)?
            }
            SimpleVector(ref items) => reflect.call_core("svec", &self.list(None, items)?)?,
            Binding { module, ref name, is_defined, is_constant, declared_type } => {
                let (owner, symbol, expected) =
                    (self.module(module)?, reflect.gc.symbol(name)?, self.get(declared_type)?);
                let (now_defined, now_constant, now_declared) =
                    get_binding_properties(reflect, owner.value(), symbol)?;
                let global = || self.global_name(module, name);
                let is_declared = now_defined || now_declared != reflect.core("Any")?;
                ensure!(is_declared || !is_defined, "this process has no global {}", global());
                ensure!(
                    reflect.gc.identical(now_declared, expected)
                        && (now_constant == is_constant || !is_defined),
                    "the global {} is declared differently in this process",
                    global()
                );
                reflect.binding(owner, symbol)?
            }
            GlobalRef { module, ref name } => {
                reflect.call_core("GlobalRef", &[self.get(module)?, reflect.gc.symbol(name)?])?
            }
            Method { signature } => {
                let signature = self.get(signature)?;
                let missing = || format!("this process has no method for {}", reflect.show(signature));
                let method = reflect.method(signature)?.with_context(missing)?;
                ensure!(reflect.test("<:", &[reflect.field(method, "sig")?, signature])?, missing());
                method
            }
            MethodInstance { method, signature } => {
                reflect.specialize(self.get(method)?, self.get(signature)?)?
            }
        })
    }
}

/// The object of each reference, or `None` where this process has none.
pub(super) fn resolve_available(reflect: &Reflect, references: &[SymbolicReference]) -> Vec<Option<Value>> {
    let mut resolver = Resolver { reflect, references, resolved: Vec::new() };
    for reference in references {
        resolver.resolved.push(resolver.resolve(reference).ok());
    }
    resolver.resolved
}

/// The objects of `table`. They are unrooted, and valid while GC is disabled.
pub fn resolve(reflect: &Reflect, table: &Table) -> Result<Vec<Value>, Failure> {
    let mut resolver = Resolver { reflect, references: &table.references, resolved: Vec::new() };
    let mut object = |id: Id| {
        // The references of an object's components precede its own.
        for reference in table.references.iter().take(id as usize + 1).skip(resolver.resolved.len()) {
            resolver.resolved.push(Some(resolver.resolve(reference)?));
        }
        resolver.get(id)
    };
    table.objects.iter().enumerate().map(|(index, &id)| object(id).map_err(|error| (index, error))).collect()
}
