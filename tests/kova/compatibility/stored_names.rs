//! The field, variant and check names that released versions store, and the config id.
//!
//! The fixtures set every optional field and use every enum value, because serde drops a renamed
//! `Option` or `default` field without an error.

use std::collections::BTreeSet;
use std::fs;

use kova::SilentProgress;
use kova::config::ProjectConfig;
use kova::pipeline::{
    self, BuiltinCheck, CheckKind, CheckResult, Event, NextAction, ReceiptComparison,
    RunConditions, RunOutcome, State, TransitionResult, Verdict, transitions,
};
use kova::store::Store;
use serde_json::{Value, json};
use strum::VariantNames;
use tempfile::TempDir;

const CONFIG_TOML: &str = include_str!("../../../fixtures/stored-names/config.toml");
const EVENTS_JSONL: &str = include_str!("../../../fixtures/stored-names/events.jsonl");
const STATE_JSON: &str = include_str!("../../../fixtures/stored-names/state.json");

fn parse_lines<T: serde::de::DeserializeOwned>(text: &str) -> Vec<T> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn list_keys(object: &Value) -> Vec<&str> {
    let keys: BTreeSet<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    keys.into_iter().collect()
}

fn create_store_with_events() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::new(directory.path());
    store
        .begin_transaction(&SilentProgress)
        .unwrap()
        .commit(&parse_lines::<Event>(EVENTS_JSONL))
        .unwrap();
    (directory, store)
}

/// Returns the fixture state during a run that has not failed, with `results` as `(name, kind)`.
fn create_state_with_results(results: &[(&str, &str)], verdict: &str) -> State {
    let mut state: Value = serde_json::from_str(STATE_JSON).unwrap();
    let to_json =
        |(name, kind): &_| json!({"name": name, "kind": kind, "verdict": verdict, "summary": ""});
    state["task"]["results"] = results.iter().map(to_json).collect();
    state["course"]["stuck"] = false.into();
    state["course"]["halted"] = false.into();
    state["course"]["breached"] = json!([]);
    serde_json::from_value(state).unwrap()
}

fn advance_with_results(results: &[(&str, &str)]) -> TransitionResult {
    let state = create_state_with_results(results, "pass");
    let receipt = transitions::require_ready_receipt(&state).unwrap().clone();
    transitions::advance_phase(
        &state,
        ReceiptComparison { receipt, changed_paths: Vec::new(), plan: None, head: None },
    )
}

#[test]
fn config_id_matches_released_value() {
    assert_eq!(
        ProjectConfig::parse(CONFIG_TOML).unwrap().id(),
        "105cb3ae72845b27da8554c1c8b4439e3bd26eb73397ef43e711b6d29d6a2a82"
    );
}

#[test]
fn state_round_trips_every_field() {
    let state: State = serde_json::from_str(STATE_JSON).unwrap();
    assert_eq!(json!(state), serde_json::from_str::<Value>(STATE_JSON).unwrap());
}

#[test]
fn events_round_trip_every_kind() {
    let mut kinds = BTreeSet::new();
    for expected in parse_lines::<Value>(EVENTS_JSONL) {
        let event: Event = serde_json::from_value(expected.clone()).unwrap();
        assert_eq!(json!(event), expected);
        let kind = <&str>::from(&event);
        assert_eq!(kind, expected["kind"], "the strum name differs from the serde name");
        kinds.insert(kind);
    }
    assert_eq!(kinds, Event::VARIANTS.iter().copied().collect(), "a kind has no fixture line");
}

#[test]
fn store_writes_released_keys() {
    let (directory, _) = create_store_with_events();
    let read_file = |name| fs::read_to_string(directory.path().join(name)).unwrap();

    let checkpoint: Value = serde_json::from_str(&read_file("state.json")).unwrap();
    assert_eq!(
        list_keys(&checkpoint).join(" "),
        "closed course digest log log_stamp phase rules status task version"
    );
    assert_eq!(list_keys(&checkpoint["log"]), ["hash", "length", "seq"]);
    assert_eq!(list_keys(&checkpoint["log_stamp"]), ["ctime", "length"]);

    let records = parse_lines::<Value>(&read_file("events.jsonl"));
    let record = records.iter().find(|record| record["kind"] == "log").unwrap();
    assert_eq!(list_keys(record), ["hash", "kind", "message", "more", "seq", "time"]);
}

