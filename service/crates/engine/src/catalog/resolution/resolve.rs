//! Runs the steps of the resolution in order.

use std::borrow::Cow;
use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::Action;
use snapflight_core::generation::Generations;

use super::view::View;
use super::{creations, databases, dump, keys, letter_case, renames};
use crate::log::{State, TableLog};
use crate::source::Source;

/// The state with each table's schema changes as they bear on that table. It is `state` itself if they already are.
pub fn resolve_ddl(state: &Arc<State>, generations: &Generations, source: &Source) -> Arc<State> {
    let mut view = Cow::Borrowed(&**state);
    // The follower of a binlog knows whether its server folds names.
    if !source.follows_binlog {
        letter_case::fold_names(&mut view);
    }
    databases::drop_tables(&mut view, generations);
    renames::skip_passing_names(&mut view, generations);
    creations::settle_repeats(&mut view, generations);
    dump::define_tables(&mut view, &source.schema_dump);
    keys::settle_unique_keys(&mut view, generations);
    remove_mere_names(&mut view);
    match view {
        Cow::Borrowed(_) => Arc::clone(state),
        Cow::Owned(resolved) => Arc::new(resolved),
    }
}

/// A statement that is not understood may name things that are no tables, or tables that are not captured.
fn remove_mere_names(view: &mut View<'_>) {
    let mere_names: Vec<TableName> =
        view.tables.iter().filter(|(_, log)| is_mere_name(log)).map(|(name, _)| name.clone()).collect();
    for name in mere_names {
        view.to_mut().tables.remove(&name);
    }
}

fn is_mere_name(log: &TableLog) -> bool {
    let has_no_rows = log.segments.is_empty() && log.exports.is_empty() && log.unfinished.is_empty();
    has_no_rows && log.ddl.iter().all(|ddl| matches!(ddl.action, Action::NotUnderstood(_) | Action::Constrain(_)))
}
