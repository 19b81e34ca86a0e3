//! Trap callbacks for a type whose mark or sweep callback is unbound.
//!
//! An empty mark callback would free live objects, and a null one segfaults. These abort with a diagnostic.

use super::TypeId;
use crate::host::{Callbacks, Value};
use std::ffi::c_void;
use std::io::Write;

// The traps are recognised by address. `inline(never)` prevents one copy per codegen unit.
#[inline(never)]
extern "C" fn mark(_thread: *mut c_void, object: Value) -> usize {
    abort_unbound(object, "mark")
}

#[inline(never)]
extern "C" fn sweep(object: Value) {
    abort_unbound(object, "sweep")
}

fn abort_unbound(object: Value, callback: &str) -> ! {
    let datatype = object.datatype();
    let remedy = match super::get_unbound_reason(datatype) {
        Some(reason) => format!("Its image could not be bound: {reason}. Build the image again, or call"),
        None => "Pass a function of a shared library to jl_new_foreign_type, or call".to_owned(),
    };
    let name = TypeId::of(datatype);
    let message = format!(
        "staticdata-shim: the collector reached an instance of the foreign type {name}, which has no {callback} \
         callback. {remedy} jl_reinit_foreign_type in __init__ before any instance is allocated.\n"
    );
    std::io::stderr().write_all(message.as_bytes()).ok();
    std::process::abort()
}

fn get_traps() -> Callbacks {
    Callbacks { mark: mark as *const () as usize, sweep: sweep as *const () as usize }
}

fn replace(callbacks: Callbacks, old: Callbacks, new: Callbacks) -> Callbacks {
    Callbacks {
        mark: if callbacks.mark == old.mark { new.mark } else { callbacks.mark },
        sweep: if callbacks.sweep == old.sweep { new.sweep } else { callbacks.sweep },
    }
}

pub fn add_traps(callbacks: Callbacks) -> Callbacks {
    replace(callbacks, Callbacks::NONE, get_traps())
}

pub fn remove_traps(callbacks: Callbacks) -> Callbacks {
    replace(callbacks, get_traps(), Callbacks::NONE)
}
