//! Replaces a file atomically and durably: a reader, or a crash, sees the old content or the new one.

use crate::error::failure;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// Linux's limit on the symbolic links in one path lookup.
const MAX_SYMLINK_COUNT: usize = 40;
/// Linux's limit on an extended attribute's value, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
/// Extended attributes that are valid only for the old content. A write in place discards them too.
const CONTENT_ATTRIBUTES: [&CStr; 3] = [c"security.capability", c"security.evm", c"security.ima"];

/// Replaces the file at `path` with what `write` writes. The content and the name are on the disk when this returns.
pub fn replace_file(
    path: &Path,
    write: impl FnOnce(BufWriter<File>) -> Result<BufWriter<File>>,
) -> Result<()> {
    let add_path = |error: anyhow::Error| error.context(format!("cannot write {}", path.display()));
    let (file, temporary_path, target_path) = create_temporary_file(path).map_err(add_path)?;
    let output = write(BufWriter::new(file));
    let output = output.map_err(|error| if error.is::<io::Error>() { add_path(error) } else { error })?;
    commit_file(output, temporary_path, &target_path).map_err(add_path)
}

pub fn write_chunks(path: &Path, chunks: &[&[u8]]) -> Result<()> {
    replace_file(path, |mut file| {
        Ok(chunks.iter().try_for_each(|chunk| file.write_all(chunk)).map(|()| file)?)
    })
}

/// Creates a file beside the target of `path`, with that one's metadata. Returns it, its path and the target's path.
fn create_temporary_file(path: &Path) -> Result<(File, TempPath, PathBuf)> {
    let old_file = open_existing_file(path)?;
    let target_path = follow_symlinks(path)?;
    let directory =
        target_path.parent().with_context(|| failure!(JLSD_ERROR_IO, "it is not a regular file"))?;
    // Nobody else may open the new file before it has the old one's permissions.
    let mode = if old_file.is_some() { 0o600 } else { 0o666 };
    let (file, temporary_path) = tempfile::Builder::new()
        .prefix(".jlsd-")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory)
        .with_context(|| format!("cannot create a file in the directory {}", directory.display()))?
        .into_parts();
    if let Some(old_file) = old_file {
        // A link in /proc can lead to a file that has no name.
        ensure!(target_path.exists(), "it is a link to a deleted file, {}", target_path.display());
        copy_metadata(&old_file, &file)?;
    }
    Ok((file, temporary_path, target_path))
}

fn commit_file(output: BufWriter<File>, temporary_path: TempPath, target_path: &Path) -> Result<()> {
    let file = output.into_inner().map_err(|error| error.into_error())?;
    file.sync_all()?;
    temporary_path.persist(target_path).map_err(|error| error.error)?;
    // A directory cannot be opened without read permission, and some file systems cannot sync one.
    match File::open(target_path.with_file_name(".")).and_then(|directory| directory.sync_all()) {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::ACCESS | Errno::INVAL)) => {
            rustix::fs::syncfs(&file).map_err(io::Error::from)
        }
        result => result,
    }
    .context("the file has the new content, but its directory cannot be synced")
}

/// Opens the file at `path` for writing, because a rename would ignore its write protection.
fn open_existing_file(path: &Path) -> Result<Option<File>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        metadata => ensure!(metadata?.is_file(), failure!(JLSD_ERROR_IO, "it is not a regular file")),
    }
    Ok(Some(File::options().write(true).open(path)?))
}

/// The path that `path` leads to, which need not exist. It is absolute, as a save callback may change directory.
fn follow_symlinks(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_SYMLINK_COUNT {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = path.with_file_name(path.read_link()?);
    }
    bail!(io::Error::from(Errno::LOOP))
}

fn copy_metadata(source: &File, destination: &File) -> Result<()> {
    let (expected, actual) = (source.metadata()?, destination.metadata()?);
    let (uid, gid) = (expected.uid(), expected.gid());
    if (uid, gid) != (actual.uid(), actual.gid()) {
        fchown(destination, Some(uid), Some(gid)).with_context(|| {
            format!("cannot keep its owner (uid = {uid}, gid = {gid}); remove the file or use another path")
        })?;
    }
    // The destination can have inherited an ACL or a security label from its directory.
    let (attributes, inherited) = (read_attributes(source)?, read_attributes(destination)?);
    for name in inherited.keys().filter(|name| !attributes.contains_key(*name)) {
        fremovexattr(destination, name)
            .with_context(|| format!("cannot remove the inherited extended attribute {name:?}"))?;
    }
    for (name, value) in attributes.iter().filter(|(name, value)| inherited.get(*name) != Some(value)) {
        fsetxattr(destination, name, value, XattrFlags::empty())
            .with_context(|| format!("cannot keep its extended attribute {name:?}"))?;
    }
    // The mode is last, because a new owner or ACL changes it.
    if destination.metadata()?.mode() != expected.mode() {
        destination
            .set_permissions(expected.permissions())
            .with_context(|| format!("cannot keep its mode {:#o}", expected.mode() & 0o7777))?;
    }
    Ok(())
}

/// The extended attributes of `file` by name, which include its ACL.
fn read_attributes(file: &File) -> Result<BTreeMap<CString, Vec<u8>>> {
    let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
    let names_length = match flistxattr(file, &mut names) {
        Err(Errno::NOTSUP) => 0,
        result => result.context("cannot list its extended attributes")?,
    };
    let mut attributes = BTreeMap::new();
    for name in names[..names_length].split_inclusive(|&byte| byte == 0) {
        let name = CStr::from_bytes_with_nul(name)?;
        if !CONTENT_ATTRIBUTES.contains(&name) {
            let value_length = fgetxattr(file, name, &mut value)
                .with_context(|| format!("cannot read its extended attribute {name:?}"))?;
            attributes.insert(name.into(), value[..value_length].into());
        }
    }
    Ok(attributes)
}
