//! Which tasks hang together, and the rules that a graph must keep.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use snapflight_core::{Error, Result};
use snapflight_engine::managed::{Document, Transaction};
use snapflight_engine::read::Session;

use super::task::{ROOT_OPTIONS, Task};

const MAX_TASKS: usize = 1000;
/// A task may have this many parents, and this many children.
const MAX_NEIGHBOURS: usize = 100;

/// The id of the transaction that last changed a graph. Every change rewrites this one document, so that two cannot
/// together break a rule that each keeps.
#[derive(Serialize, Deserialize)]
struct LastEdit(i64);

impl Document for LastEdit {
    const KIND: &'static str = "definition of";
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToDependents,
    BothWays,
}

/// All tasks of all graphs, by their keys.
pub struct TaskGraphs(BTreeMap<String, Task>);

impl TaskGraphs {
    pub fn read(session: &Session) -> Result<Self> {
        Ok(Self(session.documents().list::<Task>("")?.into_iter().map(|task| (task.key(), task)).collect()))
    }

    /// The graphs as they were when a transaction began. It then conflicts with any other that changes one.
    pub fn read_for_edit(transaction: &mut Transaction) -> Result<Self> {
        transaction.put("tasks", &LastEdit(transaction.id()))?;
        Self::read(transaction.base())
    }

    pub fn get(&self, key: &str) -> Option<&Task> {
        self.0.get(key)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.0.values()
    }

    /// A task and all that depend on it, directly or not, in the order of their keys.
    pub fn with_descendants(&self, key: &str) -> Vec<&Task> {
        self.reachable(key, Direction::ToDependents)
    }

    /// Checks the graph that a new or changed task would be in.
    pub fn check_with(mut self, changed: &Task) -> Result<()> {
        let key = changed.key();
        self.0.insert(key.clone(), changed.clone());
        let graph = self.reachable(&key, Direction::BothWays);
        if graph.len() > MAX_TASKS {
            return Err(Error::invalid(format!("a graph may have {MAX_TASKS} tasks")));
        }
        self.check_no_cycle(changed)?;
        let dependents = self.dependents();
        for task in &graph {
            let keys = dependents.get(task.key().as_str()).into_iter().flatten();
            let direct_dependents: Vec<&Task> = keys.filter_map(|key| self.get(key)).collect();
            if let Some(problem) = broken_rule(task, &direct_dependents) {
                return Err(Error::invalid(format!("task {} {problem}", task.name)));
            }
        }
        let mut roots = graph.iter().filter(|task| task.is_root());
        if let (Some(one), Some(other)) = (roots.next(), roots.next()) {
            return Err(Error::invalid(format!("a graph has one root, and not both {} and {}", one.name, other.name)));
        }
        Ok(())
    }

    /// There was no cycle before this task changed, so any cycle runs through it.
    fn check_no_cycle(&self, changed: &Task) -> Result<()> {
        let key = changed.key();
        for descendant in self.with_descendants(&key) {
            let descendant_key = descendant.key();
            if changed.dependencies().any(|dependency| dependency == descendant_key) {
                return Err(Error::invalid(format!("{key} after {} would make a cycle", descendant.name)));
            }
        }
        Ok(())
    }

    /// For the key of each task, the keys of those that name it in AFTER or FINALIZE.
    fn dependents(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut dependents: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (key, task) in &self.0 {
            for dependency in task.dependencies() {
                dependents.entry(dependency).or_default().push(key);
            }
        }
        dependents
    }

    fn reachable(&self, start: &str, direction: Direction) -> Vec<&Task> {
        let dependents = self.dependents();
        let mut seen = BTreeSet::new();
        let mut to_visit = vec![start];
        while let Some(key) = to_visit.pop() {
            let Some(task) = self.get(key) else { continue };
            if !seen.insert(key) {
                continue;
            }
            to_visit.extend(dependents.get(key).into_iter().flatten());
            if direction == Direction::BothWays {
                to_visit.extend(task.dependencies());
            }
        }
        seen.into_iter().filter_map(|key| self.get(key)).collect()
    }
}

/// The first rule that a task and its direct dependents break, as the rest of a sentence that starts with its name.
fn broken_rule(task: &Task, dependents: &[&Task]) -> Option<String> {
    let finalizers = dependents.iter().filter(|dependent| dependent.is_finalizer()).count();
    let children = dependents.len() - finalizers;
    if task.after.len() > MAX_NEIGHBOURS || children > MAX_NEIGHBOURS {
        return Some(format!("may have {MAX_NEIGHBOURS} parents and {MAX_NEIGHBOURS} children"));
    }
    if !task.is_root()
        && let Some(option) = ROOT_OPTIONS.iter().find(|name| task.options.contains(name))
    {
        return Some(format!("is not a root, so it cannot have {option}"));
    }
    if task.is_finalizer() && (!task.after.is_empty() || children > 0) {
        return Some("is a finalizer, so it cannot have a parent or a child".to_owned());
    }
    if finalizers > 0 && !task.is_root() {
        return Some("is not a root, so it cannot have a finalizer".to_owned());
    }
    if finalizers > 1 {
        return Some("has a finalizer already".to_owned());
    }
    None
}
