//! The foreign types of this process, and where their callbacks came from.
//!
//! Julia is not called under a lock, since a waiting thread would block a collection. Neither is `dlopen`, since a
//! library's constructor may call the registry.

mod code_address;
pub mod description;
mod identity;
pub mod layout;
pub mod objects;
mod observer;
mod unbound;

pub use code_address::{CodeAddress, LibraryRecord};
pub use identity::TypeId;
pub use observer::{notify_description, notify_new_types, set_observer};

use crate::format::segment::TypeName;
use crate::host::{Callbacks, Datatype, Julia, Root, Value};
use crate::os::library::Library;
use anyhow::Result;
use description::{SavedPolicy, SerializationPolicy};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, LazyLock, Once};

/// What last set a type's callbacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Declaration,
    Image,
    Reinit,
}

/// A type's callbacks, in a form that another process can resolve.
///
/// `None` is a callback that was null, or was compiled by Julia.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedCallbacks {
    mark: Option<CodeAddress>,
    sweep: Option<CodeAddress>,
}

impl SavedCallbacks {
    pub fn libraries(&self) -> impl Iterator<Item = &LibraryRecord> {
        [&self.mark, &self.sweep].into_iter().flatten().map(CodeAddress::library)
    }

    fn resolve(&self, find: impl Fn(&CodeAddress) -> Result<usize>) -> Result<Callbacks> {
        let address = |saved: &Option<CodeAddress>| saved.as_ref().map_or(Ok(0), &find);
        Ok(Callbacks { mark: address(&self.mark)?, sweep: address(&self.sweep)? })
    }
}

/// Callbacks whose library could not be found when their image was loaded.
#[derive(Clone)]
struct MissingCallbacks {
    saved: SavedCallbacks,
    reason: String,
}

/// A registered type.
#[derive(Clone)]
pub struct Entry {
    pub datatype: Datatype,
    pub id: TypeId,
    pub origin: Origin,
    pub policy: Option<SerializationPolicy>,
    /// Whether the Julia package has been notified of the type, and has defined its methods.
    pub is_notified: bool,
    missing: Option<MissingCallbacks>,
}

impl Entry {
    /// The provider's callbacks, with 0 for an unbound one.
    pub fn callbacks(&self) -> Callbacks {
        unbound::remove_traps(self.datatype.callbacks())
    }

    pub fn save_callbacks(&self) -> SavedCallbacks {
        if let Some(missing) = &self.missing {
            return missing.saved.clone();
        }
        let Callbacks { mark, sweep } = self.callbacks();
        SavedCallbacks { mark: CodeAddress::of(mark), sweep: CodeAddress::of(sweep) }
    }

    fn bind(&mut self, callbacks: Callbacks) {
        self.datatype.set_callbacks(unbound::add_traps(callbacks));
        self.missing = None;
    }
}

#[derive(Default)]
struct Registry {
    entries: Vec<Entry>,
    indices: HashMap<Datatype, usize>,
}

// SAFETY: each type and each Julia callback is in an image or has a permanent root.
unsafe impl Send for Registry {}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

impl Registry {
    fn get(&mut self, datatype: Datatype) -> Option<&mut Entry> {
        Some(&mut self.entries[*self.indices.get(&datatype)?])
    }

    /// Returns the entry of `datatype`. A new entry roots the type, and keeps its current callbacks.
    fn register(&mut self, julia: Julia, datatype: Datatype, origin: Origin) -> &mut Entry {
        let index = *self.indices.entry(datatype).or_insert_with(|| {
            // Julia never unloads an image's types.
            if !datatype.value().in_image() {
                Root::add_permanent_root(julia, datatype.value());
            }
            let id = TypeId::of(datatype);
            let mut entry = Entry { datatype, id, origin, policy: None, is_notified: false, missing: None };
            entry.bind(datatype.callbacks());
            self.entries.push(entry);
            self.entries.len() - 1
        });
        &mut self.entries[index]
    }
}

/// Keeps the libraries of `callbacks` loaded after a `dlclose`, since the collector calls them.
fn pin_libraries(Callbacks { mark, sweep }: Callbacks) {
    [mark, sweep].into_iter().filter_map(Library::containing).for_each(|library| library.pin());
}

/// Registers a foreign type with the callbacks that it has, unless it is registered.
pub fn declare(julia: Julia, datatype: Datatype) {
    pin_libraries(datatype.callbacks());
    REGISTRY.lock().register(julia, datatype, Origin::Declaration);
}

/// Sets the callbacks of `datatype`. Without `julia`, an unregistered type stays unregistered.
pub fn reinit(julia: Option<Julia>, datatype: Datatype, callbacks: Callbacks) {
    pin_libraries(callbacks);
    let mut registry = REGISTRY.lock();
    let entry = match julia {
        Some(julia) => registry.register(julia, datatype, Origin::Reinit),
        None => match registry.get(datatype) {
            Some(entry) => entry,
            None => return datatype.set_callbacks(unbound::add_traps(callbacks)),
        },
    };
    entry.origin = Origin::Reinit;
    entry.bind(callbacks);
}

