//! Values, datatypes, modules and reflection.

pub mod datatype;
pub mod field;
pub mod module;
pub mod reflect;
pub mod value;
pub mod walk;
