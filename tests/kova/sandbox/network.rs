//! Network access in the sandbox, tested against a listener that the test starts.

use std::net::TcpListener;

use kova::sandbox::SandboxMode;

use super::{create_project, list_confining_modes};

#[test]
fn connection_requires_network_setting() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("exec 3<> /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    for mode in list_confining_modes() {
        let project = create_project(mode);
        // "Connection refused" shows that the namespace's loopback interface is up.
        let expected =
            if mode == SandboxMode::Namespaces { "Connection refused" } else { "network = true" };
        project.check_script(&script).assert_exit_code(1).assert_output_contains(expected);
        project.set_script(&script, "network = true").run_kova("check").assert_success();
    }
}
