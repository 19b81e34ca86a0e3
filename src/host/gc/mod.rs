//! Allocation, roots, disabling GC, deferred collections and the immortal space.

pub mod deferred_collection;
pub mod disable;
pub mod heap;
pub mod immortal;
pub mod registrations;
pub mod roots;
