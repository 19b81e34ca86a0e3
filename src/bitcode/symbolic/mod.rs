//! Symbolic references: descriptions of objects that another process can resolve to its own objects.

mod content_hash;
mod dependencies;
mod describe;
mod fingerprint;
mod resolve;
mod root_paths;

pub use dependencies::Dependencies;
pub use describe::Describer;
pub use resolve::resolve;

use crate::host::Module;
use serde::{Deserialize, Serialize};

/// The index of an earlier reference in its table.
type Id = u32;
/// The bytes of a symbol or string, which need not be UTF-8.
type Text = Vec<u8>;

/// Files store the number of each variant: add new ones at the end.
#[derive(Serialize, Deserialize)]
enum SymbolicReference {
    /// A `Symbol`, by its name.
    Symbol(Text),
    /// A `String`, by its content.
    StringValue(Text),
    /// A loaded package, `Core`, `Base` or `Main`.
    Package { name: String, uuid: Option<u128> },
    /// The value of a `const` global.
    Constant { module: Id, name: Text },
    /// The value of an immutable or `const` field.
    Field { holder: Id, index: u32 },
    /// A literal in the source of a method, whose fingerprint is `code`.
    Literal { method: Id, index: u32, code: u64 },
    /// An object that was found by name, and the type that it must have.
    Checked { object: Id, datatype: Id },
    /// The `wrapper` of a type name, and the fingerprint of its declaration.
    Declared { module: Id, name: Text, shape: u64 },
    /// `declared{parameters...}`.
    Applied { declared: Id, parameters: Vec<Id> },
    /// `Union{a, b}`.
    Union(Id, Id),
    /// A new type variable, which a later `UnionAll` binds.
    TypeVar { name: Text, lower: Id, upper: Id },
    /// `body where variable`.
    UnionAll { variable: Id, body: Id },
    /// `Vararg`, with up to two parameters.
    Vararg(Vec<Id>),
    /// The `TypeName` of a type.
    TypeName { declared: Id },
    /// The `instance` of a type: a function, `nothing`, or an empty `Memory`.
    Instance { datatype: Id },
    /// A value of a primitive type.
    Primitive { datatype: Id, bytes: Vec<u8> },
    /// An immutable struct, with its assigned fields.
    Struct { datatype: Id, fields: Vec<Id> },
    /// `Core.svec(items...)`.
    SimpleVector(Vec<Id>),
    /// A global, with what compiled code assumes about it.
    Binding { module: Id, name: Text, is_defined: bool, is_constant: bool, declared_type: Id },
    /// `GlobalRef(module, name)`.
    GlobalRef { module: Id, name: Text },
    /// The method that is declared with `signature`.
    Method { signature: Id },
    /// The specialization of `method` for `signature`.
    MethodInstance { method: Id, signature: Id },
}

/// The symbolic references of a list of objects, and of their components.
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    references: Vec<SymbolicReference>,
    objects: Vec<Id>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.objects.len()
    }
}

/// The index of the object that failed, and the error.
type Failure = (usize, anyhow::Error);

fn format_global(module: Module, name: &[u8]) -> String {
    module.get_module_path().iter().map(|module| module.name() + ".").collect::<String>()
        + &String::from_utf8_lossy(name)
}
