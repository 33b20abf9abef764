//! `kova sign`: overrides a gate with the user's signature.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::transitions::sign_gate;

use super::{Ui, open_engine};

/// Override one model gate or accept the findings of `shortcuts`, and check again
///
/// Use it after reviewing the plan or the change yourself, when a gate failed, was undecided or
/// could not reach the model. The signature is valid only for the current content, and is logged.
/// No other check can be signed.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova sign plan-fits --reason \"read it\"
  kova sign shortcuts --reason \"the removed test covered the old API\"")]
pub struct Args {
    /// The gate's name in the config, or `shortcuts`
    gate: String,

    /// Why the check should pass
    #[arg(long)]
    reason: String,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        ui.print_report(&sign_gate(&open_engine(ui)?, &self.gate, &self.reason)?)
    }
}