#[test]
fn log_filter_selects_every_kind() {
    let (_directory, store) = create_store_with_events();
    for kind in Event::VARIANTS {
        let mut expected = parse_lines::<Event>(EVENTS_JSONL);
        expected.retain(|event| <&str>::from(event) == *kind);
        let kinds = [kind.to_string()];
        for tail in [
            store.read_last_events(usize::MAX, &kinds, &SilentProgress),
            store.read_events_since(0, &kinds, &SilentProgress),
        ] {
            let events: Vec<_> = tail.unwrap().records.into_iter().map(|line| line.event).collect();
            assert_eq!(events, expected);
        }
    }
}

#[test]
fn builtin_checks_have_released_names_and_kinds() {
    for (kind, names) in [
        (CheckKind::Command, "red runner own-code"),
        (CheckKind::Contract, "plan citations recipe worker"),
        (CheckKind::Scope, "config scope diff frozen-tests ignored tree push"),
        (CheckKind::Rule, "rules excuses"),
    ] {
        for name in names.split(' ') {
            let check: BuiltinCheck = name.parse().unwrap();
            assert_eq!(check.pass(""), CheckResult::new(name, kind, Verdict::Pass, ""));
            assert_eq!(check.fail(""), CheckResult::new(name, kind, Verdict::Fail, ""));
            assert_eq!(check.fail("").as_builtin(), Some(check));
        }
    }
}

#[test]
fn plan_edit_differs_from_malformed_plan() {
    let edit = BuiltinCheck::Plan.fail_as_edited("");
    assert_eq!((edit.as_builtin(), edit.kind), (Some(BuiltinCheck::Plan), CheckKind::Scope));
    assert!(edit.is_frozen_file_edit());
    assert!(!BuiltinCheck::Plan.fail("").is_frozen_file_edit());
}

#[test]
fn builtin_ignores_project_checks_named_scope() {
    for kind in [CheckKind::Command, CheckKind::Contract, CheckKind::Rule, CheckKind::Gate] {
        assert_eq!(CheckResult::new("scope", kind, Verdict::Fail, "").as_builtin(), None, "{kind}");
    }
}

#[test]
fn advance_rejects_command_named_scope_as_audit() {
    let results = [("test", "command"), ("scope", "command"), ("frozen-tests", "scope")];
    let error = advance_with_results(&results).unwrap_err();
    assert!(error.message.ends_with(": scope"), "{error}");
}

#[test]
fn advance_accepts_stored_check_names() {
    let results = [("test", "command"), ("scope", "scope"), ("frozen-tests", "scope")];
    let events = advance_with_results(&results).unwrap();
    assert_eq!(json!(events), json!([{"kind": "closed", "outcome": "done"}]));
}

#[test]
fn breaker_recognizes_stored_check_names() {
    let trip = json!({"kind": "breaker_tripped", "phase": "implementation", "to": "scaffolding"});
    let trip: Event = serde_json::from_value(trip).unwrap();
    for (name, kind, expected) in [
        ("plan", "scope", json!(["verification"])),
        ("scope", "scope", json!(["verification"])),
        ("frozen-tests", "scope", json!(["scaffolding"])),
        ("scope", "command", json!([])),
        ("plan", "contract", json!([])),
    ] {
        let mut state = create_state_with_results(&[(name, kind)], "fail");
        state.apply_event(&trip);
        assert_eq!(json!(state)["course"]["breached"], expected, "{name} of kind {kind}");
    }
}

#[test]
fn run_stops_only_on_builtin_config_failure() {
    for (kind, expected) in [("scope", true), ("command", false)] {
        let state = create_state_with_results(&[("config", kind)], "fail");
        let action = pipeline::select_next_action(
            &state,
            RunConditions { has_budget: true, has_excuses: false },
        );
        assert_eq!(action == NextAction::Stop(RunOutcome::Blocked), expected, "{kind}: {action:?}");
    }
}
