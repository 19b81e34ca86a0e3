//! Hash tables in an image whose keys can have other hashes after it is loaded.
//!
//! Julia saves a table verbatim, and keeps the `objectid` of each object. That is not enough for a key that reaches an
//! instance which the loading process replaces, or restores with its provider's code.

use super::object_graph::ObjectGraph;
use super::scope::ImageScope;
use crate::graph::traversal::{Graph, Visit};
use crate::graph::{InstanceReader, traverse_without_requests};
use crate::host::field;
use crate::host::{Datatype, GcDisableGuard, InlineFields, Module, Root, Value};
use crate::registry::TypeId;
use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// How an instance can differ after loading, from least to most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    #[default]
    None,
    Hash,
    Identity,
}

/// A table that has no method of `empty!`, with a key that may be replaced.
#[derive(Debug)]
pub struct UnrebuildableTable {
    /// The table, or if it is stored inline an object that it refers to.
    pub target: Root,
    type_name: String,
}

impl std::fmt::Display for UnrebuildableTable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "a {} holds a foreign object that is named or has a fix-up, and so can have another hash after loading. \
             The table cannot be rebuilt, as it has no method of `empty!`: use another table, or make it in __init__",
            self.type_name
        )
    }
}

impl std::error::Error for UnrebuildableTable {}

/// Computes the maximum of a property over the transitive closure of each object.
struct Maxima<T, F> {
    graph: ObjectGraph,
    /// By index, for the objects that were entered.
    values: FxHashMap<usize, T>,
    inspect: F,
}

impl<T: Copy + Ord, F: FnMut(Value) -> (T, Vec<Value>)> Graph for Maxima<T, F> {
    fn find_edge(&mut self, index: usize, first_edge: usize) -> Option<(usize, usize)> {
        self.graph.find_edge(index, first_edge)
    }

    fn enter(&mut self, index: usize) -> Result<Visit> {
        if self.values.contains_key(&index) {
            return Ok(Visit::Skip);
        }
        let (value, children) = (self.inspect)(self.graph.objects[index]);
        self.values.insert(index, value);
        self.graph.edges[index] = children.into_iter().map(|child| self.graph.get_index(child)).collect();
        Ok(Visit::Descend { is_atomic: false })
    }

    fn complete(&mut self, component: &[usize]) -> Result<()> {
        let reached = component.iter().flat_map(|index| self.graph.edges[*index].iter().chain([index]));
        let maximum = reached.map(|index| self.values[index]).max().expect("a component is not empty");
        self.values.extend(component.iter().map(|&index| (index, maximum)));
        Ok(())
    }
}

/// For each of `roots`, the maximum over the objects that it reaches. `inspect` returns an object's value and children.
pub fn compute_maxima<T: Copy + Ord>(
    roots: &[Value],
    inspect: impl FnMut(Value) -> (T, Vec<Value>),
) -> Result<Vec<T>> {
    let mut maxima = Maxima { graph: ObjectGraph::default(), values: FxHashMap::default(), inspect };
    let indices: Vec<_> = roots.iter().map(|&root| maxima.graph.get_index(root)).collect();
    traverse_without_requests(&mut maxima, indices.iter().copied().map(Some).collect())?;
    Ok(indices.iter().map(|index| maxima.values[index]).collect())
}

/// Recognizes hash table types, and caches the results.
struct TableTypes<'a> {
    gc: &'a GcDisableGuard,
    supertypes: [Value; 2],
    cache: FxHashMap<Datatype, bool>,
}

impl<'a> TableTypes<'a> {
    /// Whether the type is one of `Base`'s hash tables, or any package's `AbstractDict` or `AbstractSet` whose keys can
    /// hold an instance. The other collections of `Base` wrap one of its tables, or use no hash.
    fn contains(&mut self, datatype: Datatype) -> bool {
        let Self { gc, supertypes, cache } = self;
        *cache.entry(datatype).or_insert_with(|| {
            let Some(key_type) = datatype.find_parameter_of_supertype(gc, supertypes) else {
                return false;
            };
            let is_plain_key = Datatype::from_value(key_type).is_some_and(|key_type| key_type.is_leaf(gc));
            match datatype.name().as_str() {
                _ if datatype.module().get_module_path()[0] != gc.base_module() => !is_plain_key,
                // On 1.10 the loader moves its entries out of the image, so its values matter too.
                "IdDict" => true,
                name => !is_plain_key && matches!(name, "Dict" | "IdSet" | "PersistentDict"),
            }
        })
    }
}

