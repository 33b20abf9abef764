//! Finds code that disables certificate or signature verification.

use std::sync::LazyLock;

use regex::Regex;

use super::{RuleMatch, compile_regex, is_commented};

static INSECURE_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let verify_options = [
        r"(?:ssl_?)?verify(?:_?(?:ssl|tls|certs?|peer|host|signatures?))?",
        r"rejectUnauthorized|strict-?SSL|check_hostname|validate_certs",
        r"NODE_TLS_REJECT_UNAUTHORIZED|PYTHONHTTPSVERIFY",
    ];
    let skip_options = r"InsecureSkipVerify|insecure[-_]skip[-_]tls[-_]verify|GIT_SSL_NO_VERIFY";
    let assignment = r#"["']?\]?\s*(?:=>|[:=])\s*["']?"#;
    let patterns = [
        &format!(r"(?i:\b(?:{}){assignment}(?:false|0)\b)", verify_options.join("|")),
        &format!(r"(?i:\b(?:{skip_options}){assignment}(?:true|1)\b)"),
        r"\bdanger_accept_invalid_(?:certs|hostnames)\(\s*true|\binsecure_disable_signature_validation\(",
        r"\b_create_unverified_context\(|[^=!]=\s*(?:ssl\.CERT_NONE|OpenSSL::SSL::VERIFY_NONE)\b",
        r"\bCURLOPT_SSL_VERIFY(?:PEER|HOST)\s*(?:,|=>)\s*(?i:0|false)|\bNoopHostnameVerifier\b",
        r"\bcurl\b[^\n|;&]*\s(?:-[fsSL]*k[fsSL]*|--insecure)\s|\s--no-check-certificate\b",
        r#"\balgorithms?["']?\s*[:=]\s*\[?\s*["'](?i:none)["']|\bUnsafeAllowNoneSignatureType\b"#,
    ];
    compile_regex(&patterns.join("|"))
});

pub fn find_matches(text: &str) -> Vec<RuleMatch> {
    INSECURE_SETTING
        .find_iter(text)
        .map(|matched| matched.end() - matched.as_str().trim_start().len())
        .filter(|&offset| !is_commented(text, offset))
        .map(|offset| RuleMatch::from_quoted_line(text, offset))
        .collect()
}
