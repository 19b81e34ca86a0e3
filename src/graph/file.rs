//! Images in files and buffers. Their external nodes go through the Julia package, and so `Serialization`.

use super::explain;
use super::session::{LoadSession, Opened, SaveSession, Sink};
use crate::error::{corrupt_graph, failure};
use crate::format::image::{Image, ImageWriter};
use crate::host::{Julia, Root, Value, Vector};
use anyhow::{Context, Result, ensure};
use once_cell::sync::OnceCell;
use std::cell::RefCell;
use std::io::{self, Seek, Write};

/// The Julia package's functions for the external nodes of a file.
struct Codec {
    /// `(session) -> String`
    write: Root,
    /// `(session, objects, is_batched, external_count, bytes, length)`
    read: Root,
}

static CODEC: OnceCell<Codec> = OnceCell::new();

pub fn set_codec(julia: Julia, write: Value, read: Value) {
    CODEC.set(Codec { write: Root::new(julia, write), read: Root::new(julia, read) }).ok();
}

fn get_codec() -> Result<&'static Codec> {
    CODEC.get().with_context(|| {
        failure!(
            JLSD_ERROR_JULIA_OBJECTS,
            "it holds Julia objects, which need the Julia package: evaluate `using StaticDataShim` first"
        )
    })
}

impl<W: Write + Seek + Send> Sink for ImageWriter<W> {
    fn add_data(&mut self, data: &mut Vec<u8>) -> io::Result<()> {
        self.add_data(data)
    }

    fn add_head(&mut self, head: Vec<u8>) {
        self.add_head(head)
    }
}

/// Saves named roots as an image, and returns `output`. A failure to write to it is an [`io::Error`].
pub fn save<W: Write + Seek + Send + 'static>(
    julia: Julia,
    roots: &[(String, Value)],
    output: W,
) -> Result<W> {
    let names: Vec<_> = roots.iter().map(|(name, _)| name.as_str()).collect();
    let mut unique = std::collections::HashSet::new();
    names.iter().try_for_each(|name| {
        if unique.insert(name) {
            Ok(())
        } else {
            anyhow::bail!(failure!(JLSD_ERROR_INVALID_ARGUMENT, "two roots are named {name:?}"))
        }
    })?;

    let mut file = ImageWriter::new(output, &names)?;
    let session = RefCell::new(SaveSession::new(Some(&mut file)));
    let serialize = || {
        let (gc, objects) =
            (julia.disable_gc(), Vec::from_iter(roots.iter().map(|&(_, object)| Some(object))));
        let (_, has_externals) = session.borrow_mut().add(&gc, &objects, None)?;
        if !has_externals {
            return Ok(None);
        }
        let handle = gc.box_address((&raw const session).cast_mut())?;
        gc.call_with_gc_enabled(get_codec()?.write.get(), &[handle]).map(Some)
    };
    let stream = serialize().map_err(|error| {
        explain(&julia.disable_gc(), &(), &[roots], session.borrow_mut().failure.take().unwrap_or(error))
    })?;
    drop(session);
    let stream = stream.as_ref().map(Root::get);
    Ok(file.finish(stream.as_ref().and_then(|stream| stream.string_bytes()).unwrap_or_default())?)
}

/// Restores an image, and returns the names of its roots and a rooted vector of them.
pub fn load(julia: Julia, file: &[u8], allow_julia: bool) -> Result<(Vec<String>, Root)> {
    let image = Image::parse(file)?;
    ensure!(
        allow_julia || image.julia.is_empty(),
        failure!(JLSD_ERROR_JULIA_OBJECTS, "it holds Julia objects, and loading those can run code")
    );
    let gc = julia.disable_gc();
    let session = RefCell::new(LoadSession::new(&gc, image.graph)?);
    let Opened { external_count, .. } = session.borrow_mut().open(&gc, None, image.has_batches())?;
    let roots = Vector::of(&gc, &[])?;
    let root = Root::new(julia, roots.value());
    if external_count == 0 {
        session.borrow_mut().advance(&gc, 0, None, roots, None)?;
    } else {
        ensure!(
            !image.julia.is_empty(),
            corrupt_graph!("{external_count} external nodes have no Julia section")
        );
        let arguments = [
            gc.box_address((&raw const session).cast_mut())?,
            roots.value(),
            if image.has_batches() { julia.true_value() } else { julia.false_value() },
            gc.box_int64(external_count as i64)?,
            gc.box_address(image.julia.as_ptr().cast_mut())?,
            gc.box_int64(image.julia.len() as i64)?,
        ];
        let result = gc.call_with_gc_enabled(get_codec()?.read.get(), &arguments);
        result.map_err(|error| session.borrow_mut().failure.take().map_or(error, Into::into))?;
    }
    // SAFETY: the vector is rooted, and no other code refers to it.
    let objects = unsafe { roots.as_slice(julia) };
    ensure!(
        session.borrow().rest.is_empty() && objects.len() == image.roots.len() && !objects.contains(&None),
        corrupt_graph!("it has trailing segments, or not all of its {} roots", image.roots.len())
    );
    Ok((image.roots.into_iter().map(String::from).collect(), root))
}
