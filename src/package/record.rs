//! Records: hidden constants of an image's root module, which Julia serializes like any other.

use super::image::Image;
use crate::host::{GcDisableGuard, Module, Value, Vector};
use anyhow::{Result, ensure};
use serde::{Serialize, de::DeserializeOwned};

/// The format version of the records. A system image with another version must be rebuilt.
const FORMAT: u32 = 1;

/// One kind of record: a `Vector{Any}` of encoded data, then the Julia objects that go with it.
pub struct Record(pub &'static str);

impl Record {
    fn get_constant_name(&self) -> String {
        format!("#StaticDataShim.{}", self.0)
    }

    fn find_vector(&self, gc: &GcDisableGuard, module: Module) -> Result<Option<Vector>> {
        module.get(gc, &self.get_constant_name())?.map(Vector::try_from_value).transpose()
    }

    /// Sets the record.
    pub fn put(
        &self,
        gc: &GcDisableGuard,
        image: &Image,
        data: &impl Serialize,
        objects: &[Value],
    ) -> Result<()> {
        let module = image.root_module(gc);
        // A system image inherits the constant from the one that it is built on.
        let vector = match self.find_vector(gc, module)? {
            Some(vector) => vector,
            None => {
                let vector = Vector::of(gc, &[])?;
                module.define(gc, &self.get_constant_name(), vector.value())?;
                vector
            }
        };
        vector.clear(gc)?;
        vector.extend(gc, &[gc.string(&postcard::to_vec(&(FORMAT, data))?)?])?;
        vector.extend(gc, objects)
    }

    /// Removes the record from a loaded module, so that it is used once and is not saved again.
    pub fn take<T: DeserializeOwned>(
        &self,
        gc: &GcDisableGuard,
        module: Module,
    ) -> Result<Option<(T, Vec<Value>)>> {
        let Some(vector) = self.find_vector(gc, module)? else { return Ok(None) };
        let objects = vector.to_vec(gc);
        let Some((data, objects)) = objects.split_first() else { return Ok(None) };
        vector.clear(gc)?;
        let (format, data) = postcard::take_from_bytes::<u32>(data.string_bytes().unwrap_or_default())?;
        ensure!(
            format == FORMAT,
            "{} was saved by another version of staticdata-shim (record format {format}, not {FORMAT}): rebuild its image",
            module.name()
        );
        Ok(Some((postcard::from_bytes(data)?, objects.to_vec())))
    }
}
