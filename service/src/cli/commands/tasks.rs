//! `tasks`: each graph as a tree, with its last runs.

use std::collections::HashSet;

use anyhow::Result;
use snapflight_core::ErrorKind;
use snapflight_core::name::unknown;
use snapflight_engine::request::SqlRequest;

use crate::cli::output::terminal::print_line;
use crate::client::{Client, Connection};
use crate::protocol::task_graphs::{self, HISTORY_SQL, Nodes, TASKS_SQL};

#[derive(clap::Args)]
pub struct Tasks {
    /// Show only the graph that has this task
    task: Option<String>,
    /// How many runs of each task to show
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    runs: usize,
    #[command(flatten)]
    connection: Connection,
}

/// One graph as lines of text.
struct Tree<'a> {
    nodes: &'a Nodes,
    /// How many runs of each task are shown.
    runs: usize,
    /// The keys of the tasks in the tree. One that has several parents is shown in full only under the first.
    shown: HashSet<&'a str>,
    lines: Vec<String>,
}

impl<'a> Tree<'a> {
    /// Whether a task of the tree has a name, which is in lower case, with or without its database.
    fn has_task(&self, name: &str) -> bool {
        self.shown.iter().any(|key| *key == name || key.ends_with(&format!(".{name}")))
    }

    /// Adds a task with all that depend on it. `lead` goes before the task's own line, and `indent` before those under it.
    fn add(&mut self, key: &'a str, lead: &str, indent: &str) {
        let Some(node) = self.nodes.get(key) else { return };
        if !self.shown.insert(key) {
            return self.lines.push(format!("{lead}{} (see above)", node.name));
        }
        self.lines.push(format!("{lead}{}  {}", node.name, node.description));
        let rail = if node.dependents.is_empty() { ' ' } else { '│' };
        self.lines.extend(node.runs.iter().take(self.runs).map(|run| format!("{indent}{rail}   {}", run.text)));
        for (index, dependent) in node.dependents.iter().enumerate() {
            let (branch, below) =
                if index + 1 == node.dependents.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            self.add(dependent, &format!("{indent}{branch}"), &format!("{indent}{below}"));
        }
    }
}

impl Tasks {
    pub async fn run(self) -> Result<()> {
        let client = Client::connect(&self.connection).await?;
        let tasks = client.query(SqlRequest::new(TASKS_SQL)).await?;
        let history = client.query(SqlRequest::new(HISTORY_SQL)).await?;
        let nodes = task_graphs::nodes(&tasks, &history)?;
        let wanted = self.task.map(|name| name.to_lowercase());
        let mut lines = Vec::new();
        for (root, _) in nodes.iter().filter(|(_, node)| node.is_root) {
            let mut tree = Tree { nodes: &nodes, runs: self.runs, shown: HashSet::new(), lines: Vec::new() };
            tree.add(root, "", "");
            if wanted.as_ref().is_some_and(|name| !tree.has_task(name)) {
                continue;
            }
            if !lines.is_empty() {
                lines.push(String::new());
            }
            lines.extend(tree.lines);
        }
        if !lines.is_empty() {
            return lines.iter().try_for_each(|line| print_line(line));
        }
        match wanted {
            Some(name) => Err(unknown(ErrorKind::NotFound, "task", &name, nodes.keys().map(String::as_str)).into()),
            None => print_line("there are no tasks"),
        }
    }
}
