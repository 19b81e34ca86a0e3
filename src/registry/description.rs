//! Descriptions and serialization policies of foreign types.

use super::CodeAddress;
use super::layout::Layout;
use crate::format::segment::SPARE_BITS;
use crate::host::{Datatype, Value};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A provider's callback.
#[derive(Clone, Copy)]
pub enum Code {
    Native(usize),
    /// A rooted function of a `Ptr{Cvoid}` and the object.
    Julia(Value),
}

/// A callback in an image.
#[derive(Serialize, Deserialize)]
pub enum SavedCode {
    Native(CodeAddress),
    /// An index into the objects of the record.
    Julia(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Description<C = Code> {
    pub version: u32,
    pub stable_name: Option<String>,
    /// The instance size in bytes, unless the layout's tail or the save callback increases it.
    pub size: usize,
    pub mask: u64,
    pub sweep: bool,
    pub layout: Option<Layout>,
    pub save: Option<C>,
    pub allocate: Option<C>,
    pub fill: Option<C>,
    pub fix_up: Option<C>,
}

impl Description {
    pub fn check(&self, datatype: Datatype) -> Result<()> {
        ensure!(
            self.mask & !SPARE_BITS == 0,
            "the immediate mask may use only the low 3 and the high 16 bits"
        );
        ensure!(self.allocate.is_some() == self.fill.is_some(), "allocate and fill go together");
        match &self.layout {
            Some(layout) => ensure!(
                datatype.has_pointers() || !layout.has_references(),
                "the layout has references, but the type was declared without pointers"
            ),
            None => ensure!(
                self.save.is_some() && self.fill.is_some(),
                "it needs a layout, or save, allocate and fill"
            ),
        }
        Ok(())
    }
}

impl<C> Description<C> {
    pub fn callbacks(&self) -> impl Iterator<Item = &C> {
        [&self.save, &self.allocate, &self.fill, &self.fix_up].into_iter().flatten()
    }

    fn convert<D>(&self, mut convert: impl FnMut(&C) -> Result<D>) -> Result<Description<D>> {
        let mut convert = |code: &Option<C>| code.as_ref().map(&mut convert).transpose();
        Ok(Description {
            save: convert(&self.save)?,
            allocate: convert(&self.allocate)?,
            fill: convert(&self.fill)?,
            fix_up: convert(&self.fix_up)?,
            stable_name: self.stable_name.clone(),
            layout: self.layout.clone(),
            version: self.version,
            size: self.size,
            mask: self.mask,
            sweep: self.sweep,
        })
    }
}

/// Whether and how a type's instances are saved.
#[derive(Clone)]
pub enum SerializationPolicy {
    Described(Arc<Description>),
    OptedOut(String),
}

/// A [`SerializationPolicy`] in an image.
#[derive(Serialize, Deserialize)]
pub enum SavedPolicy {
    Described(Box<Description<SavedCode>>),
    OptedOut(String),
}

impl SerializationPolicy {
    pub fn stable_name(&self) -> Option<&String> {
        match self {
            Self::Described(description) => description.stable_name.as_ref(),
            Self::OptedOut(_) => None,
        }
    }

    /// Appends the Julia callbacks to `objects`. Fails for a callback that is in no library.
    pub fn save(&self, objects: &mut Vec<Value>) -> Result<SavedPolicy> {
        let save = |code: &Code| match *code {
            Code::Native(address) => {
                CodeAddress::of(address).map(SavedCode::Native).context("a callback is in no library")
            }
            Code::Julia(function) => {
                objects.push(function);
                Ok(SavedCode::Julia(objects.len() - 1))
            }
        };
        Ok(match self {
            Self::Described(description) => SavedPolicy::Described(description.convert(save)?.into()),
            Self::OptedOut(reason) => SavedPolicy::OptedOut(reason.clone()),
        })
    }
}

impl SavedPolicy {
    pub fn native_code(&self) -> Vec<&CodeAddress> {
        let Self::Described(description) = self else { return Vec::new() };
        let native = description.callbacks().filter_map(|code| match code {
            SavedCode::Native(address) => Some(address),
            SavedCode::Julia(_) => None,
        });
        native.collect()
    }

    /// `objects` must have permanent roots.
    pub fn restore(&self, objects: &[Value]) -> Result<SerializationPolicy> {
        let restore = |code: &SavedCode| match code {
            SavedCode::Native(address) => address.resolve().map(Code::Native),
            SavedCode::Julia(index) => Ok(Code::Julia(objects[*index])),
        };
        Ok(match self {
            Self::Described(description) => {
                SerializationPolicy::Described(description.convert(restore)?.into())
            }
            Self::OptedOut(reason) => SerializationPolicy::OptedOut(reason.clone()),
        })
    }
}
