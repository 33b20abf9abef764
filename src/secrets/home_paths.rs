//! The paths in a home directory that contain credentials.

use std::fs;
use std::path::{Path, PathBuf};

use super::url::contains_url_password;

const HOME_PATHS: &str = ".ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .pypirc \
    .pgpass .my.cnf .vault-token .password-store .gem/credentials \
    .terraform.d/credentials.tfrc.json .local/share/keyrings .local/share/uv/credentials .mozilla \
    .claude/.credentials.json .claude.json .codex/auth.json .gemini/oauth_creds.json \
    .bash_history .zsh_history";
const CONFIG_PATHS: &str = "kova gh glab-cli hub gcloud op doctl rclone sops github-copilot \
    git/credentials containers/auth.json pypoetry/auth.toml google-chrome chromium";
const CACHE_PATHS: &str = "huggingface/token huggingface/stored_tokens";
const CARGO_PATHS: &str = "credentials credentials.toml";

/// These also configure mirrors and proxies, so they are hidden only if they contain a credential.
const HOME_SETTINGS_PATHS: &str = ".npmrc .yarnrc.yml .m2/settings.xml .gradle/gradle.properties \
    .terraformrc .pip/pip.conf .config/pip/pip.conf";

/// `resolve_directory` maps an environment variable and its default, relative to the home
/// directory, to a directory.
pub fn list_credential_paths(
    resolve_directory: impl Fn(&str, &str) -> Option<PathBuf>,
) -> Vec<PathBuf> {
    let join_paths = |variable, default, names: &'static str| {
        let directory = resolve_directory(variable, default);
        names.split(' ').filter_map(move |name| Some(directory.as_ref()?.join(name)))
    };
    join_paths("HOME", "", HOME_PATHS)
        .chain(join_paths("XDG_CONFIG_HOME", ".config", CONFIG_PATHS))
        .chain(join_paths("XDG_CACHE_HOME", ".cache", CACHE_PATHS))
        .chain(join_paths("CARGO_HOME", ".cargo", CARGO_PATHS))
        .chain(join_paths("HOME", "", HOME_SETTINGS_PATHS).filter(|path| contains_credential(path)))
        .collect()
}

fn contains_credential(path: &Path) -> bool {
    let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).to_lowercase();
    let words = ["_auth", "authident", "token", "password"];
    words.iter().any(|word| text.contains(word)) || contains_url_password(&text)
}
