//! A dependency graph of named nodes, run in parallel as their needs finish.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{OnceLock, mpsc};
use std::thread;

#[derive(Clone, Debug, Default)]
pub struct Graph {
    needs: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("`{node}` needs `{need}`, which is not defined")]
    UnknownNeed { node: String, need: String },
    /// Each node needs the next, and the last element repeats the first.
    #[error("`needs` forms a cycle: {}", .0.join(" → "))]
    Cycle(Vec<String>),
}

/// The maximum number of nodes that run at a time.
#[derive(Clone, Copy, Debug, Default)]
pub enum JobLimit {
    #[default]
    CoreCount,
    Fixed(NonZeroUsize),
}

impl JobLimit {
    pub(crate) const SERIAL: Self = Self::Fixed(NonZeroUsize::MIN);
    pub(crate) const UNLIMITED: Self = Self::Fixed(NonZeroUsize::MAX);

    /// Counting the cores reads cgroup files, so call this only when the value is needed.
    pub(crate) fn resolve(self) -> usize {
        match self {
            Self::CoreCount => thread::available_parallelism().map_or(1, NonZeroUsize::get),
            Self::Fixed(limit) => limit.get(),
        }
    }
}

impl Graph {
    pub fn new(nodes: impl IntoIterator<Item = (String, Vec<String>)>) -> Result<Self, GraphError> {
        let graph = Self { needs: nodes.into_iter().collect() };
        let mut traversal = Traversal::default();
        for (node, needs) in &graph.needs {
            if let Some(need) = needs.iter().find(|need| !graph.needs.contains_key(*need)) {
                return Err(GraphError::UnknownNeed { node: node.clone(), need: need.clone() });
            }
            traversal.visit(&graph, node)?;
        }
        Ok(graph)
    }

    /// Returns `targets` and their transitive needs, needs first. An unknown name has no needs.
    pub fn sort_topologically<'a>(&'a self, targets: &'a [String]) -> Vec<&'a str> {
        let mut traversal = Traversal::default();
        for node in targets {
            traversal.visit(self, node).expect("`new` rejects cycles");
        }
        traversal.order
    }

    /// Calls `run_node` once for each target and transitive need, with its direct needs' results.
    /// A node gets a thread only when it starts, and only if another node can run beside it.
    pub fn run<T: Send + Sync>(
        &self,
        targets: &[String],
        job_limit: JobLimit,
        run_node: impl Fn(&str, &[(&str, &T)]) -> T + Sync,
    ) -> Vec<(String, T)> {
        let order = self.sort_topologically(targets);
        let mut slots: BTreeMap<&str, OnceLock<T>> =
            order.iter().map(|&node| (node, OnceLock::new())).collect();
        let fill_slot = |node: &str| {
            let get_result = |need: &str| slots[need].get().expect("the node is ready");
            let needs = self.get_needs(node).iter().map(|need| (need.as_str(), get_result(need)));
            slots[node].get_or_init(|| run_node(node, &Vec::from_iter(needs)));
        };
        let mut queue = ReadyQueue::new(self, &order);
        let max_running = LazyCell::new(|| job_limit.resolve());
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            let mut running_count = 0;
            loop {
                let has_capacity = running_count == 0 || running_count < *max_running;
                match queue.ready.pop_front_if(|_| has_capacity) {
                    Some(node)
                        if running_count == 0 && (queue.ready.is_empty() || *max_running == 1) =>
                    {
                        fill_slot(node);
                        queue.mark_finished(node);
                    }
                    Some(node) => {
                        // A panic must be sent too, or `recv` would block forever.
                        let run = AssertUnwindSafe(move || fill_slot(node));
                        let sender = &sender;
                        scope.spawn(move || sender.send(catch_unwind(run).map(|()| node)).ok());
                        running_count += 1;
                    }
                    None if running_count == 0 => break,
                    None => {
                        let result = receiver.recv().expect("`sender` is alive");
                        queue.mark_finished(result.unwrap_or_else(|panic| resume_unwind(panic)));
                        running_count -= 1;
                    }
                }
            }
        });
        let mut take = |node| slots.remove(node)?.into_inner();
        order.iter().map(|&node| (node.to_owned(), take(node).expect("every node ran"))).collect()
    }

    fn get_needs(&self, node: &str) -> &[String] {
        self.needs.get(node).map_or(&[], Vec::as_slice)
    }
}

