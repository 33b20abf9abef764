//! Model access through the binary: `kova model`, `kova doctor`, downloads, proxies, keys and TLS.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kova::SilentProgress;
use kova::config::ModelSettings;
use kova::model::{ModelErrorKind, RequestContext, connect};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::clients::assert_model_error;
use crate::common::mock_server::{self, MockLlama, MockRequest, MockResponse, MockServer};
use crate::common::{CommandOutput, TestProject, get_unreachable_url, real_servers};

fn create_project_with_url(url: &str) -> TestProject {
    TestProject::create_empty().env("KOVA_MODEL_URL", url)
}

fn extract_port(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}

#[test]
fn status_lists_local_servers_without_selecting_any() {
    let models = json!({ "data": [{ "id": "big one" }, { "id": "small" }] });
    let server = MockServer::start(move |_| MockResponse::from_json(models.clone()));
    let website = MockServer::start(|_| MockResponse::from_json(json!({})));
    let ports = [
        extract_port(&get_unreachable_url()),
        extract_port(&website.url),
        extract_port(&server.url),
    ]
    .join(",");
    let project =
        create_project_with_url("").env("KOVA_LOCAL_PORTS", ports).env("KOVA_API_KEY", "secret");
    project
        .run_kova("model status")
        .assert_exit_code(4)
        .assert_output_contains("kova model start")
        .assert_output_contains(&format!(
            "export KOVA_MODEL_URL={} KOVA_MODEL='big one'",
            server.url
        ))
        .assert_output_excludes(&website.url);
    let [request] = &server.list_requests()[..] else { panic!("expected exactly one request") };
    assert!(!request.headers.contains_key("authorization"));
}

#[test]
fn proxy_applies_only_to_non_loopback_hosts() {
    let (server, proxy) = (
        MockServer::start_with_replies(&[""]),
        MockServer::start(|_| MockResponse::from_status(502, "")),
    );
    let create_proxied_project = |url: &str| {
        create_project_with_url(url).env("HTTP_PROXY", &proxy.url).env("ALL_PROXY", &proxy.url)
    };
    for url in [server.url.clone(), server.url.replace("127.0.0.1", "localhost")] {
        create_proxied_project(&url)
            .run_kova("model status")
            .assert_success()
            .assert_output_contains("scripted.gguf");
    }
    assert!(proxy.list_requests().is_empty());
    // The proxy receives the host name, so no DNS lookup occurs.
    create_proxied_project("http://models.invalid").run_kova("model status").assert_exit_code(4);
    assert!(proxy.list_requests()[0].path.contains("models.invalid"));
}

#[test]
fn api_key_is_sent_only_to_configured_server() {
    let [configured, other] = [(); 2].map(|()| MockServer::start_with_replies(&[""]));
    let get_last_key =
        |server: &MockServer| server.list_requests().pop().unwrap().headers.remove("authorization");
    let config = format!(
        "[model]\nurl = '{}'\napi_key = 'secret'\n[models.b]\nurl = '{}'",
        configured.url, other.url
    );
    create_project_with_url("")
        .write_user_config(&config)
        .run_kova("model status")
        .assert_success();
    assert_eq!(get_last_key(&configured).as_deref(), Some("Bearer secret"));
    create_project_with_url(&other.url)
        .write_user_config(&config)
        .run_kova("model status")
        .assert_success();
    assert_eq!(get_last_key(&other), None);
    create_project_with_url("")
        .env("KOVA_API_KEY", "secret")
        .write_user_config(&config)
        .run_kova("model status b")
        .assert_success();
    assert_eq!(get_last_key(&other), None);
}

#[test]
fn invalid_url_error_redacts_password() {
    create_project_with_url("ftp://127.0.0.1")
        .run_kova("model status")
        .assert_exit_code(2)
        .assert_output_contains("ftp://127.0.0.1");
    let url = get_unreachable_url().replace("//", "//me:hunter2@");
    create_project_with_url(&url)
        .run_kova("model status")
        .assert_exit_code(2)
        .assert_output_excludes("hunter2");
}

/// Starts a mock llama-server behind TLS, with a self-signed `cert.pem`, and returns its URL.
fn serve_https(project: &TestProject) -> String {
    let arguments = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
                     -addext subjectAltName=IP:127.0.0.1 -config openssl.cnf";
    project.write("openssl.cnf", "[req]\ndistinguished_name = name\n[name]\n");
    CommandOutput::from_command(
        project.build_command("openssl").args(arguments.split_whitespace()),
    )
    .assert_success();
    let certificate = CertificateDer::from_pem_file(project.resolve_path("cert.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(project.resolve_path("key.pem")).unwrap();
    #[expect(deprecated, reason = "it is the provider that kova uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            mock_server::serve_connection(stream, |request| {
                MockLlama::default().respond_by_default(&request).unwrap()
            })
            .ok();
        }
    });
    url
}

