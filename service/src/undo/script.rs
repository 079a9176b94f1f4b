//! The statements that take one transaction back.

use anyhow::Result;
use snapflight_engine::request::Instants;

use super::order::allowed_order;
use super::reversal::Reversal;
use crate::client::Client;
use crate::restore::Past;

/// The session in which the literals mean what they meant.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO'";

pub struct UndoScript {
    pub statements: Vec<String>,
    /// The table and the key of each row that has changed again since the transaction.
    pub changed_since: Vec<String>,
}

impl UndoScript {
    /// `tables` are those that the transaction changed.
    pub async fn of(client: Client, transaction: &str, tables: &[String]) -> Result<Self> {
        let past = Past::open(client, tables, Instants::BeforeTransaction(transaction.to_owned())).await?;
        let mut reversals = Vec::new();
        for table in &past.tables {
            reversals.extend(Reversal::all_of(&past, table, transaction).await?);
        }
        let mut statements = vec![SESSION.to_owned(), "START TRANSACTION".to_owned()];
        match allowed_order(&reversals, &past.tables) {
            Some(order) => statements.extend(order.into_iter().filter_map(|index| reversals[index].statement())),
            None => statements.extend(replace_unchecked(&reversals)),
        }
        statements.push("COMMIT".to_owned());
        let changed = reversals.iter().filter(|reversal| reversal.has_changed_since);
        let changed_since = changed.map(|reversal| format!("{} {}", reversal.table.label, reversal.row_id)).collect();
        Ok(Self { statements, changed_since })
    }
}

/// Where no order will do, all rows are taken out and put back while foreign keys do not act.
fn replace_unchecked(reversals: &[Reversal<'_>]) -> Vec<String> {
    let mut statements = vec!["SET foreign_key_checks = OFF".to_owned()];
    statements.extend(reversals.iter().filter_map(Reversal::delete));
    statements.extend(reversals.iter().filter_map(Reversal::insert));
    statements.push("SET foreign_key_checks = ON".to_owned());
    statements
}