/// Tracks which nodes can start.
#[derive(Default)]
struct ReadyQueue<'a> {
    ready: VecDeque<&'a str>,
    unfinished_need_counts: BTreeMap<&'a str, usize>,
    dependents: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> ReadyQueue<'a> {
    fn new(graph: &'a Graph, nodes: &[&'a str]) -> Self {
        let mut queue = Self::default();
        for &node in nodes {
            let needs = graph.get_needs(node);
            queue.ready.extend(needs.is_empty().then_some(node));
            queue.unfinished_need_counts.insert(node, needs.len());
            needs.iter().for_each(|need| queue.dependents.entry(need).or_default().push(node));
        }
        queue
    }

    fn mark_finished(&mut self, node: &str) {
        for dependent in self.dependents.remove(node).unwrap_or_default() {
            let count = self.unfinished_need_counts.entry(dependent).or_default();
            *count -= 1;
            self.ready.extend((*count == 0).then_some(dependent));
        }
    }
}

#[derive(Default)]
struct Traversal<'a> {
    order: Vec<&'a str>,
    /// Has an entry for each visited node, which is `false` while the node is on the stack.
    is_done: BTreeMap<&'a str, bool>,
}

impl<'a> Traversal<'a> {
    /// Depth-first search with an explicit stack, because the config determines the depth.
    fn visit(&mut self, graph: &'a Graph, start: &'a str) -> Result<(), GraphError> {
        let (mut stack, mut next) = (Vec::new(), Some(start));
        loop {
            match next.map(|node| (node, self.is_done.get(node))) {
                Some((_, Some(true))) => {}
                Some((node, Some(false))) => {
                    let names = stack.iter().map(|&(name, _)| name);
                    let cycle = names.skip_while(|&name| name != node).chain([node]);
                    return Err(GraphError::Cycle(cycle.map(ToOwned::to_owned).collect()));
                }
                Some((node, None)) => {
                    self.is_done.insert(node, false);
                    stack.push((node, graph.get_needs(node).iter()));
                }
                None => {
                    let (node, _) = stack.pop().expect("`next` came from the top of the stack");
                    self.is_done.insert(node, true);
                    self.order.push(node);
                }
            }
            let Some((_, needs)) = stack.last_mut() else { return Ok(()) };
            next = needs.next().map(String::as_str);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn split_words(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    fn create_graph(nodes: &[(&str, &str)]) -> Result<Graph, GraphError> {
        Graph::new(nodes.iter().map(|(node, needs)| (node.to_string(), split_words(needs))))
    }

    #[test]
    fn run_passes_needs_to_concurrent_siblings() {
        let nodes = [("a", "b c"), ("b", "d"), ("c", "d"), ("d", ""), ("e", "")];
        let graph = create_graph(&nodes).unwrap();
        let siblings = Barrier::new(2);
        let results = graph.run(
            &split_words("a d"),
            JobLimit::UNLIMITED,
            |node, needs: &[(&str, &String)]| {
                if matches!(node, "b" | "c") {
                    siblings.wait();
                }
                needs.iter().fold(node.to_owned(), |joined, (_, result)| joined + result)
            },
        );
        let results: Vec<_> = results.into_iter().map(|(_, result)| result).collect();
        assert_eq!(results, split_words("d bd cd abdcd"));
    }

    #[test]
    fn run_spawns_no_thread_when_nodes_cannot_overlap() {
        let graph = create_graph(&[("a", "b b"), ("b", ""), ("c", "")]).unwrap();
        for (targets, job_limit) in [("a", JobLimit::UNLIMITED), ("a c", JobLimit::SERIAL)] {
            let results =
                graph.run(&split_words(targets), job_limit, |_, _| thread::current().id());
            assert!(results.iter().all(|(_, id)| *id == thread::current().id()), "{targets}");
        }
    }

    #[test]
    fn new_reports_cycles_and_unknown_needs() {
        let cycle = create_graph(&[("a", "b"), ("b", "c"), ("c", "b")]).unwrap_err();
        assert_eq!(cycle, GraphError::Cycle(split_words("b c b")));
        let unknown = create_graph(&[("a", "z")]).unwrap_err();
        assert_eq!(unknown, GraphError::UnknownNeed { node: "a".into(), need: "z".into() });
    }

    #[test]
    #[should_panic(expected = "b failed")]
    fn run_propagates_panic_without_deadlock() {
        let graph = create_graph(&[("a", "b c"), ("b", ""), ("c", "")]).unwrap();
        graph.run(&split_words("a"), JobLimit::UNLIMITED, |node, _| {
            assert!(node != "b", "b failed")
        });
    }
}
