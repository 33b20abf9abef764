//! Signal handling. kova can exit at any point: its commands are terminated with it, and the next
//! invocation recovers the state.
use std::thread;

use anyhow::Result;
use kova::KovaError;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::Ui;

/// Prints an error and then terminates with the same signal, as shells and Make expect.
pub fn install_signal_handler(ui: &Ui) -> Result<()> {
    // Catching SIGXFSZ turns a file size limit into a write error that is rolled back and reported.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    let (ui, error) = (ui.clone(), KovaError::could_not_run("interrupted; nothing was lost"));
    let error = error.hint("kova status");
    thread::spawn(move || {
        for signal in signals.forever().filter(|&signal| signal != SIGXFSZ) {
            ui.print_error(&error);
            emulate_default_handler(signal).ok();
        }
    });
    Ok(())
}
