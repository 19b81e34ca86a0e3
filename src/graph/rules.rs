//! Decides how one foreign object is saved, and writes it.

use super::callback::{self, jlsd_writer_t as Writer};
use super::codec;
use crate::error::{Failure, failure};
use crate::host::{Datatype, ExceptionHandler, GcDisableGuard, Value};
use crate::registry::description::{Description, SerializationPolicy};
use crate::registry::objects::{self, InstanceOverrides};
use crate::registry::{self, TypeId};
use anyhow::Result;

/// The caller's overrides of how objects are saved.
pub trait Scope {
    /// Whether the caller saves this foreign object itself, as it does Julia's objects.
    fn is_external(&self, _object: Value) -> bool {
        false
    }

    /// Whether Julia code handles this reference to a foreign object, through a provider's method or the `IdDict` of
    /// `deepcopy`.
    fn is_delegated(&self, _object: Value, _is_root: bool) -> Result<bool> {
        Ok(false)
    }

    /// Whether the type's named objects are saved whole, because their names may not be registered at load time.
    fn saves_named_objects(&self, _datatype: Datatype) -> bool {
        false
    }
}

/// Files, which hold every foreign object that they reach.
impl Scope for () {}

/// An instance that cannot be saved. [`super::explain`] adds its path.
#[derive(Debug, PartialEq, Eq)]
pub struct NotSerializableError {
    pub type_name: String,
    pub reason: String,
    /// A sentence that follows `reason`, or the empty string.
    pub remedy: &'static str,
}

impl NotSerializableError {
    pub fn to_failure(&self, path: Option<String>) -> Failure {
        let Self { type_name, reason, remedy } = self;
        let prefix = path.as_ref().map(|path| format!("{path}, ")).unwrap_or_default();
        let failure = failure!(
            JLSD_ERROR_NOT_SERIALIZABLE,
            "cannot save {prefix}an instance of {type_name}: {reason}{remedy}"
        );
        Failure { path, reason: Some(reason.clone()), ..failure.with_type(type_name) }
    }
}

impl std::fmt::Display for NotSerializableError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.to_failure(None).fmt(f)
    }
}

impl std::error::Error for NotSerializableError {}

/// A snapshot of a type's registry entry, for one save.
pub struct TypeRules {
    pub datatype: Datatype,
    policy: Option<SerializationPolicy>,
    overrides: InstanceOverrides,
    saves_named_objects: bool,
}

pub enum Representation<'a> {
    Named,
    Whole(&'a Description),
}

impl TypeRules {
    pub fn of(gc: &GcDisableGuard, datatype: Datatype, scope: &dyn Scope) -> Self {
        let policy = registry::get_policy(datatype);
        let saves_named_objects =
            scope.saves_named_objects(datatype) && matches!(policy, Some(SerializationPolicy::Described(_)));
        Self { datatype, policy, overrides: objects::get_overrides(gc.julia, datatype), saves_named_objects }
    }

    pub fn has_no_layout(&self) -> bool {
        matches!(&self.policy, Some(SerializationPolicy::Described(description)) if description.layout.is_none())
    }

    /// The named objects that are saved whole.
    pub fn list_saved_names(&self) -> impl Iterator<Item = (&Value, &String)> {
        self.overrides.names.iter().filter(|_| self.saves_named_objects)
    }

    #[cold]
    fn create_error(&self, reason: String) -> anyhow::Error {
        NotSerializableError { type_name: TypeId::of(self.datatype).to_string(), reason, remedy: "" }.into()
    }

    #[cold]
    fn create_opt_out_error(&self, reason: &str) -> anyhow::Error {
        let (type_name, reason) =
            (TypeId::of(self.datatype).to_string(), reason.trim_end_matches('.').into());
        let remedy = ". Leave it out, and make it again after loading, as in __init__";
        NotSerializableError { type_name, reason, remedy }.into()
    }

    /// Appends the instance's bytes and words to the writer's.
    #[inline]
    pub fn write(
        &self,
        handler: &mut ExceptionHandler,
        object: Value,
        writer: &mut Writer,
    ) -> Result<Representation<'_>> {
        if let Some(name) = self.overrides.names.get(&object).filter(|_| !self.saves_named_objects) {
            writer.bytes.extend_from_slice(name.as_bytes());
            writer.size = 0;
            return Ok(Representation::Named);
        }
        if let Some((reason, _)) = self.overrides.opted_out.get(&object) {
            return Err(self.create_opt_out_error(reason));
        }
        let description = match &self.policy {
            Some(SerializationPolicy::Described(description)) => description,
            Some(SerializationPolicy::OptedOut(reason)) => return Err(self.create_opt_out_error(reason)),
            None => {
                return Err(self.create_error(
                    "its type has no description. Its provider can give one with describe! or jlsd_describe; \
                     otherwise leave it out, and make it again after loading, as in __init__"
                        .into(),
                ));
            }
        };
        if let Some(save) = description.save {
            let before = (writer.bytes.len(), writer.words.len());
            writer.size = description.size;
            let result = callback::invoke(handler, save, writer, Some(object));
            if let Some(reason) = writer.refuse_reason.take() {
                return Err(self.create_opt_out_error(&reason));
            }
            result.map_err(|error| self.create_error(format!("its save callback failed: {error:#}")))?;
            if description.layout.is_some() && before != (writer.bytes.len(), writer.words.len()) {
                let reason = "its type has a layout, so its save callback must not write";
                return Err(self.create_error(reason.into()));
            }
        }
        if let Some(layout) = &description.layout {
            // SAFETY: the provider guarantees that the type's instances have this layout.
            unsafe { codec::save(layout, description.mask, object, writer) }
                .map_err(|e| self.create_error(e.to_string()))?;
        }
        Ok(Representation::Whole(description))
    }
}
