//! Sets up toolchain caches so that a command cannot modify the user's own caches.
//!
//! Downloads and build caches go to the project's store, a directory that only this project's
//! sandboxed commands use. Only a job with network access can add downloads. In namespaces mode
//! the store is overlaid on the user's caches, so their contents are not downloaded again.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::access::{AccessPolicy, resolve_user_directory};
use super::mount::{Mount, MountSource, UpperLayer};
use crate::sandbox::SandboxMode;
use crate::sandbox::job_directory::{JobDirectory, remove_tree};

/// Variables and their subdirectories. Writable by every job, like `target` and `node_modules`.
const WORKING_CACHES: &[(&str, &str)] = &[
    ("GOCACHE", "go-build"),
    ("GOPATH", "go"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("npm_config_cache", "npm"),
    ("NPM_CONFIG_CACHE", "npm"),
];

/// Without these, toolchains retry for a long time, and the failure looks like a test failure.
const OFFLINE_VARIABLES: &[(&str, &str)] = &[
    ("CARGO_NET_OFFLINE", "true"),
    ("GOPROXY", "off"),
    ("PIP_RETRIES", "0"),
    ("UV_OFFLINE", "1"),
    ("npm_config_offline", "true"),
];

/// The only subdirectories of `CARGO_HOME` in which writes persist, unlike its config and `bin`.
const CARGO_DOWNLOAD_DIRECTORIES: [&str; 2] = ["registry", "git"];

struct CacheSetup<'a> {
    store_directory: PathBuf,
    has_overlays: bool,
    has_network: bool,
    job_directory: &'a mut JobDirectory,
    access: &'a mut AccessPolicy,
}

pub fn set_up_caches(
    mode: SandboxMode,
    has_network: bool,
    job_directory: &mut JobDirectory,
    access: &mut AccessPolicy,
) -> Result<()> {
    let user_cache = resolve_user_directory(job_directory, "XDG_CACHE_HOME", ".cache");
    let store_directory = open_store(user_cache.as_deref(), job_directory)?;
    let has_overlays = mode == SandboxMode::Namespaces;
    let mut caches =
        CacheSetup { store_directory, has_overlays, has_network, job_directory, access };
    if let Some(directory) = user_cache.filter(|directory| !caches.access.can_write(directory)) {
        caches.add_ephemeral_overlay(&directory, &[&directory]);
    }
    caches.set_up_cargo_home()?;
    caches.set_up_go_modules()?;
    caches.set_up_jvm_homes()?;
    caches.set_up_working_caches()?;
    if !has_network {
        OFFLINE_VARIABLES.iter().for_each(|(name, value)| job_directory.set_variable(name, value));
    }
    Ok(())
}

