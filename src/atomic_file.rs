//! Atomic writes: after a crash, a file has either its old content or its new content.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// An existing file retains its permissions, and a new file gets `mode` masked by the umask. A
/// symlink at `path` is replaced, not followed.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let file = write_temporary_file(path, content, mode)?;
    file.as_file().sync_data()?;
    Ok(file.persist(path).map(drop)?)
}

/// Like [`replace`] without the sync, for private files that can be recomputed.
pub fn replace_unsynced(path: &Path, content: &[u8]) -> io::Result<()> {
    Ok(write_temporary_file(path, content, 0o600)?.persist(path).map(drop)?)
}

/// Fails if `path` exists.
pub fn create_new(path: &Path, content: &[u8]) -> io::Result<()> {
    write_temporary_file(path, content, 0o666)?.persist_noclobber(path)?.sync_all()
}

fn write_temporary_file(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory)?;
    let permissions = Permissions::from_mode(mode);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
    if let Some(existing) = path.symlink_metadata().ok().filter(|metadata| metadata.is_file()) {
        file.as_file().set_permissions(existing.permissions())?;
    }
    file.write_all(content)?;
    Ok(file)
}
