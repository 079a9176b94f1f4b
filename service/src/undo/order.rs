//! Puts reversals in an order in which no statement breaks a foreign key or a unique key, and none sets off a cascade.

use std::collections::{HashMap, HashSet};

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use snapflight_core::TableName;
use snapflight_engine::read::system_tables::TableDefinition;

use super::reversal::{Reversal, Row};

/// A point in the order, which some statements must come before and others after.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Milestone {
    /// A parent has the value, so that children may refer to it.
    ParentExists,
    /// No child refers to the value, so that its parent may give it up.
    ChildrenGone,
}

/// A value of some columns. Text is in lower case, as most collations take both cases for one.
#[derive(PartialEq, Eq, Hash)]
struct Value {
    table: TableName,
    columns: Vec<String>,
    literals: Vec<String>,
}

#[derive(Default)]
struct Dependencies {
    /// A node has the index of its reversal, or `None` for a milestone.
    graph: DiGraph<Option<usize>, ()>,
    milestones: HashMap<(Milestone, Value), NodeIndex>,
}

/// The indexes of `reversals` in such an order. `None` if there is none.
pub fn allowed_order(reversals: &[Reversal<'_>], tables: &[TableDefinition]) -> Option<Vec<usize>> {
    if hands_on_a_unique_value(reversals) {
        return None;
    }
    let mut dependencies = Dependencies::default();
    for (index, reversal) in reversals.iter().enumerate() {
        let statement = dependencies.graph.add_node(Some(index));
        dependencies.add(statement, reversal, tables);
    }
    let sorted = toposort(&dependencies.graph, None).ok()?;
    Some(sorted.into_iter().filter_map(|node| dependencies.graph[node]).collect())
}

/// Whether one row gives up a unique value that another takes, as when a row's primary key changed. Children that the
/// transaction did not change may refer to that value throughout, so it must not be missing while foreign keys act.
fn hands_on_a_unique_value(reversals: &[Reversal<'_>]) -> bool {
    let mut given_up = HashSet::new();
    let mut taken = HashSet::new();
    for reversal in reversals {
        for columns in reversal.table.unique_keys.iter().chain([&reversal.table.key]) {
            let moved = MovedValues::of(reversal, columns, &reversal.table.name, columns);
            given_up.extend(moved.given_up);
            taken.extend(moved.taken);
        }
    }
    !given_up.is_disjoint(&taken)
}

impl Dependencies {
    fn add(&mut self, statement: NodeIndex, reversal: &Reversal<'_>, tables: &[TableDefinition]) {
        let table = reversal.table;
        for key in &table.foreign_keys {
            let moved = MovedValues::of(reversal, &key.columns, &key.parent, &key.parent_columns);
            self.before(statement, Milestone::ChildrenGone, moved.given_up);
            self.after(statement, Milestone::ParentExists, moved.taken);
        }
        for key in tables.iter().flat_map(|child| &child.foreign_keys).filter(|key| key.parent == table.name) {
            let moved = MovedValues::of(reversal, &key.parent_columns, &table.name, &key.parent_columns);
            self.after(statement, Milestone::ChildrenGone, moved.given_up);
            self.before(statement, Milestone::ParentExists, moved.taken);
        }
    }

    fn before(&mut self, statement: NodeIndex, milestone: Milestone, value: Option<Value>) {
        if let Some(milestone) = self.node(milestone, value) {
            self.graph.add_edge(statement, milestone, ());
        }
    }

    fn after(&mut self, statement: NodeIndex, milestone: Milestone, value: Option<Value>) {
        if let Some(milestone) = self.node(milestone, value) {
            self.graph.add_edge(milestone, statement, ());
        }
    }

    fn node(&mut self, milestone: Milestone, value: Option<Value>) -> Option<NodeIndex> {
        Some(*self.milestones.entry((milestone, value?)).or_insert_with(|| self.graph.add_node(None)))
    }
}

/// What a reversal does to some columns. Both are `None` if it leaves them as they are.
struct MovedValues {
    given_up: Option<Value>,
    taken: Option<Value>,
}

impl MovedValues {
    /// The values of `columns` are named as those of the table and the columns that they stand for.
    fn of(reversal: &Reversal<'_>, columns: &[String], named_table: &TableName, named_columns: &[String]) -> Self {
        let value = |row: &Option<Row>| {
            let literal = |name: &String| Some(row.as_ref()?[reversal.table.position_of(name)?].to_lowercase());
            let literals: Vec<String> = columns.iter().map(literal).collect::<Option<_>>()?;
            let is_bound_by_no_key = literals.iter().any(|literal| literal == "null");
            let columns = named_columns.iter().map(|name| name.to_lowercase()).collect();
            (!is_bound_by_no_key).then(|| Value { table: named_table.clone(), columns, literals })
        };
        let (given_up, taken) = (value(&reversal.left), value(&reversal.found));
        if given_up == taken {
            return Self { given_up: None, taken: None };
        }
        Self { given_up, taken }
    }
}