/// The tables in the data that `roots` reach within the image. One that is stored inline is boxed.
fn find_all_tables(
    scope: &ImageScope,
    types: &mut TableTypes,
    mut worklist: Vec<Value>,
) -> Result<Vec<Value>> {
    let (gc, mut tables) = (scope.gc, Vec::new());
    let (mut seen, mut inline_fields) = (FxHashSet::default(), InlineFields::default());
    while let Some(object) = worklist.pop() {
        if (scope.is_package() && object.in_image()) || !seen.insert(object) {
            continue;
        }
        if let Some(module) = Module::from_value(object) {
            worklist.extend(module.globals(gc)?.into_iter().map(|(_, value)| value));
        } else if object.is_data(gc) {
            tables.extend(types.contains(object.datatype()).then_some(object));
            tables.extend(inline_fields.box_selected(gc, object, &mut |datatype| types.contains(datatype))?);
            object.for_each_reference(gc, |_, child| worklist.push(child));
        }
    }
    Ok(tables)
}

/// The tables that `roots` reach and that may need rehashing after loading.
pub fn find_affected_tables(scope: &ImageScope, roots: Vec<Value>) -> Result<Vec<Value>> {
    let gc = scope.gc;
    let supertypes = [gc.base("AbstractDict")?, gc.base("AbstractSet")?];
    let mut types = TableTypes { gc, supertypes, cache: FxHashMap::default() };
    let tables = find_all_tables(scope, &mut types, roots)?;
    let get_keys = |&table: &Value| {
        table
            .datatype()
            .is_in_base(gc, "Dict")
            .then(|| field!(table, "keys").get())
            .flatten()
            .unwrap_or(table)
    };
    let mut reader = InstanceReader::new(gc, &());
    let changes = compute_maxima(&tables.iter().map(get_keys).collect::<Vec<_>>(), |object| {
        if !object.datatype().is_foreign() {
            return (Change::None, object.list_children(gc));
        }
        match reader.read(object) {
            Ok(Some(instance))
                if !instance.has_fix_up
                    && (object.in_image() || scope.find_in_dependency(object).is_none()) =>
            {
                let keeps_hash = instance.has_layout && gc.capabilities.keeps_object_ids;
                (if keeps_hash { Change::None } else { Change::Hash }, instance.list_children())
            }
            _ => (Change::Identity, Vec::new()),
        }
    })?;
    let mut affected_tables = Vec::new();
    for (table, change) in tables.into_iter().zip(changes).filter(|&(_, change)| change != Change::None) {
        let (datatype, children) = (table.datatype(), table.list_children(gc));
        if datatype.is_in_base(gc, "PersistentDict") || gc.test("applicable", &[gc.base("empty!")?, table])? {
            affected_tables.push(table);
        } else if change == Change::Identity && !children.iter().any(|child| types.contains(child.datatype()))
        {
            let is_mutable = gc.test("ismutable", &[table])?;
            let target = if is_mutable { table } else { children[0] };
            return Err(UnrebuildableTable {
                target: Root::new(gc.julia, target),
                type_name: TypeId::of(datatype).to_string(),
            }
            .into());
        }
    }
    Ok(affected_tables)
}

/// Reinserts the entries of `table` if the lookup of any of its keys fails.
pub fn rehash_if_stale(gc: &GcDisableGuard, table: Value) -> Result<()> {
    let call = |function, arguments: &[Value]| gc.call_base(function, arguments);
    let is_set = call("isa", &[table, gc.base("AbstractSet")?])? == gc.true_value();
    let (keys, contains) = match is_set {
        true => (table, call("in", &[table])?),
        false => (call("keys", &[table])?, call("Fix1", &[gc.base("haskey")?, table])?),
    };
    if call("all", &[contains, keys])? == gc.true_value() {
        return Ok(());
    }
    let entries = call("collect", &[table])?;
    if !table.datatype().is_in_base(gc, "PersistentDict") {
        call("empty!", &[table])?;
        return call("foreach", &[call("Fix1", &[gc.base("push!")?, table])?, entries]).map(drop);
    }
    // Other versions of the table share its inner nodes, so only the root of its trie is changed.
    let sources = call("vcat", &[call("vect", &[call("empty", &[table])?])?, entries])?;
    let rebuilt = call("foldl", &[gc.base("PersistentDict")?, sources])?;
    let get_field = |object, name| call("getfield", &[object, gc.symbol(name)?]);
    let (trie, rebuilt_trie) = (get_field(table, "trie")?, get_field(rebuilt, "trie")?);
    call("copy!", &[get_field(trie, "data")?, get_field(rebuilt_trie, "data")?])?;
    call("setfield!", &[trie, gc.symbol("bitmap")?, get_field(rebuilt_trie, "bitmap")?]).map(drop)
}
