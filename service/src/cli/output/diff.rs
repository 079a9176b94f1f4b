//! Shows a table's changes row by row, as a person reads a diff.

use std::io::Write;

use anyhow::{Context, Result};
use snapflight_core::render::Renderer;
use snapflight_engine::read::{ACTION, IS_UPDATE, ROW_ID};

use super::terminal::{print_notes, printable};
use crate::client::Rows;

/// Writes a line for each changed row, and under it the values. Returns how many rows have changed.
pub async fn write_diff(table: &str, mut changes: Rows, out: &mut impl Write) -> Result<u64> {
    let position = |name| changes.schema.index_of(name).context("the server sent changes without their own columns");
    let (action, is_update, row_id) = (position(ACTION)?, position(IS_UPDATE)?, position(ROW_ID)?);
    let names: Vec<String> = changes.schema.fields()[..action].iter().map(|field| printable(field.name())).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    // An update is a delete and then an insert, which can be in the next batch.
    let mut old_values: Option<Vec<String>> = None;
    let mut count = 0;
    while let Some(batch) = changes.next().await? {
        let columns = Renderer::all(batch.columns())?;
        for row in 0..batch.num_rows() {
            let text = |column: usize| columns[column].text(row).unwrap_or_default();
            let values: Vec<String> = columns[..action].iter().map(|column| printable(&column.json(row))).collect();
            let verb = match (text(action).as_str(), text(is_update).as_str()) {
                ("DELETE", "true") => {
                    old_values = Some(values);
                    continue;
                }
                ("DELETE", _) => "delete",
                (_, "true") => "update",
                _ => "insert",
            };
            count += 1;
            writeln!(out, "{verb} {} {}", printable(table), printable(&text(row_id)))?;
            let old_values = old_values.take();
            for (index, (name, value)) in names.iter().zip(&values).enumerate() {
                match old_values.as_ref().map(|old| &old[index]) {
                    None => writeln!(out, "    {name:width$}  {value}")?,
                    Some(old) if old != value => writeln!(out, "    {name:width$}  {old} -> {value}")?,
                    Some(_) => {}
                }
            }
        }
    }
    print_notes(&changes);
    Ok(count)
}
