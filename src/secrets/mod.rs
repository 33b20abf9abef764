//! Detects secrets in files, environment variables and text, and redacts them.

mod files;
#[cfg(target_os = "linux")]
mod home_paths;
mod known_values;
mod log_event;
mod patterns;
mod stream;
mod url;

pub(crate) use files::{contains_private_key, is_secret_file};
#[cfg(target_os = "linux")]
pub(crate) use home_paths::list_credential_paths;
pub(crate) use known_values::{is_secret_variable, redact_api_key, redact_variables};
pub use log_event::redact_log_event;
pub(crate) use patterns::{MatchCondition, find_secrets};
pub use patterns::{mask_secrets, redact_output};
pub(crate) use stream::RedactedStream;
pub(crate) use url::redact_url_credentials;
