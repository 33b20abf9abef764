//! Fuzzes the event log, both unmodified and with recomputed hashes so that its lines are parsed.

use std::fs;

use kova::SilentProgress;
use kova::pipeline::{Event, State};
use kova::store::Store;
use tempfile::TempDir;

use super::{EVENTS_JSONL, STATE_JSON};

pub fn check_input(input: &[u8]) {
    let (_directory, store) =
        create_store(&[("events.jsonl", input), ("state.json", STATE_JSON.as_bytes())]);
    if store.verify_log(&SilentProgress).is_ok() {
        assert!(input.starts_with(EVENTS_JSONL.as_bytes()), "an edited log passed verification");
    }

    let (_directory, store) = create_store(&[("events.jsonl", &rehash_log(input))]);
    if let Err(error) = store.repair_files(&SilentProgress) {
        return assert!(format!("{error:#}").contains("does not support"), "{error:#}");
    }
    let events = read_last_events(&store, usize::MAX, &[]);
    assert_eq!(store.verify_log(&SilentProgress).unwrap(), events.len() as u64);
    let records = store.read_events_since(0, &[], &SilentProgress).unwrap().records;
    assert!(records.iter().map(|record| &record.event).eq(&events), "forward read differs");
    assert_events_round_trip(&events, &load_state(&store));
}

fn assert_events_round_trip(events: &[Event], expected: &State) {
    let (_directory, store) = create_store(&[]);
    store.begin_transaction(&SilentProgress).unwrap().commit(events).unwrap();
    assert_eq!(load_state(&store), *expected);
    assert_eq!(read_last_events(&store, usize::MAX, &[]), events);
    let Some(kind) = events.first().map(<&str>::from) else { return };
    let matching: Vec<_> =
        events.iter().filter(|&event| <&str>::from(event) == kind).cloned().collect();
    assert_eq!(
        read_last_events(&store, 2, &[kind.into()]),
        matching[matching.len().saturating_sub(2)..]
    );
}

fn create_store(files: &[(&str, &[u8])]) -> (TempDir, Store) {
    let directory = TempDir::with_prefix("kova-fuzz-").unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.path().join(name), bytes).unwrap());
    let store = Store::new(directory.path());
    (directory, store)
}

fn load_state(store: &Store) -> State {
    store.begin_transaction(&SilentProgress).unwrap().state().clone()
}

fn read_last_events(store: &Store, count: usize, kinds: &[String]) -> Vec<Event> {
    let records = store.read_last_events(count, kinds, &SilentProgress).unwrap().records;
    records.into_iter().map(|record| record.event).collect()
}

fn rehash_log(input: &[u8]) -> Vec<u8> {
    const HASH_FIELD_PREFIX: &str = ",\"hash\":\"";
    let (mut log, mut hash) = (String::new(), String::new());
    for line in String::from_utf8_lossy(input).lines() {
        let body = line.rsplit_once(HASH_FIELD_PREFIX).map_or(line, |(body, _)| body);
        hash = blake3::hash((hash + body).as_bytes()).to_hex()[..32].to_owned();
        log += &format!("{body}{HASH_FIELD_PREFIX}{hash}\"}}\n");
    }
    log.into_bytes()
}
