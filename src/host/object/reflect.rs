//! Reads and constructs Julia objects through Julia's own reflection.

use crate::host::GcDisableGuard;
use crate::host::sys::*;
use crate::host::{Datatype, Julia, Module, Value, Vector};
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// The categories of object that have different symbolic references and hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Symbol,
    String,
    Module,
    DataType,
    Union,
    UnionAll,
    TypeVar,
    Vararg,
    TypeName,
    SimpleVector,
    Binding,
    GlobalRef,
    Method,
    MethodInstance,
    Expr,
    /// Process-specific bits: a pointer, or the number of an intrinsic.
    Handle,
    Primitive,
    Immutable,
    Mutable,
}

thread_local! {
    /// The constants of `Core` and `Base`, which are permanent, by module and name.
    static CONSTANTS: RefCell<FxHashMap<(Module, &'static str), Value>> = RefCell::default();
}

/// Reads and constructs objects of any type. GC is disabled while it lives, so every value that it returns stays alive.
pub struct Reflect {
    pub gc: GcDisableGuard,
    kinds: RefCell<FxHashMap<Value, Kind>>,
}

impl Julia {
    pub fn reflect(self) -> Reflect {
        Reflect { gc: self.disable_gc(), kinds: RefCell::default() }
    }

    /// Julia's `objectid`, which is equal for objects that are `===`.
    pub fn identity_hash(self, object: Value) -> Result<usize> {
        // SAFETY: the object is alive. A deeply nested one overflows the stack, and that is caught.
        unsafe { self.catch(|| ijl_object_id(object) as usize) }
    }

    /// Julia's `===`, for objects that are shallow enough to hash.
    pub fn identical(self, a: Value, b: Value) -> bool {
        // SAFETY: the objects are alive, and nothing is allocated or thrown.
        a == b || unsafe { ijl_egal(a, b) } != 0
    }
}

impl Reflect {
    pub fn core(&self, name: &'static str) -> Result<Value> {
        self.get_cached_constant(self.gc.core_module(), name)
    }

    fn get_cached_constant(&self, module: Module, name: &'static str) -> Result<Value> {
        if let Some(value) = CONSTANTS.with_borrow(|cache| cache.get(&(module, name)).copied()) {
            return Ok(value);
        }
        let value = module.require(&self.gc, name)?;
        CONSTANTS.with_borrow_mut(|cache| cache.insert((module, name), value));
        Ok(value)
    }

    /// Calls a function that is visible in `Base`.
    pub fn call(&self, function: &'static str, arguments: &[Value]) -> Result<Value> {
        self.gc.call(self.get_cached_constant(self.gc.base_module(), function)?, arguments)
    }

    pub fn call_core(&self, function: &'static str, arguments: &[Value]) -> Result<Value> {
        self.gc.call(self.core(function)?, arguments)
    }

    /// Calls a predicate that is visible in `Base`.
    pub fn test(&self, predicate: &'static str, arguments: &[Value]) -> Result<bool> {
        Ok(self.call(predicate, arguments)? == self.gc.true_value())
    }

    /// The object as Julia shows it, for messages about types and methods.
    pub fn show(&self, object: Value) -> String {
        let text = self.call("repr", &[object]).ok();
        let text = text.as_ref().and_then(|text| text.string_bytes());
        text.map_or_else(
            || format!("a {}", object.datatype().name()),
            |text| String::from_utf8_lossy(text).into(),
        )
    }

    pub(in crate::host) fn unsigned(&self, number: usize) -> Result<Value> {
        // SAFETY: no frame has a destructor.
        unsafe { self.gc.catch(|| ijl_box_uint64(number as u64)) }
    }

    pub(in crate::host) fn world(&self) -> usize {
        // SAFETY: it reads a counter.
        unsafe { ijl_get_world_counter() }
    }

    /// Calls a function of `Base` or, with a leading `Core.`, of `Core`, that returns an `Int` or a `UInt`.
    pub fn count(&self, function: &'static str, arguments: &[Value]) -> Result<usize> {
        let number = match function.strip_prefix("Core.") {
            Some(function) => self.call_core(function, arguments)?,
            None => self.call(function, arguments)?,
        };
        ensure!(
            matches!(&*number.datatype().name(), "Int64" | "UInt64"),
            "{function} did not return an integer"
        );
        // SAFETY: it is a boxed word.
        Ok(unsafe { number.read(0) })
    }

    pub fn symbol_bytes(&self, symbol: Value) -> Result<&'static [u8]> {
        ensure!(
            symbol.datatype() == self.gc.symbol_type(),
            "expected a Symbol, not a {}",
            symbol.datatype().name()
        );
        // SAFETY: it is a symbol.
        Ok(unsafe { symbol.symbol_bytes() })
    }

    pub fn kind(&self, object: Value) -> Result<Kind> {
        let datatype = object.datatype();
        if let Some(&kind) = self.kinds.borrow().get(&datatype.value()) {
            return Ok(kind);
        }
        let kind = self.classify(datatype)?;
        self.kinds.borrow_mut().insert(datatype.value(), kind);
        Ok(kind)
    }

    fn classify(&self, datatype: Datatype) -> Result<Kind> {
        let name = if datatype.module() == self.gc.core_module() { datatype.name() } else { String::new() };
        Ok(match &*name {
            "Symbol" => Kind::Symbol,
            "String" => Kind::String,
            "Module" => Kind::Module,
            "DataType" => Kind::DataType,
            "Union" => Kind::Union,
            "UnionAll" => Kind::UnionAll,
            "TypeVar" => Kind::TypeVar,
            "TypeofVararg" => Kind::Vararg,
            "TypeName" => Kind::TypeName,
            "SimpleVector" => Kind::SimpleVector,
            "Binding" => Kind::Binding,
            "GlobalRef" => Kind::GlobalRef,
            "Method" => Kind::Method,
            "MethodInstance" => Kind::MethodInstance,
            "Expr" => Kind::Expr,
            "Ptr" | "LLVMPtr" | "IntrinsicFunction" => Kind::Handle,
            _ if self.test("ismutabletype", &[datatype.value()])? => Kind::Mutable,
            _ if self.test("isprimitivetype", &[datatype.value()])? => Kind::Primitive,
            _ => Kind::Immutable,
        })
    }

    pub fn optional_field(&self, object: Value, name: &'static str) -> Result<Option<Value>> {
        let index = object.datatype().find_field_index(name);
        object.get_field_at(
            &self.gc,
            index.with_context(|| format!("a {} has no {name}", object.datatype().name()))?,
        )
    }

    pub fn field(&self, object: Value, name: &'static str) -> Result<Value> {
        let value = self.optional_field(object, name)?;
        value.with_context(|| format!("the {name} of a {} is unassigned", object.datatype().name()))
    }

    pub fn fields(&self, object: Value) -> Result<Vec<Option<Value>>> {
        (0..self.count("nfields", &[object])?).map(|index| object.get_field_at(&self.gc, index)).collect()
    }

    pub fn parameters(&self, datatype: Value) -> Result<Vec<Value>> {
        self.items(self.field(datatype, "parameters")?)
    }

    pub fn field_types(&self, datatype: Datatype) -> Result<Vec<Value>> {
        // SAFETY: no frame has a destructor.
        self.items(unsafe { self.gc.catch(|| jl_get_fieldtypes(datatype)) }?)
    }

    /// The assigned items of a `SimpleVector` or a `Vector{Any}`.
    pub fn items(&self, list: Value) -> Result<Vec<Value>> {
        match list.svec_items() {
            Some(items) => Ok(items.iter().flatten().copied().collect()),
            None => Ok(Vector::try_from_value(list)?.to_vec(&self.gc)),
        }
    }

    /// The bytes of an object without references, such as one of a primitive type.
    pub fn bits(&self, object: Value) -> Result<Vec<u8>> {
        let size = self.count("Core.sizeof", &[object.datatype().value()])?;
        // SAFETY: the object has the size of its type.
        Ok(unsafe { std::slice::from_raw_parts(object.as_ptr(), size) }.to_vec())
    }

    pub fn new_primitive(&self, datatype: Value, bytes: &[u8]) -> Result<Value> {
        let is_valid = self.test("isprimitivetype", &[datatype])?
            && self.count("Core.sizeof", &[datatype])? == bytes.len();
        ensure!(is_valid, "{} is not a primitive type of {} bytes", self.show(datatype), bytes.len());
        let words =
            bytes.chunks(16).map(|word| word.iter().rev().fold(0, |sum, &byte| sum << 8 | u128::from(byte)));
        let words: &[u128] = &words.collect::<Vec<_>>();
        // SAFETY: there are enough bytes, aligned for any type, and no frame has a destructor.
        unsafe { self.gc.catch(|| ijl_new_bits(datatype, words.as_ptr().cast())) }
    }

    /// Makes a struct without running its constructor. Later fields stay unassigned.
    pub fn new_struct(&self, datatype: Value, fields: &[Value]) -> Result<Value> {
        // SAFETY: it checks the type and the fields, and no frame has a destructor.
        unsafe { self.gc.catch(|| ijl_new_structv(datatype, fields.as_ptr(), fields.len() as u32)) }
    }

    /// The value of a module's constant.
    pub fn constant(&self, module: Module, name: Value) -> Result<Option<Value>> {
        self.symbol_bytes(name)?;
        // SAFETY: the name is a symbol, and no frame has a destructor. Reading a deprecated binding would warn.
        unsafe {
            self.gc.catch(|| {
                jl_get_module_binding(module, name, 0)?;
                let is_readable =
                    ijl_is_binding_deprecated(module, name) == 0 && ijl_is_const(module, name) != 0;
                if is_readable { ijl_get_global(module, name) } else { None }
            })
        }
    }

    /// The names that a module defines itself.
    pub fn names(&self, module: Module) -> Result<Vec<Value>> {
        // SAFETY: it returns a `Vector{Symbol}`, and no frame has a destructor.
        Ok(unsafe { self.gc.catch(|| Vector::assume(ijl_module_names(module, 1, 0, 0))) }?.to_vec(&self.gc))
    }

    pub fn binding(&self, module: Module, name: Value) -> Result<Value> {
        self.symbol_bytes(name)?;
        // SAFETY: the name is a symbol, and no frame has a destructor.
        unsafe { self.gc.catch(|| jl_get_module_binding(module, name, 1)) }?.context("there is no binding")
    }

    /// The method that a call with `signature` dispatches to.
    pub fn method(&self, signature: Value) -> Result<Option<Value>> {
        let (nothing, world) = (self.gc.nothing(), self.world());
        ensure!(self.test("<:", &[signature, self.core("Tuple")?])?, "a signature is a Tuple type");
        // SAFETY: the signature is a tuple type, and no frame has a destructor.
        let method = unsafe { self.gc.catch(|| ijl_gf_invoke_lookup(signature, nothing, world)) }?;
        Ok(Some(method).filter(|&method| method != nothing))
    }

    /// The methods of the functions of type `function_type`.
    pub fn methods_of(&self, function_type: Value) -> Result<Vec<Value>> {
        self.find_methods(
            self.call_core("apply_type", &[self.core("Tuple")?, function_type, self.core("Vararg")?])?,
        )
    }

    /// The methods that a call with arguments in `signature` can run, most specific first.
    pub fn find_methods(&self, signature: Value) -> Result<Vec<Value>> {
        let matches = self
            .call("_methods_by_ftype", &[signature, self.gc.box_int64(-1)?, self.unsigned(self.world())?])?;
        self.items(matches).unwrap_or_default().into_iter().map(|found| self.field(found, "method")).collect()
    }

    /// The `MethodInstance` of a method for a signature.
    pub fn specialize(&self, method: Value, signature: Value) -> Result<Value> {
        let is_tuple = self.test("<:", &[signature, self.core("Tuple")?])?;
        ensure!(is_tuple && self.kind(method)? == Kind::Method, "expected a Method and a Tuple type");
        let declared = self.field(method, "sig")?;
        // SAFETY: both are types, and no frame has a destructor.
        let intersection = unsafe { self.gc.catch(|| ijl_type_intersection_with_env(signature, declared)) }?;
        let parameters = self.items(intersection)?[1];
        // SAFETY: these are the method's static parameters, and no frame has a destructor.
        unsafe { self.gc.catch(|| ijl_specializations_get_linfo(method, signature, parameters)) }
    }

    /// The lowered `CodeInfo` of a method. A generated function has none.
    pub fn get_source(&self, method: Value) -> Result<Option<Value>> {
        let source = self.optional_field(method, "source")?.filter(|&source| source != self.gc.nothing());
        source.map(|_| self.call("uncompressed_ir", &[method])).transpose()
    }

    /// The statements of a method as it was lowered.
    pub fn statements(&self, method: Value) -> Result<Vec<Value>> {
        self.get_source(method)?.map_or(Ok(Vec::new()), |source| self.items(self.field(source, "code")?))
    }

    /// The bytes of a `CodeInfo`'s `ssaflags`, which record annotations such as `@inbounds`.
    pub fn get_statement_flags(&self, source: Value) -> Result<Vec<u8>> {
        let flags = self.field(source, "ssaflags")?;
        let size = self.count("sizeof", &[flags])?;
        // SAFETY: it is a vector of integers, which starts with a pointer to that many bytes.
        Ok(unsafe { std::slice::from_raw_parts(flags.read::<*const u8>(0), size) }.to_vec())
    }

    /// The `CodeInfo` that a `@generated` method returns for a method instance. `None` for another method,
    /// and if the argument types are too abstract or the generator throws.
    pub fn expand_generator(&self, method_instance: Value) -> Result<Option<Value>> {
        if self.optional_field(self.field(method_instance, "def")?, "generator")?.is_none() {
            return Ok(None);
        }
        let compiler = Module::try_from_value(self.core("Compiler")?)?;
        let arguments = [method_instance, self.unsigned(self.world())?];
        let source = self.gc.call(compiler.require(&self.gc, "get_staged")?, &arguments)?;
        Ok(Some(source).filter(|&source| source != self.gc.nothing()))
    }
}
