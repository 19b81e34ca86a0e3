//! The code and the structured fields of an error. They are carried in an `anyhow` chain, as a cause or a context.

use std::fmt::{self, Display};

/// The category of an error. The numbers are stable, unlike the messages. A later release can add codes.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum jlsd_error_code_t {
    /// None of the following.
    JLSD_ERROR_OTHER = 0,
    /// An argument is `NULL` or invalid.
    JLSD_ERROR_INVALID_ARGUMENT = 1,
    /// The library cannot be installed in this Julia.
    JLSD_ERROR_UNSUPPORTED = 2,
    /// The operating system reported a failure for a file.
    JLSD_ERROR_IO = 3,
    /// The input is corrupt, truncated, or another kind of file.
    JLSD_ERROR_CORRUPT = 4,
    /// A later release wrote the input.
    JLSD_ERROR_NEWER_FORMAT = 5,
    /// An instance cannot be saved.
    JLSD_ERROR_NOT_SERIALIZABLE = 6,
    /// A saved type is not declared or not described in this process.
    JLSD_ERROR_UNKNOWN_TYPE = 7,
    /// A saved name belongs to no object in this process.
    JLSD_ERROR_UNKNOWN_NAME = 8,
    /// The type's description cannot load the saved version or layout.
    JLSD_ERROR_VERSION_MISMATCH = 9,
    /// The graph holds Julia objects, which the call excludes or which need the Julia package.
    JLSD_ERROR_JULIA_OBJECTS = 10,
    /// An `allocate`, `fill` or `fix_up` callback failed.
    JLSD_ERROR_CALLBACK_FAILED = 11,
    /// Julia code threw an exception.
    JLSD_ERROR_JULIA_EXCEPTION = 12,
    /// A definition that a bitcode unit depends on has changed.
    JLSD_ERROR_OUT_OF_DATE = 13,
    /// A bug in the library.
    JLSD_ERROR_INTERNAL = 14,
}

pub use jlsd_error_code_t::*;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: jlsd_error_code_t,
    pub message: String,
    /// The path from a root to the object.
    pub path: Option<String>,
    pub type_name: Option<String>,
    /// The provider's own text.
    pub reason: Option<String>,
}

impl Failure {
    #[cold]
    pub fn new(code: jlsd_error_code_t, message: impl Display) -> Self {
        Self { code, message: message.to_string(), path: None, type_name: None, reason: None }
    }

    pub fn with_type(self, type_name: impl Display) -> Self {
        Self { type_name: Some(type_name.to_string()), ..self }
    }

    /// The fields of the outermost `Failure` in `error`, with the message of the whole chain.
    pub fn from_chain(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match error.downcast_ref::<Self>() {
            Some(failure) => Self { message, ..failure.clone() },
            None if error.is::<std::io::Error>() => Self::new(JLSD_ERROR_IO, message),
            None => Self::new(JLSD_ERROR_OTHER, message),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// `failure!(CODE, "format", arguments…)` is a [`Failure`].
macro_rules! failure {
    ($code:ident, $($message:tt)+) => {
        $crate::error::Failure::new($crate::error::$code, format_args!($($message)+))
    };
}

/// The [`Failure`] for a graph that passed its checksums but is inconsistent.
macro_rules! corrupt_graph {
    ($($message:tt)+) => {
        $crate::error::failure!(JLSD_ERROR_CORRUPT, "corrupt graph: {}", format_args!($($message)+))
    };
}

pub(crate) use {corrupt_graph, failure};
