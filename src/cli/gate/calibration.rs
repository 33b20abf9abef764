//! Renders a calibration: the score histograms, the error rates and the outcome.

use anyhow::Result;
use kova::ExitKind;
use kova::gate::calibration::{Calibration, CalibrationOutcome};
use kova::gate::{Estimate, Proportion};
use kova::report::terminal::{BOLD, DIM, ERROR, PLAIN, SUCCESS, StyledText, WARNING};

use crate::cli::Ui;

const ROW_COUNT: usize = 12;
const BAR_WIDTH: usize = 22;

pub fn print_calibration(ui: &Ui, calibration: &Calibration) -> Result<ExitKind> {
    let (exit, style, hint) = match calibration.outcome {
        CalibrationOutcome::Calibrated => (ExitKind::Success, SUCCESS, None),
        CalibrationOutcome::NoBetterThanChance => {
            (ExitKind::Rejected, ERROR, Some("try a stronger model: kova model"))
        }
        CalibrationOutcome::TooFewCases => {
            (ExitKind::Undecided, WARNING, Some("add more cases, or raise --false-passes"))
        }
    };
    ui.print_value(calibration, |out| {
        out.add_line(BOLD, &calibration.model).add_newline();
        render_histograms(out, calibration);
        if calibration.true_passes.total > 0 && calibration.false_passes.total > 0 {
            render_rates(out.add_newline(), calibration);
        }
        out.add_newline().add_line(style, calibration.format_summary());
        if let Some(path) = &calibration.stored_path {
            out.add_line(DIM, format!("stored in {}", path.display()));
        }
        if let Some(hint) = hint {
            out.add_hint("", hint);
        }
    })?;
    Ok(exit)
}

/// Renders two histograms back to back, with the highest scores at the top.
fn render_histograms(out: &mut StyledText, calibration: &Calibration) {
    let Calibration { positive_scores, negative_scores, thresholds, .. } = calibration;
    let scores = positive_scores.iter().chain(negative_scores).flatten().copied();
    let Some(low) = scores.clone().reduce(f64::min) else { return };
    let high = scores.fold(low, f64::max);
    let step = ((high - low) / ROW_COUNT as f64).max(0.01);
    let to_row = |score: f64| (((high - score) / step) as usize).min(ROW_COUNT - 1);
    let [positives, negatives] = [positive_scores, negative_scores].map(|scores| {
        let mut counts = [0; ROW_COUNT];
        scores.iter().flatten().for_each(|&score| counts[to_row(score)] += 1);
        counts
    });
    let max_count = positives.into_iter().chain(negatives).fold(1, usize::max);
    let to_bar = |count: usize| "█".repeat((count * BAR_WIDTH).div_ceil(max_count));
    out.add_line(DIM, format!("{:>BAR_WIDTH$}  score  should pass", "should not pass"));
    let threshold = thresholds.map(|thresholds| thresholds.pass_above);
    for row in 0..=to_row(low) {
        out.add(ERROR, format!("{:>BAR_WIDTH$}", to_bar(negatives[row])));
        out.add(DIM, format!(" {:>6.1}  ", high - step * (row as f64 + 0.5)));
        out.add(SUCCESS, to_bar(positives[row]));
        if let Some(score) = threshold.filter(|&score| to_row(score) == row) {
            out.add(BOLD, format!(" ← passes above {score:.1}"));
        }
        out.add_newline();
    }
}

fn render_rates(out: &mut StyledText, calibration: &Calibration) {
    let Estimate { value, low, high } = calibration.auc;
    out.add_line(DIM, format!("{:21}90% interval", ""));
    out.add_line(PLAIN, format!("{:13}{value:>6.2}  {low:.2} to {high:.2}", "AUC"));
    for (name, Proportion { count, total, estimate: Estimate { value, low, high } }) in [
        ("false passes", calibration.false_passes),
        ("false blocks", calibration.false_blocks),
        ("true passes", calibration.true_passes),
        ("undecided", calibration.undecided),
    ] {
        let [value, low, high] = [value, low, high].map(|rate| rate * 100.0);
        let interval = format!("{low:.1}% to {high:.1}%");
        out.add(PLAIN, format!("{name:13}{value:>5.1}%  {interval:18}"));
        out.add_line(DIM, format!("{count} of {total}"));
    }
}
