//! Julia's image writer and loader: the dry run, cache files, placeholders and the module init order.

pub mod cache_file;
pub mod code_constants;
pub mod dry_run;
pub mod init_order;
pub mod memory;
pub mod placeholder;
pub mod trailer;
pub mod writer;
