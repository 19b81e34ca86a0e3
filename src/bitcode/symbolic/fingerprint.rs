//! The hashes in `Declared` and `Literal` references. Saved files store them, so the algorithm is fixed.

use crate::host::{Datatype, Module, Value};
use crate::host::{Kind, Reflect};
use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

const MAX_DEPTH: usize = 200;

/// The `DataType` inside any `UnionAll`s.
pub fn unwrap_unionall(reflect: &Reflect, mut wrapped: Value) -> Result<Option<Datatype>> {
    while Datatype::from_value(wrapped).is_none() && reflect.kind(wrapped)? == Kind::UnionAll {
        wrapped = reflect.field(wrapped, "body")?;
    }
    Ok(Datatype::from_value(wrapped))
}

/// Whether `module` is in `Core` or `Base`, and so is determined by the version of Julia.
pub fn is_builtin_module(reflect: &Reflect, module: Module) -> bool {
    [reflect.gc.core_module(), reflect.gc.base_module()].contains(&module.get_module_path()[0])
}

/// Whether lowering numbered the name, as it does for closures and the bodies of keyword methods.
pub fn is_generated_name(name: &[u8]) -> bool {
    name.array_windows().any(|[first, second]| *first == b'#' && second.is_ascii_digit())
}

struct Fingerprint<'a> {
    reflect: &'a Reflect,
    hash: Xxh3Default,
    /// The types whose fields are being added.
    open: Vec<Value>,
    literals: Vec<Value>,
}

impl<'a> Fingerprint<'a> {
    fn new(reflect: &'a Reflect) -> Self {
        Self { reflect, hash: Xxh3Default::new(), open: Vec::new(), literals: Vec::new() }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.hash.update(&(bytes.len() as u64).to_le_bytes());
        self.hash.update(bytes);
    }

    /// Generated names have numbers that differ between processes.
    fn add_name(&mut self, name: &[u8]) {
        let is_generated = name.contains(&b'#');
        self.add(
            &name.iter().copied().filter(|byte| !(is_generated && byte.is_ascii_digit())).collect::<Vec<_>>(),
        );
    }

    fn add_fields(&mut self, datatype: Datatype) -> Result<()> {
        let (reflect, value) = (self.reflect, datatype.value());
        let typename = reflect.field(value, "name")?;
        if is_builtin_module(reflect, datatype.module()) || self.open.contains(&typename) {
            return Ok(());
        }
        self.open.push(typename);
        let type_flags = ["ismutabletype", "isabstracttype", "isprimitivetype"]
            .map(|type_name| reflect.test(type_name, &[value]));
        let type_flags = type_flags.into_iter().map(|is| is.map(u8::from)).collect::<Result<Vec<_>>>()?;
        self.add(&type_flags);
        match type_flags[..] {
            [_, 1, _] => {}
            [_, _, 1] => self.add(&reflect.count("Core.sizeof", &[value]).unwrap_or(0).to_le_bytes()),
            _ => {
                let names = reflect.items(reflect.field(typename, "names")?)?;
                for field in names.into_iter().chain(reflect.field_types(datatype)?) {
                    self.add_value(field, true, 0)?;
                }
            }
        }
        self.open.pop();
        Ok(())
    }

    /// Adds a code fragment, or with `is_data` a value that the code quotes.
    fn add_value(&mut self, value: Value, is_data: bool, depth: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "its code or type is nested more than {MAX_DEPTH} deep");
        let reflect = self.reflect;
        let type_name = value.datatype().name();
        let mut inner = Vec::new();
        self.add_name(type_name.as_bytes());
        match reflect.kind(value)? {
            Kind::Symbol => self.add_name(reflect.symbol_bytes(value)?),
            Kind::String => self.add(value.string_bytes().unwrap_or_default()),
            Kind::Primitive => self.add(&reflect.bits(value)?),
            Kind::GlobalRef | Kind::TypeVar => inner.push(reflect.field(value, "name")?),
            Kind::SimpleVector => inner = reflect.items(value)?,
            Kind::DataType => {
                let datatype = Datatype::from_value(value).context("expected a DataType")?;
                self.add_name(datatype.name().as_bytes());
                inner.push(reflect.field(value, "parameters")?);
                // An immutable field may be stored inline, and so is part of the layout.
                if !self.open.is_empty() && !reflect.test("ismutabletype", &[value])? {
                    self.add_fields(datatype)?;
                }
            }
            Kind::Expr if !is_data => {
                inner = [vec![reflect.field(value, "head")?], reflect.items(reflect.field(value, "args")?)?]
                    .concat();
            }
            Kind::Expr | Kind::Mutable => self.literals.push(value),
            // Moving a method in its file does not change it.
            Kind::Immutable if type_name == "LineNumberNode" => {}
            Kind::Immutable | Kind::Union | Kind::UnionAll | Kind::Vararg => {
                inner.extend(reflect.fields(value)?.into_iter().flatten());
            }
            _ => {}
        }
        self.add(&inner.len().to_le_bytes());
        inner
            .into_iter()
            .try_for_each(|item| self.add_value(item, is_data || type_name == "QuoteNode", depth + 1))
    }
}

/// The fingerprint of a method's code, and the mutable objects that are written into it.
pub fn code(reflect: &Reflect, method: Value) -> Result<(u64, Vec<Value>)> {
    let mut hasher = Fingerprint::new(reflect);
    reflect
        .statements(method)?
        .into_iter()
        .try_for_each(|statement| hasher.add_value(statement, false, 0))?;
    Ok((hasher.hash.digest(), hasher.literals))
}

/// The fingerprint of a type's fields, whose offsets compiled code embeds.
///
/// A closure's type is named by a counter, so its code is part of the fingerprint.
pub fn shape(reflect: &Reflect, declared: Value) -> Result<u64> {
    let datatype = unwrap_unionall(reflect, declared)?.context("it is not a type")?;
    if is_builtin_module(reflect, datatype.module()) {
        return Ok(0);
    }
    let mut hasher = Fingerprint::new(reflect);
    hasher.add_fields(datatype)?;
    let mut hash = hasher.hash.digest();
    if is_generated_name(datatype.name().as_bytes()) {
        for method in reflect.methods_of(declared)? {
            hash = hash.wrapping_add(code(reflect, method)?.0);
        }
    }
    Ok(hash)
}
