//! The digest of the content that a signature covers.

use crate::config::{GateEvidence, GateSettings, Question, QuestionKind};
use crate::repo::{FileChange, TreeEntry};

/// A signature stays valid while this digest is unchanged. `gate` is `None` for a built-in check.
pub fn compute_signature_digest(
    task: &str,
    gate: Option<&GateSettings>,
    plan_id: &str,
    changes: &[FileChange],
) -> String {
    let (question, on) =
        gate.map_or((&None, &GateEvidence::Diff), |gate| (&gate.question, &gate.on));
    blake3::hash(encode_v1(task, question.as_ref(), on, plan_id, changes).as_bytes()).to_string()
}

/// Stored format: any change to these literals invalidates every signature.
fn encode_v1(
    task: &str,
    question: Option<&Question>,
    on: &GateEvidence,
    plan_id: &str,
    changes: &[FileChange],
) -> String {
    let question = question.map_or("None".to_owned(), |question| {
        let Question { text, kind, answers, passing } = question;
        let kind = match kind {
            QuestionKind::YesNo => "YesNo",
            QuestionKind::Choice => "Choice",
            QuestionKind::Score => "Score",
        };
        format!(
            "Some(Question {{ text: {text:?}, form: {kind}, answers: {answers:?}, passing: {passing:?} }})"
        )
    });
    let (changes, evidence) = match on {
        GateEvidence::Plan => (&[][..], String::new()),
        GateEvidence::Diff => (changes, String::new()),
        other => (changes, other.encode_v1()),
    };
    let encode_change = |FileChange { path, after, .. }: &FileChange| match after {
        Some(TreeEntry { mode, blob }) => {
            format!("({path:?}, Some(Entry {{ mode: {mode}, blob: {blob:?} }}))")
        }
        None => format!("({path:?}, None)"),
    };
    let diff = changes.iter().map(encode_change).collect::<Vec<_>>().join(", ");
    format!("({task:?}, {question}, {plan_id:?}, [{diff}]){evidence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_matches_format_1() {
        let entry = Some(TreeEntry { mode: 0o100_644, blob: "ab12".into() });
        let changes = [("src/é.rs", entry), ("old", None)].map(|(path, after)| FileChange {
            path: path.into(),
            before: None,
            after,
        });
        for (settings, expected) in [
            ("on = 'plan'", "4df93d6541c70baf"),
            ("on = 'diff'; question = 'Safe?'", "bd6d3d93cc89cf45"),
            (
                "on.files = ['*.rs']; question = 'Q'; choice = ['b', 'a']; pass = ['a']",
                "b18a9cc654ff5b6c",
            ),
            ("on.check = 'lint'; question = 'Q'; score = 3; min = 2", "d231d82bdb4a7aee"),
        ] {
            let table = format!("phase = 'implementation'; {settings}").replace("; ", "\n");
            let gate = toml::from_str(&table).unwrap();
            let digest = compute_signature_digest("a \"task\"\n", Some(&gate), "id", &changes);
            assert_eq!(&digest[..16], expected, "{settings}");
        }
    }
}