/// Binds the callbacks of a type from a loaded image, unless its provider has already done so.
///
/// A system image cannot be recompiled, and a later `__init__` may load its libraries. So callbacks that cannot be
/// resolved now are retried before each collection.
pub fn restore(julia: Julia, datatype: Datatype, saved: SavedCallbacks) {
    if unbound::remove_traps(datatype.callbacks()) != Callbacks::NONE {
        REGISTRY.lock().register(julia, datatype, Origin::Reinit);
        return;
    }
    let resolved = saved.resolve(CodeAddress::resolve);
    let mut registry = REGISTRY.lock();
    let entry = registry.register(julia, datatype, Origin::Image);
    match resolved {
        Ok(callbacks) => entry.bind(callbacks),
        Err(reason) => {
            static ADD_CALLBACKS: Once = Once::new();
            entry.missing = Some(MissingCallbacks { saved, reason: format!("{reason:#}") });
            ADD_CALLBACKS.call_once(|| julia.add_collection_callbacks(bind_missing, pin_late_bound));
        }
    }
}

extern "C" fn bind_missing(_full: c_int) {
    for entry in &mut REGISTRY.lock().entries {
        let Some(missing) = &entry.missing else { continue };
        if let Ok(callbacks) = missing.saved.resolve(CodeAddress::resolve_if_loaded) {
            entry.bind(callbacks);
            UNPINNED.lock().push(callbacks);
        }
    }
}

/// Callbacks that were bound with the world stopped, when a stopped thread may hold the dynamic linker's lock.
static UNPINNED: Mutex<Vec<Callbacks>> = Mutex::new(Vec::new());

extern "C" fn pin_late_bound(_full: c_int) {
    let unpinned = std::mem::take(&mut *UNPINNED.lock());
    unpinned.into_iter().for_each(pin_libraries);
}

/// Sets or replaces the serialization policy of `datatype`.
pub fn set_policy(julia: Julia, datatype: Datatype, policy: SerializationPolicy) {
    UNRESOLVED.lock().retain(|pending| pending.0 != datatype);
    REGISTRY.lock().register(julia, datatype, Origin::Declaration).policy = Some(policy);
    register_and_notify(julia, datatype);
}

/// Registers a type that was loaded before installation or without a record, and notifies the Julia package.
fn register_and_notify(julia: Julia, datatype: Datatype) {
    if !REGISTRY.lock().register(julia, datatype, Origin::Declaration).is_notified {
        // Defining methods fails in a generator, but the type is still usable.
        notify_new_types(julia).ok();
    }
}

struct Unresolved(Datatype, SavedPolicy, Vec<Value>);

// SAFETY: as for `Registry`.
unsafe impl Send for Unresolved {}
// SAFETY: as for `Send`.
unsafe impl Sync for Unresolved {}

/// Serialization policies from images, with their Julia callbacks. A system image's libraries may be loaded later.
static UNRESOLVED: Mutex<Vec<Arc<Unresolved>>> = Mutex::new(Vec::new());

/// Adds a restored type's serialization policy. One that the provider sets overrides it. `functions` must stay rooted.
pub fn restore_policy(datatype: Datatype, saved: SavedPolicy, functions: Vec<Value>) {
    UNRESOLVED.lock().push(Arc::new(Unresolved(datatype, saved, functions)));
}

/// Locks the registry, after applying each serialization policy whose libraries can now be loaded.
fn lock_resolved_registry() -> MutexGuard<'static, Registry> {
    // An item stays in the list until it is applied, so that no other thread sees its type without a policy.
    let snapshot = UNRESOLVED.lock().clone();
    for pending in snapshot {
        let Unresolved(datatype, saved, functions) = &*pending;
        let Ok(policy) = saved.restore(functions) else { continue };
        if let Some(entry) = REGISTRY.lock().get(*datatype) {
            entry.policy.get_or_insert(policy);
        }
        UNRESOLVED.lock().retain(|other| !Arc::ptr_eq(other, &pending));
    }
    REGISTRY.lock()
}

pub fn get_policy(datatype: Datatype) -> Option<SerializationPolicy> {
    lock_resolved_registry().get(datatype)?.policy.clone()
}

/// Records that the Julia package was notified of `datatype`. Returns whether this is the first time.
pub fn mark_notified(datatype: Datatype) -> bool {
    REGISTRY.lock().get(datatype).is_some_and(|entry| !std::mem::replace(&mut entry.is_notified, true))
}

/// The most recently registered type with the serialized name `name`.
pub fn find(name: &TypeName) -> Option<Datatype> {
    let is_named = |entry: &&Entry| match name {
        TypeName::Declared { package, path } => entry.id.package == *package && entry.id.path == *path,
        TypeName::Stable(name) => {
            entry.policy.as_ref().and_then(SerializationPolicy::stable_name) == Some(name)
        }
    };
    lock_resolved_registry().entries.iter().rev().find(is_named).map(|entry| entry.datatype)
}

/// The serialized name of `datatype`.
pub fn saved_name(datatype: Datatype) -> TypeName {
    if let Some(name) = get_policy(datatype).as_ref().and_then(SerializationPolicy::stable_name) {
        return TypeName::Stable(name.clone());
    }
    let TypeId { package, path } = TypeId::of(datatype);
    TypeName::Declared { package, path }
}

/// Every registered type, oldest first.
pub fn entries() -> Vec<Entry> {
    lock_resolved_registry().entries.clone()
}

fn get_unbound_reason(datatype: Datatype) -> Option<String> {
    Some(REGISTRY.lock().get(datatype)?.missing.as_ref()?.reason.clone())
}

/// Whether `datatype` has a bound sweep callback.
pub fn has_sweep(datatype: Datatype) -> bool {
    unbound::remove_traps(datatype.callbacks()).sweep != 0
}
