//! Calibration statistics: estimates with confidence limits, and the thresholds fitted from them.
//!
//! Each limit is one-sided at 95% confidence, so a two-sided interval has 90%.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::pipeline::Verdict;

const SIGNIFICANCE_LEVEL: f64 = 0.05;
/// The z-score that is exceeded with probability [`SIGNIFICANCE_LEVEL`].
const CRITICAL_Z_SCORE: f64 = 1.644_854;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Proportion {
    pub count: usize,
    #[serde(rename = "of")]
    pub total: usize,
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl Proportion {
    /// Computes the exact Clopper-Pearson limits.
    pub(super) fn new(count: usize, total: usize) -> Self {
        let find_upper_limit = |count| {
            let is_plausible = |rate| compute_binomial_cdf(count, total, rate) > SIGNIFICANCE_LEVEL;
            bisect_boundary(0.0, 1.0, is_plausible)
        };
        let value = count as f64 / total.max(1) as f64;
        let (low, high) = (1.0 - find_upper_limit(total - count), find_upper_limit(count));
        Self { count, total, estimate: Estimate { value, low, high } }
    }
}

/// Returns the highest error count in `trials` that still bounds the true rate by `max_rate`.
fn compute_max_errors(trials: usize, max_rate: f64) -> Option<usize> {
    let is_allowed =
        |&count: &_| compute_binomial_cdf(count, trials, max_rate) <= SIGNIFICANCE_LEVEL;
    Vec::from_iter(0..trials).partition_point(is_allowed).checked_sub(1)
}

/// Returns the lowest number of trials for which [`compute_max_errors`] is `Some`.
pub fn compute_min_cases(max_rate: f64) -> usize {
    (SIGNIFICANCE_LEVEL.ln() / (1.0 - max_rate).ln()).ceil() as usize
}

/// Estimates the probability that a positive case outscores a negative one, with Newcombe's limits.
pub fn compute_auc(positives: &[f64], negatives: &[f64]) -> Estimate {
    let (m, n) = (positives.len() as f64, negatives.len() as f64);
    let mut sorted = negatives.to_vec();
    sorted.sort_by(f64::total_cmp);
    // A tie counts as half a win.
    let count_half_wins = |score: &f64| {
        sorted.partition_point(|other| other < score)
            + sorted.partition_point(|other| other <= score)
    };
    let wins = positives.iter().map(count_half_wins).sum::<usize>() as f64 / 2.0;
    let value = wins / (m * n);
    let is_plausible = |area: f64| {
        let spread = (1.0 - area) / (2.0 - area) + area / (1.0 + area);
        let variance = area * (1.0 - area) * (1.0 + ((m + n) / 2.0 - 1.0) * spread) / (m * n);
        (area - value).abs() <= CRITICAL_Z_SCORE * variance.sqrt()
    };
    let [low, high] = [0.0, 1.0].map(|limit| bisect_boundary(value, limit, is_plausible));
    Estimate { value, low, high }
}

/// Returns the probability of at most `count` events in `trials` at the given `rate`.
fn compute_binomial_cdf(count: usize, trials: usize, rate: f64) -> f64 {
    Binomial::new(rate, trials as u64).expect("rate is between 0 and 1").cdf(count as u64)
}

/// Finds the last point from `inside` towards `outside` at which `predicate` is true.
fn bisect_boundary(mut inside: f64, mut outside: f64, predicate: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..40 {
        let middle = inside.midpoint(outside);
        *(if predicate(middle) { &mut inside } else { &mut outside }) = middle;
    }
    inside
}

/// The two scores that separate pass, undecided and fail. The field names are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    pub pass_above: f64,
    /// `None` if there were too few positive cases to bound the rate of false blocks.
    pub fail_below: Option<f64>,
}

impl Thresholds {
    /// A pass and a fail each require a confidence of at least `threshold`.
    pub(super) fn from_confidence(threshold: f64) -> Self {
        // The margin lets a confidence equal to `threshold` qualify despite rounding errors.
        let log_odds = (threshold / (1.0 - threshold)).ln() - 1e-9;
        Self { pass_above: log_odds, fail_below: Some(-log_odds) }
    }

    /// Fits the closest thresholds that bound both error rates by `max_rate`. If there are too few
    /// `negatives` for that, none of them passes. Returns `None` if `negatives` is empty.
    pub(super) fn from_scores(positives: &[f64], negatives: &[f64], max_rate: f64) -> Option<Self> {
        let false_passes = compute_max_errors(negatives.len(), max_rate).unwrap_or(0);
        let pass_above = find_nth_highest(negatives.iter().copied(), false_passes)?;
        let fail_below = compute_max_errors(positives.len(), max_rate)
            .and_then(|count| find_nth_highest(positives.iter().map(|score| -score), count))
            .map(|negated| -negated);
        Some(match fail_below {
            // The classes are separated, and the midpoint of the gap gives both the widest margin.
            Some(low) if low > pass_above => {
                let middle = low.midpoint(pass_above);
                Self { pass_above: middle, fail_below: Some(middle) }
            }
            _ => Self { pass_above, fail_below },
        })
    }