impl CacheSetup<'_> {
    fn set_up_working_caches(&mut self) -> Result<()> {
        let directory = self.create_directory("working")?;
        for (name, subdirectory) in WORKING_CACHES {
            self.job_directory.set_variable(name, directory.join(subdirectory));
        }
        let target = self.job_directory.get_variable_paths("CARGO_TARGET_DIR").pop();
        let cwd = &self.job_directory.cwd;
        if target.is_some_and(|target| !self.access.can_write(&cwd.join(target))) {
            self.job_directory.set_variable("CARGO_TARGET_DIR", directory.join("cargo-target"));
        }
        self.access.writable.push(directory);
        Ok(())
    }

    /// Preserves the path of `CARGO_HOME` if possible, because a change rebuilds every dependency.
    fn set_up_cargo_home(&mut self) -> Result<()> {
        let user_home = resolve_user_directory(self.job_directory, "CARGO_HOME", ".cargo");
        let Some(user_home) = user_home.filter(|path| !self.access.can_write(path)) else {
            return Ok(());
        };
        if !(self.has_overlays && has_entries(&user_home)) {
            return self.relocate_cargo_home(&user_home);
        }
        self.overlay_home(&user_home, "cargo", &CARGO_DOWNLOAD_DIRECTORIES)
    }

    /// Gradle cannot start with a read-only home. Maven writes to its home only to download.
    fn set_up_jvm_homes(&mut self) -> Result<()> {
        let resolve_home = |variable, default| {
            let home = resolve_user_directory(self.job_directory, variable, default);
            home.filter(|path| !self.access.can_write(path))
        };
        let gradle_home = resolve_home("GRADLE_USER_HOME", ".gradle");
        let maven_home = resolve_home("MAVEN_USER_HOME", ".m2");
        if let Some(home) = maven_home.filter(|home| self.has_overlays && has_entries(home)) {
            self.overlay_home(&home, "maven", &["repository", "wrapper"])?;
        }
        // A daemon that is already running is outside the sandbox.
        let options = self.job_directory.variables.entry("GRADLE_OPTS".into()).or_default();
        options.push(" -Dorg.gradle.daemon=false");
        let Some(user_home) = gradle_home else { return Ok(()) };
        if self.has_overlays && has_entries(&user_home) {
            return self.overlay_home(&user_home, "gradle", &["caches", "wrapper"]);
        }
        let home = self.create_directory("working/gradle")?;
        for name in ["gradle.properties", "init.d", "init.gradle", "init.gradle.kts"] {
            if user_home.join(name).exists() {
                // Fails if an earlier job has created the symlink.
                let _ = symlink(user_home.join(name), home.join(name));
            }
        }
        self.job_directory.set_variable("GRADLE_USER_HOME", home);
        Ok(())
    }

    /// Makes `user_home` writable. Only a networked job's writes to `download_names` persist.
    fn overlay_home(
        &mut self,
        user_home: &Path,
        tool: &str,
        download_names: &[&str],
    ) -> Result<()> {
        self.add_ephemeral_overlay(user_home, &[&self.store_directory.join(tool), user_home]);
        if self.has_network {
            for name in download_names {
                let downloads = self.create_directory(&format!("{tool}/{name}"))?;
                let target = user_home.join(name);
                self.add_persistent_overlay(&target, &target, &downloads)?;
            }
        }
        Ok(())
    }

    /// Until the store contains a download, offline jobs use `user_home`, read-only.
    fn relocate_cargo_home(&mut self, user_home: &Path) -> Result<()> {
        let home = self.store_directory.join("cargo-home");
        if self.has_network {
            for name in CARGO_DOWNLOAD_DIRECTORIES {
                let directory = self.create_directory(&format!("cargo-home/{name}"))?;
                self.access.writable.push(directory);
            }
            for name in ["config.toml", "config", "credentials.toml"] {
                // Fails if an earlier job has created the symlink.
                let _ = symlink(user_home.join(name), home.join(name));
            }
        }
        let has_downloads = |name: &&str| has_entries(&home.join(name));
        if self.has_network || CARGO_DOWNLOAD_DIRECTORIES.iter().any(has_downloads) {
            self.job_directory.set_variable("CARGO_HOME", home);
        }
        Ok(())
    }

    fn set_up_go_modules(&mut self) -> Result<()> {
        let get_default =
            || Some(resolve_user_directory(self.job_directory, "GOPATH", "go")?.join("pkg/mod"));
        let configured = self.job_directory.get_variable_paths("GOMODCACHE").pop();
        let Some(user_cache) = configured.or_else(get_default) else { return Ok(()) };
        let store_cache = self.create_directory("go-modules")?;
        let use_user_cache = !self.has_overlays && !self.has_network && !has_entries(&store_cache);
        if use_user_cache || self.access.can_write(&user_cache) {
            self.job_directory.set_variable("GOMODCACHE", user_cache);
            return Ok(());
        }
        self.job_directory.set_variable("GOMODCACHE", &store_cache);
        match (self.has_network, self.has_overlays) {
            (true, true) => self.add_persistent_overlay(&store_cache, &user_cache, &store_cache)?,
            (true, false) => self.access.writable.push(store_cache),
            (false, _) => self.add_ephemeral_overlay(&store_cache, &[&store_cache, &user_cache]),
        }
        Ok(())
    }

    /// Mounts `layers` at `target`, the first on top. Writes are discarded when the job ends.
    fn add_ephemeral_overlay(&mut self, target: &Path, layers: &[&Path]) {
        let non_empty = layers.iter().filter(|layer| self.has_overlays && has_entries(layer));
        let lower: Vec<PathBuf> = non_empty.map(|layer| layer.to_path_buf()).collect();
        if let Some(bottom) = lower.last().cloned() {
            let sources =
                vec![MountSource::Overlay { lower, upper: None }, MountSource::ReadOnly(bottom)];
            self.access.overlays.push(Mount { target: target.to_owned(), sources });
        }
    }

    /// Mounts `lower` at `target`. Writes persist in `upper`.
    fn add_persistent_overlay(&mut self, target: &Path, lower: &Path, upper: &Path) -> Result<()> {
        let mut sources = vec![MountSource::Writable(upper.to_owned())];
        if has_entries(lower) {
            let work_directory = self.job_directory.create_temp_directory(&self.store_directory)?;
            let upper = Some(UpperLayer { directory: upper.to_owned(), work_directory });
            sources.insert(0, MountSource::Overlay { lower: vec![lower.to_owned()], upper });
        }
        self.access.overlays.push(Mount { target: target.to_owned(), sources });
        Ok(())
    }

    fn create_directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.store_directory.join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }
}

fn has_entries(directory: &Path) -> bool {
    fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some())
}

/// Falls back to a temp directory for this job if `user_cache` is unusable.
fn open_store(user_cache: Option<&Path>, job_directory: &mut JobDirectory) -> Result<PathBuf> {
    let project = &job_directory.project_root;
    match user_cache.map(|cache| open_persistent_store(&cache.join("kova/sandbox"), project)) {
        Some(Ok(store)) => Ok(store),
        _ => job_directory.create_temp_directory(&std::env::temp_dir()),
    }
}

fn open_persistent_store(stores: &Path, project: &Path) -> io::Result<PathBuf> {
    let store = stores.join(&blake3::hash(project.as_os_str().as_encoded_bytes()).to_hex()[..16]);
    fs::create_dir_all(&store)?;
    rustix::fs::access(&store, rustix::fs::Access::WRITE_OK)?;
    if symlink(project, store.join("project")).is_ok() {
        remove_orphaned_stores(stores);
    }
    store.canonicalize()
}

fn remove_orphaned_stores(stores: &Path) {
    for store in fs::read_dir(stores).into_iter().flatten().flatten() {
        let project = store.path().join("project");
        if project.is_symlink() && matches!(project.try_exists(), Ok(false)) {
            remove_tree(&store.path());
        }
    }
}
