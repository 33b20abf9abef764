//! Property tests of the transition rules and the reducer, over arbitrary request sequences.
use proptest::prelude::*;

use super::Verdict::{Fail, Pass, Undecided};
use super::transitions::*;
use super::*;

#[derive(Clone, Debug)]
enum Request {
    Research,
    StartCheck,
    FinishCheck { verdicts: Vec<Verdict>, with_proof: bool },
    Crash,
    Advance { stale: bool },
    Back,
    Amend,
    Abort,
}

fn generate_requests() -> impl Strategy<Value = Vec<Request>> {
    let verdict = prop_oneof![8 => Just(Pass), 1 => Just(Fail), 1 => Just(Undecided)];
    let finish = (prop::collection::vec(verdict, 0..3), prop::bool::weighted(0.9))
        .prop_map(|(verdicts, with_proof)| Request::FinishCheck { verdicts, with_proof });
    let cycle = (finish, prop::bool::weighted(0.1))
        .prop_map(|(finish, stale)| vec![Request::StartCheck, finish, Request::Advance { stale }]);
    let any_request = prop::sample::select(vec![
        Request::Research,
        Request::Research,
        Request::StartCheck,
        Request::Crash,
        Request::Advance { stale: false },
        Request::Back,
        Request::Amend,
        Request::Abort,
    ]);
    let step = prop_oneof![2 => cycle, 1 => any_request.prop_map(|request| vec![request])];
    prop::collection::vec(step, 0..60).prop_map(|steps| steps.concat())
}

fn create_frozen_file() -> FrozenFile {
    FrozenFile { id: "id".into(), text: "text".into() }
}

fn create_receipt(with_proof: bool) -> Receipt {
    Receipt {
        tree: TreeId::new("tree"),
        plan: "id".into(),
        config: "id".into(),
        baseline: with_proof.then_some(Baseline::Green),
        red: with_proof.then_some(RedProof::FailedTwice),
        environment: None,
    }
}

fn request_transition(state: &State, request: &Request) -> TransitionResult {
    match request {
        Request::Research => {
            let (plan, base, config) =
                ("plan.md".into(), TreeId::new("base"), create_frozen_file());
            let origin = TaskOrigin { plan, base, head: None, reflog: None, config };
            start_research(state, "task", PlanSource::File, origin)
        }
        Request::StartCheck => start_check(state),
        Request::FinishCheck { verdicts, with_proof } => {
            let create_results = |&verdict| {
                [
                    CheckResult::new(TEST_CHECK, CheckKind::Command, verdict, ""),
                    BuiltinCheck::Scope.to_result(verdict, ""),
                    BuiltinCheck::FrozenTests.to_result(verdict, ""),
                ]
            };
            let results: Vec<_> = verdicts.iter().flat_map(create_results).collect();
            finish_check(state, &results, Some(create_receipt(*with_proof)), None)
        }
        Request::Crash => Ok(fail_run(state, "crashed")),
        Request::Advance { stale } => {
            let receipt = require_ready_receipt(state).cloned().unwrap_or(create_receipt(true));
            let changed_paths = Vec::from_iter(stale.then(|| "file".to_owned()));
            let plan = Some(create_frozen_file());
            advance_phase(state, ReceiptComparison { receipt, changed_paths, plan, head: None })
        }
        Request::Back => revert_phase(state),
        Request::Amend => {
            amend_task(state, "reason", Vec::new(), require_open_task(state)?.frozen.clone())
        }
        Request::Abort => abort_task(state),
    }
}

fn apply_request(state: &mut State, request: &Request) -> Vec<Event> {
    let events = request_transition(state, request).unwrap_or_default();
    events.iter().for_each(|event| state.apply_event(event));
    events
}

proptest! {
    #[test]
    fn task_advances_only_directly_after_complete_pass(requests in generate_requests()) {
        let (mut state, mut has_passed) = (State::default(), false);
        for request in &requests {
            let previous = state.clone();
            let events = apply_request(&mut state, request);
            let closed = Event::Closed { outcome: TaskOutcome::Done, head: None };
            let is_done = events.contains(&closed);
            if is_done || state.phase > previous.phase {
                let is_advance = matches!(request, Request::Advance { stale: false });
                prop_assert!(has_passed && is_advance, "{request:?}");
                prop_assert_eq!(previous.phase.next(), (!is_done).then_some(state.phase));
            }
            if is_done {
                let task = &state.closed[0];
                prop_assert!(task.red.is_some() && task.verified_tree.is_some());
            }
            if !events.is_empty() {
                has_passed = matches!(request, Request::FinishCheck { verdicts, .. }
                    if !verdicts.is_empty() && verdicts.iter().all(|verdict| *verdict == Pass));
            }
        }
    }

    #[test]
    fn frozen_artifacts_match_completed_phases(requests in generate_requests()) {
        let mut state = State::default();
        for request in &requests {
            apply_request(&mut state, request);
            let Some(task) = &state.task else {
                prop_assert_eq!((state.phase, state.status), (Phase::Research, Status::Idle));
                continue;
            };
            prop_assert_eq!(task.frozen.plan.is_some(), state.phase > Phase::Verification);
            prop_assert_eq!(task.frozen.tests.is_some(), state.phase > Phase::Scaffolding);
            prop_assert_eq!(task.receipt.is_some(), state.status == Status::ReadyToAdvance);
        }
    }

    #[test]
    fn serialized_log_replays_to_equal_state(requests in generate_requests()) {
        let (mut state, mut replayed) = (State::default(), State::default());
        for event in requests.iter().flat_map(|request| apply_request(&mut state, request)) {
            replayed.apply_event(&serde_json::from_str(&serde_json::to_string(&event)?)?);
        }
        prop_assert_eq!(state, replayed);
    }

    #[test]
    fn task_can_finish_from_every_state(requests in generate_requests()) {
        let mut state = State::default();
        for request in requests.iter().chain(&[Request::Crash, Request::Research]) {
            apply_request(&mut state, request);
        }
        let pass = Request::FinishCheck { verdicts: vec![Pass], with_proof: true };
        for _ in state.phase as usize..Phase::ALL.len() {
            for request in [&Request::StartCheck, &pass, &Request::Advance { stale: false }] {
                let events = apply_request(&mut state, request);
                prop_assert!(!events.is_empty(), "{request:?} was refused");
            }
        }
        prop_assert_eq!((state.task, state.closed[0].outcome), (None, TaskOutcome::Done));
    }
}