    /// Returns the equivalent thresholds for a gate that passes the opposite answer.
    pub(super) fn to_inverted(self) -> Self {
        let pass_above = self.fail_below.map_or(f64::INFINITY, |threshold| -threshold);
        Self { pass_above, fail_below: Some(-self.pass_above) }
    }

    pub fn classify_score(&self, score: Option<f64>) -> Verdict {
        match score {
            Some(score) if score > self.pass_above => Verdict::Pass,
            Some(score) if self.fail_below.is_some_and(|limit| score < limit) => Verdict::Fail,
            _ => Verdict::Undecided,
        }
    }
}

/// Returns the score at `index` in descending order, or the lowest if `index` is out of range.
fn find_nth_highest(scores: impl Iterator<Item = f64>, index: usize) -> Option<f64> {
    let mut scores: Vec<_> = scores.collect();
    scores.sort_by(|a, b| b.total_cmp(a));
    scores.into_iter().take(index + 1).next_back()
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    #[test]
    fn proportion_limits_match_published_tables() {
        let Estimate { low, high, .. } = Proportion::new(5, 100).estimate;
        assert!((low - 0.0199).abs() < 1e-4 && (high - 0.1023).abs() < 1e-4, "{low} {high}");
        assert!(Proportion::new(0, 10).estimate.low < 1e-9);
    }

    #[test]
    fn proportion_limits_match_released_values() {
        for (count, total, low, high) in [
            (0, 0, 0.0, 1.0),
            (1, 1, 0.05, 1.0),
            (0, 10, 0.0, 0.258_865_550_893),
            (1, 59, 0.000_869_000_072, 0.077_897_921_518),
            (30, 60, 0.387_410_963_016, 0.612_589_036_984),
            (2419, 50_000, 0.046_811_049_927, 0.049_987_863_350),
        ] {
            let actual = Proportion::new(count, total).estimate;
            assert!((actual.low - low).abs().max((actual.high - high).abs()) < 1e-10, "{actual:?}");
        }
        let allowed = [0.001, 0.01, 0.05, 0.5].map(|bound| compute_max_errors(50_000, bound));
        assert_eq!(allowed, [38, 463, 2419, 24_815].map(Some));
    }

    #[test]
    fn five_percent_bound_requires_59_cases_or_93_with_one_error() {
        assert_eq!(compute_min_cases(0.05), 59);
        let allowed = [58, 59, 92, 93].map(|cases| compute_max_errors(cases, 0.05));
        assert_eq!(allowed, [None, Some(0), Some(0), Some(1)]);
        let max_errors = compute_max_errors(50_000, 0.05);
        assert!(max_errors.is_some_and(|count| (2400..2450).contains(&count)));
    }

    #[test]
    fn auc_limits_reflect_ties_and_small_samples() {
        let tied = compute_auc(&[1.0; 50], &[1.0; 50]);
        assert!(tied.value == 0.5 && tied.low < 0.5 && tied.high > 0.5);
        let perfect = compute_auc(&[1.0; 5], &[0.0; 5]);
        assert!(perfect.value == 1.0 && (0.5..0.9).contains(&perfect.low));
    }

    fn fit_thresholds(positives: Range<i32>, negatives: Range<i32>) -> Thresholds {
        let to_scores = |range: Range<i32>| range.map(f64::from).collect::<Vec<_>>();
        Thresholds::from_scores(&to_scores(positives), &to_scores(negatives), 0.05).unwrap()
    }

    #[test]
    fn thresholds_allow_one_error_in_100_cases() {
        let thresholds = fit_thresholds(50..150, 0..100);
        assert_eq!(thresholds, Thresholds { pass_above: 98.0, fail_below: Some(51.0) });
        let scores = [Some(98.5), Some(98.0), Some(51.0), Some(50.5), None];
        let verdicts = scores.map(|score| thresholds.classify_score(score));
        use Verdict::{Fail, Pass, Undecided};
        assert_eq!(verdicts, [Pass, Undecided, Undecided, Fail, Undecided]);
    }

    #[test]
    fn thresholds_use_midpoint_of_score_gap() {
        let thresholds = fit_thresholds(159..219, 0..60);
        assert_eq!(thresholds, Thresholds { pass_above: 109.0, fail_below: Some(109.0) });
    }
}
