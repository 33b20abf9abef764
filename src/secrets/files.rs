//! Detects files that contain credentials, which are never indexed, listed or displayed.

const SECRET_FILE_NAMES: [&str; 14] = [
    ".envrc",
    ".git-credentials",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    "_netrc",
    "credentials",
    "credentials.json",
    "credentials.toml",
    "kubeconfig",
    "secring.gpg",
    "service-account.json",
];
const SECRET_EXTENSIONS: [&str; 11] =
    ["env", "jks", "kdbx", "key", "keystore", "p12", "p8", "pem", "pfx", "ppk", "tfvars"];
const SECRET_DIRECTORIES: [&str; 3] = [".aws", ".gnupg", ".ssh"];
const SSH_KEY_PREFIXES: [&str; 4] = ["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
const DATA_EXTENSIONS: [&str; 6] = ["ini", "json", "toml", "txt", "yaml", "yml"];
/// Templates such as `.env.example` are meant to be shared.
const TEMPLATE_SUFFIXES: [&str; 4] = ["dist", "example", "sample", "template"];

/// Whether `path` names a credential file. Source code such as `tokenizer.rs` does not match.
pub fn is_secret_file(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let (directory, name) = path.rsplit_once('/').unwrap_or(("", &path));
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    SECRET_FILE_NAMES.contains(&name)
        || SECRET_EXTENSIONS.contains(&extension)
        || is_dotenv_file(name)
        || name.ends_with(".tfvars.json")
        || name.ends_with(".tfstate")
        || name.ends_with(".tfstate.backup")
        || extension.is_empty() && SSH_KEY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || matches!(stem, "secret" | "secrets" | ".secrets") && DATA_EXTENSIONS.contains(&extension)
        || directory.split('/').any(|name| SECRET_DIRECTORIES.contains(&name))
}

/// Matches variants such as `.env.local` and `.env-prod`.
fn is_dotenv_file(name: &str) -> bool {
    const SEPARATORS: [char; 3] = ['.', '-', '_'];
    name.strip_prefix(".env").is_some_and(|suffix| suffix.starts_with(SEPARATORS))
        && name.rsplit(SEPARATORS).next().is_some_and(|last| !TEMPLATE_SUFFIXES.contains(&last))
}

/// Whether `text` is the content of a private key file.
pub fn contains_private_key(text: &str) -> bool {
    let start = text.trim_start_matches('\u{feff}').trim_start();
    // Tools put attributes or comments before a PEM block. Code that quotes one continues after it.
    let last_line = text.trim_end().rsplit('\n').next().unwrap_or_default();
    let ends_in_block = last_line.starts_with("-----END ") && last_line.ends_with("-----");
    (start.starts_with("-----BEGIN ") || start.starts_with("Bag Attributes") || ends_in_block)
        && text.contains("PRIVATE KEY")
        || start.starts_with('{') && text.contains("\"private_key\": \"-----BEGIN ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_detection_matches_credential_files() {
        for path in [
            ".env",
            "app/.env.local",
            "prod.env",
            ".env-prod",
            ".env_local",
            "terraform.tfvars",
            "a.auto.tfvars.json",
            "tls/Server.KEY",
            "id_rsa_old",
            ".ssh/config",
            "config/secrets.yml",
        ] {
            assert!(is_secret_file(path), "{path}");
        }
        assert!(contains_private_key("\n-----BEGIN OPENSSH PRIVATE KEY-----\n"));
    }

    #[test]
    fn file_detection_ignores_code_and_templates() {
        for path in [
            "src/tokenizer.rs",
            "env.py",
            "secrets.py",
            "key.go",
            ".env.example",
            ".env-sample",
            "terraform.tfvars.example",
            "id_rsa.pub",
            ".envoy/a.c",
            "credentials/mod.rs",
        ] {
            assert!(!is_secret_file(path), "{path}");
        }
        assert!(!contains_private_key("const HEADER = '-----BEGIN PRIVATE KEY-----'"));
    }
}
