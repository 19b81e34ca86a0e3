//! The method table in which each owner's calls resolve.

use crate::host::compiler::{CodeInstance, Edge, Identity, MethodTable};
use crate::host::{GcDisableGuard, Root, Value};
use anyhow::Result;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// The tables in which an owner's calls resolve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableView {
    /// The global table alone.
    Global,
    /// This table first, then the global one.
    Overlay(MethodTable),
    Unknown,
}

impl TableView {
    pub fn from_table(gc: &GcDisableGuard, table: MethodTable) -> Self {
        if table == MethodTable::global(gc) { Self::Global } else { Self::Overlay(table) }
    }

    /// The encoding in a record, where the global table means no overlay.
    pub fn to_table(self, gc: &GcDisableGuard) -> MethodTable {
        if let Self::Overlay(table) = self { table } else { MethodTable::global(gc) }
    }

    /// The table that precedes the global one in the lookup of `edge`. For an unknown view, its targets show that.
    pub fn get_overlay_table(self, edge: &Edge) -> Option<MethodTable> {
        match self {
            Self::Global => None,
            Self::Overlay(table) => Some(table),
            Self::Unknown => edge.targets().iter().find_map(|target| target.method.overlay_table()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Registration {
    pub view: TableView,
    /// Whether it comes from a call in this process, rather than from an image.
    pub is_new: bool,
}

/// Comparing owners does not reach a safepoint. Every object in here has a permanent root.
#[derive(Default)]
struct Tables {
    owners: FxHashMap<Identity, Registration>,
    /// The overlay tables that an owner with an unknown view may be using.
    candidate_tables: Vec<MethodTable>,
    /// How many of the loaded root modules have had their tables added to `candidate_tables`.
    scanned_module_count: usize,
    has_changed_view: bool,
}

// SAFETY: the objects are never freed.
unsafe impl Send for Tables {}

static TABLES: LazyLock<Mutex<Tables>> = LazyLock::new(Mutex::default);

pub fn get_view(owner: Value) -> TableView {
    TABLES.lock().owners.get(&Identity(owner)).map_or(TableView::Unknown, |registration| registration.view)
}

pub fn get_instance_view(instance: CodeInstance) -> TableView {
    if instance.is_native() { TableView::Global } else { get_view(instance.owner()) }
}

/// Returns the previous view of `owner`.
pub fn register(gc: &GcDisableGuard, owner: Value, registration: Registration) -> TableView {
    let before = get_view(owner);
    if before == registration.view {
        return before;
    }
    if before == TableView::Unknown {
        Root::add_permanent_root(gc.julia, owner);
    }
    if let TableView::Overlay(table) = registration.view {
        Root::add_permanent_root(gc.julia, table.into());
    }
    let mut tables = TABLES.lock();
    tables.has_changed_view |= before != TableView::Unknown;
    tables.owners.insert(Identity(owner), registration);
    before
}

/// Whether any owner has had two different views.
pub fn has_changed_view() -> bool {
    TABLES.lock().has_changed_view
}

pub fn registrations() -> Vec<(Value, Registration)> {
    TABLES.lock().owners.iter().map(|(owner, &registration)| (owner.0, registration)).collect()
}

pub fn add_candidate_tables(gc: &GcDisableGuard, tables: impl IntoIterator<Item = MethodTable>) {
    for table in tables.into_iter().filter(|table| !TABLES.lock().candidate_tables.contains(table)) {
        Root::add_permanent_root(gc.julia, table.into());
        TABLES.lock().candidate_tables.push(table);
    }
}

/// Every known overlay table, then the global table.
pub fn get_all_tables(gc: &GcDisableGuard) -> Result<Vec<MethodTable>> {
    let modules = gc.loaded_modules()?;
    let new_modules = modules.get(TABLES.lock().scanned_module_count..).unwrap_or_default();
    add_candidate_tables(gc, MethodTable::find_overlay_tables(gc, new_modules));
    TABLES.lock().scanned_module_count = modules.len();
    Ok([candidate_tables(), vec![MethodTable::global(gc)]].concat())
}

pub fn candidate_tables() -> Vec<MethodTable> {
    TABLES.lock().candidate_tables.clone()
}