#[test]
fn https_requires_trusted_certificate() {
    let project = TestProject::create_empty();
    let (url, certificate) = (serve_https(&project), project.resolve_path("cert.pem"));
    create_project_with_url(&url)
        .run_kova("model status")
        .assert_exit_code(4)
        .assert_output_contains("SSL_CERT_FILE");
    create_project_with_url(&url)
        .env("SSL_CERT_FILE", certificate)
        .run_kova("model status")
        .assert_success()
        .assert_output_contains("scripted.gguf");
}

#[test]
fn doctor_reports_model_capabilities() {
    let get_health = |url: &str, name: &str| {
        let report = create_project_with_url(url)
            .env("KOVA_SANDBOX", "off")
            .run_kova("doctor --json")
            .assert_success()
            .parse_json();
        let finding =
            report["findings"].as_array().unwrap().iter().find(|finding| finding["name"] == name);
        format!("{} {}", finding.unwrap()["health"], finding.unwrap()["detail"])
    };
    let server = MockLlama { supports_tools: true, ..MockLlama::default() }
        .start(|request| request.respond_with_logprobs(&[("Yes", 0.9)]));
    assert_eq!(get_health(&server.url, "context"), r#""ok" "8192 tokens""#);
    assert_eq!(get_health(&server.url, "tools"), r#""ok" "yes""#);
    assert!(get_health(&server.url, "probabilities").starts_with(r#""ok""#));
    assert!(
        get_health(&MockServer::start_with_replies(&["Yes"]).url, "probabilities")
            .starts_with(r#""warning""#)
    );
    assert!(get_health(&get_unreachable_url(), "model").contains("unreachable"));
}

#[test]
fn start_reports_log_of_exited_server() {
    let project = create_project_with_url("")
        .with_program("llama-server", "echo 'not a GGUF file' >&2; exit 1");
    project.write("my model.gguf", "");
    project
        .run_kova("model start 'my model.gguf'")
        .assert_exit_code(4)
        .assert_output_contains("not a GGUF file");
    project.run_kova("model status").assert_exit_code(4).assert_output_contains("not running");
    project
        .run_kova("model start missing.gguf")
        .assert_exit_code(2)
        .assert_output_contains("missing.gguf");
}

#[test]
fn stop_ignores_process_with_reused_pid() {
    let project = create_project_with_url("");
    let mut unrelated = project.build_command("sleep").arg("60").spawn().unwrap();
    let record =
        json!({ "pid": unrelated.id(), "url": get_unreachable_url(), "model": "m", "key": "k" });
    project.write("../home/.local/state/kova/server/server.json", record.to_string());
    project.write("../home/.local/state/kova/server/lock", "");
    project.run_kova("model stop").assert_success().assert_output_contains("not running");
    assert!(unrelated.try_wait().unwrap().is_none());
    unrelated.kill().unwrap();
    unrelated.wait().unwrap();
}

struct ServerGuard(TestProject);

impl Drop for ServerGuard {
    fn drop(&mut self) {
        self.0.run_kova("model stop");
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn local_server_requires_key_serves_by_default_and_stops() {
    let ServerGuard(project) = &ServerGuard(create_project_with_url("").env("KOVA_SANDBOX", "off"));
    let [model, port] =
        ["KOVA_TEST_GGUF", "KOVA_TEST_SPARE_PORT"].map(real_servers::require_variable);
    let options = format!("--json --port {port} -- --threads 1 --ctx-size 1024");
    let started =
        project.run_kova(&format!("model start '{model}' {options}")).assert_success().parse_json();
    assert_eq!(started["context"], 1024);
    assert_eq!(project.run_kova("model status --json").assert_success().parse_json(), started);
    assert_eq!(project.run_kova("model start --json").assert_success().parse_json(), started);
    project
        .run_kova("model start other/model")
        .assert_exit_code(1)
        .assert_output_contains("kova model stop");
    project.run_kova("doctor").assert_success().assert_output_contains("the top 16 tokens");

    let keyless_settings =
        ModelSettings { url: started["url"].as_str().map(Into::into), ..Default::default() };
    let count_tokens =
        || connect(&keyless_settings)?.count_tokens("a", RequestContext::new(&SilentProgress));
    assert_model_error(count_tokens(), ModelErrorKind::Unauthorized);
    let record_path = project.home.join(".local/state/kova/server/server.json");
    assert_eq!(fs::metadata(record_path).unwrap().permissions().mode() & 0o077, 0);

    project.run_kova("model stop").assert_success().assert_output_contains("stopped");
    assert_model_error(count_tokens(), ModelErrorKind::Unreachable);
    let restarted =
        project.run_kova(&format!("model start {options}")).assert_success().parse_json();
    assert_eq!(restarted["identity"], started["identity"]);
}

/// The SHA-256 of `abc`, the content of every file in `HUB_FILES`.
const FILE_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const HUB_FILES: [&str; 7] = [
    "README.md",
    "mmproj-Q4_K_M.gguf",
    "m-Q4_K_M.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
];

fn start_mock_hub(
    serve_file: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static,
) -> MockServer {
    MockServer::start(move |request| match request.path.as_str() {
        "/api/models/o/m/tree/main?recursive=true" => {
            let to_entry = |path| json!({ "path": path, "size": 3, "lfs": { "oid": FILE_SHA256 } });
            MockResponse::from_json(Value::from_iter(HUB_FILES.map(to_entry)))
        }
        path if path.starts_with("/o/m/resolve/main/") => serve_file(request),
        _ => MockResponse::from_status(404, ""),
    })
}

/// The project's `llama-server` is a script that prints the model file and exits.
fn create_project_with_hub(hub: &MockServer) -> TestProject {
    let script =
        r#"echo "loaded $(basename "$2") of $(ls "$(dirname "$2")" | grep -c .): $(cat "$2")""#;
    TestProject::create_empty().env("HF_ENDPOINT", &hub.url).with_program("llama-server", script)
}

#[test]
fn model_is_announced_and_downloaded_once() {
    let storage = MockServer::start(|_| MockResponse::from_status(200, "abc"));
    let url = storage.url.clone();
    let hub = start_mock_hub(move |_| MockResponse::redirect_to(&url));
    let project = create_project_with_hub(&hub).env("HF_TOKEN", "secret");
    project
        .run_kova("model start o/m")
        .assert_output_contains("downloading 1 MB")
        .assert_output_contains("loaded m-Q4_K_M.gguf of 1: abc");
    project
        .run_kova("model start o/m")
        .assert_output_excludes("downloading")
        .assert_output_contains("loaded m-Q4_K_M.gguf");
    assert_eq!(hub.list_requests().len(), 2);
    assert_eq!(hub.list_requests()[1].headers["authorization"], "Bearer secret");
    assert!(!storage.list_requests()[0].headers.contains_key("authorization"));
}

#[test]
fn download_matches_exact_quantization_with_all_parts() {
    let hub = start_mock_hub(|_| MockResponse::from_status(200, "abc"));
    let project = create_project_with_hub(&hub);
    project.run_kova("model start o/m:f16").assert_output_contains("loaded m-F16.gguf of 1");
    project
        .run_kova("model start o/m:Q8_0")
        .assert_output_contains("loaded m-Q8_0-00001-of-00002.gguf of 2");
    project
        .run_kova("model start o/m:Q2_K")
        .assert_exit_code(2)
        .assert_output_contains("m-BF16, m-F16, m-Q4_K_M, m-Q8_0");
    project.run_kova("model start o/absent").assert_exit_code(4).assert_output_contains("404");
    project.run_kova("model start o/..").assert_exit_code(2);
}

#[test]
fn interrupted_download_resumes() {
    let hub = start_mock_hub(|request| match request.headers.get("range").map(String::as_str) {
        Some("bytes=2-") => MockResponse::from_status(206, "c"),
        _ => MockResponse::Bytes("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nab".into()),
    });
    let project = create_project_with_hub(&hub);
    project
        .run_kova("model start o/m")
        .assert_exit_code(4)
        .assert_output_contains("again")
        .assert_output_excludes("loaded");
    project.run_kova("model start o/m").assert_output_contains("of 1: abc");
}

#[test]
fn corrupt_download_is_not_loaded() {
    let is_corrupt = AtomicBool::new(true);
    let hub = start_mock_hub(move |_| {
        MockResponse::from_status(
            200,
            if is_corrupt.swap(false, Ordering::SeqCst) { "abd" } else { "abc" },
        )
    });
    let project = create_project_with_hub(&hub);
    project
        .run_kova("model start o/m")
        .assert_exit_code(4)
        .assert_output_contains("checksum")
        .assert_output_excludes("loaded");
    project.run_kova("model start o/m").assert_output_contains("of 1: abc");
}

#[test]
fn failed_start_preserves_last_model() {
    let project = create_project_with_url("");
    let record_path = project.home.join(".local/state/kova/server/server.json");
    let hub = start_mock_hub(move |_| {
        // During a download the lock is held, so a record would be read as a running server.
        MockResponse::from_status(if record_path.exists() { 500 } else { 200 }, "abc")
    });
    let project = project
        .env("HF_ENDPOINT", &hub.url)
        .with_program("llama-server", r#"echo "loaded $(basename "$2")""#);
    let record = json!({ "pid": 0, "url": get_unreachable_url(), "model": "o/m:F16", "key": "k" });
    project.write("../home/.local/state/kova/server/server.json", record.to_string());

    // The first start fails in the download, and the second when llama-server exits.
    for (model, expected) in [("o/absent", "404"), ("o/m:BF16", "loaded m-BF16.gguf")] {
        let output = project.run_kova(&format!("model start {model}"));
        output.assert_exit_code(4).assert_output_contains(expected);
        project.run_kova("model start").assert_output_contains("loaded m-F16.gguf");
    }
}
