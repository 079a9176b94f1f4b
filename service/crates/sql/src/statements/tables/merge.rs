//! MERGE, and UPDATE and DELETE as its simple cases.
//!
//! One query gives, for each pair of rows, the index of the clause that applies, the target's row, and the values of
//! each clause in turn.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::Int64Type;
use datafusion::sql::sqlparser::ast::TableWithJoins;
use datafusion::sql::sqlparser::parser::Parser;
use futures::TryStreamExt;
use snapflight_core::Result;
use snapflight_engine::managed::{Counts, RepeatedRows, StatementReads};

use super::matching::{MergeJoin, MergeSource, UnmatchedSourceRows};
use super::merge_clause::{Action, MergeClause};
use super::target::{TableLayout, TargetTable};
use crate::query::resolver::TracedAnswer;
use crate::statements::change::{Change, Report, counts};
use crate::statements::context::StatementContext;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;
use crate::syntax::table_references::exposed_name;

pub struct Merge {
    table: Name,
    join: MergeJoin,
    clauses: Vec<MergeClause>,
    /// DELETE ... USING may match a row many times. Anywhere else that is an error.
    repeated_deletes: RepeatedRows,
}

impl Merge {
    pub fn delete_all(table: Name) -> Self {
        let join = MergeJoin { target_alias: table.last_part().to_owned(), source: None, condition: None };
        Self { table, join, clauses: vec![MergeClause::delete()], repeated_deletes: RepeatedRows::Ignore }
    }

    /// Reads what follows MERGE INTO.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let table = parser.name()?;
        let target_alias = parse_alias(parser, &table)?;
        parser.expect("using")?;
        let source = parser.parse_with(Parser::parse_table_factor)?;
        let source =
            MergeSource { alias: exposed_name(&source.value).map(|name| name.value.clone()), from: source.tokens };
        parser.expect("on")?;
        let join = MergeJoin { target_alias, source: Some(source), condition: Some(parser.expression()?) };
        let mut clauses = Vec::new();
        while parser.consume("when") {
            clauses.push(MergeClause::parse(parser)?);
        }
        if clauses.is_empty() {
            return parser.expected("WHEN");
        }
        Ok(Self { table, join, clauses, repeated_deletes: RepeatedRows::Refuse })
    }

    /// Reads what follows UPDATE.
    pub fn parse_update(parser: &mut TokenParser<'_>) -> Result<Self> {
        let table = parser.name()?;
        let target_alias = parse_alias(parser, &table)?;
        let clauses = vec![MergeClause::parse_update(parser)?];
        let source = parser.optional("from", parse_tables)?;
        let join = MergeJoin { target_alias, source, condition: parser.optional("where", TokenParser::expression)? };
        Ok(Self { table, join, clauses, repeated_deletes: RepeatedRows::Refuse })
    }

    /// Reads what follows DELETE FROM.
    pub fn parse_delete(parser: &mut TokenParser<'_>) -> Result<Self> {
        let table = parser.name()?;
        let target_alias = parse_alias(parser, &table)?;
        let source = parser.optional("using", parse_tables)?;
        let join = MergeJoin { target_alias, source, condition: parser.optional("where", TokenParser::expression)? };
        Ok(Self { join, ..Self::delete_all(table) })
    }

    fn has_action(&self, action: Action) -> bool {
        self.clauses.iter().any(|clause| clause.action == action)
    }

    fn target_column(&self, name: &str) -> Snippet {
        Snippet::default().name(&self.join.target_alias).sql(".").name(name)
    }

    /// The expression for the index of the first clause that applies to a pair of rows. It is null if none does.
    fn chosen_clause(&self, target: &TableLayout) -> Snippet {
        // A key is null only where a row of the source has matched none of the target.
        let key_column = self.target_column(&target.key[0]);
        let mut case = Snippet::of("case");
        for (index, clause) in self.clauses.iter().enumerate() {
            let test = if clause.action == Action::Insert { "is null" } else { "is not null" };
            case = case.sql("when").append(&key_column).sql(test);
            if let Some(condition) = &clause.condition {
                case = case.sql("and").append_in_parentheses(condition);
            }
            case = case.sql(&format!("then {index}"));
        }
        case.sql("end")
    }

    /// The SELECT clause of the query, without its FROM.
    fn select_clause(&self, target: &TableLayout) -> Snippet {
        let chosen_clause = self.chosen_clause(target);
        let mut outputs = vec![chosen_clause.clone()];
        outputs.extend(target.columns.iter().map(|column| self.target_column(&column.name)));
        let one_clause_takes_all =
            matches!(&self.clauses[..], [only] if only.condition.is_none() && only.action != Action::Insert);
        for (index, clause) in self.clauses.iter().enumerate() {
            for value in &clause.values {
                if one_clause_takes_all || value.is_column_or_literal() {
                    outputs.push(value.clone());
                    continue;
                }
                // A value is worked out only for the rows that get it, as it may fail for the others.
                let case = Snippet::of("case when").append_in_parentheses(&chosen_clause);
                outputs.push(case.sql(&format!("= {index} then")).append_in_parentheses(value).sql("end"));
            }
        }
        let mut select = Snippet::default();
        for (index, output) in outputs.iter().enumerate() {
            select = select.sql(if index == 0 { "select" } else { "," });
            select = select.append(output).sql("as").name(&format!("#{index}"));
        }
        select
    }

    /// Applies each clause to its rows of a batch. `filled_columns` has the indexes of the columns that each fills.
    async fn write(&self, target: &mut TargetTable, filled_columns: &[Vec<usize>], batch: &RecordBatch) -> Result<()> {
        let chosen_clauses = batch.column(0).as_primitive::<Int64Type>();
        let (target_rows, mut later_values) = batch.columns()[1..].split_at(target.layout().columns.len());
        for (index, (clause, filled)) in self.clauses.iter().zip(filled_columns).enumerate() {
            let values = later_values.split_off(..filled.len()).unwrap_or_default();
            let applies: BooleanArray =
                chosen_clauses.iter().map(|chosen| Some(chosen == Some(index as i64))).collect();
            let rows = applies.true_count();
            if rows == 0 {
                continue;
            }
            match clause.action {
                Action::Insert => target.insert(filled, &filter_rows(values, &applies)?, rows).await?,
                Action::Update => {
                    target.update(filter_rows(target_rows, &applies)?, filled, &filter_rows(values, &applies)?).await?;
                }
                Action::Delete => target.delete(filter_rows(target_rows, &applies)?, self.repeated_deletes).await?,
            }
        }
        Ok(())
    }

    /// Reports a count for each action that the statement has.
    fn report(&self, written: &Counts) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        if self.has_action(Action::Insert) {
            columns.push(("number of rows inserted", written.inserted));
        }
        if self.has_action(Action::Update) {
            columns.push(("number of rows updated", written.updated));
        }
        if self.has_action(Action::Delete) {
            columns.push(("number of rows deleted", written.deleted));
        }
        counts(&columns)
    }
}

impl Change for Merge {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let mut target = TargetTable::open(context, &self.table).await?;
            let mut filled_columns = Vec::new();
            for clause in &self.clauses {
                filled_columns.push(target.indexes_to_fill(clause.columns.as_deref(), clause.values.len())?);
            }
            let unmatched =
                if self.has_action(Action::Insert) { UnmatchedSourceRows::Keep } else { UnmatchedSourceRows::Drop };
            let from = self.join.plan(context, target.layout(), unmatched).await?;
            let query = self.select_clause(target.layout()).append(&from.clause).to_query()?;
            let TracedAnswer { answer: mut rows, origins } = context.query_over(query, &from.tables).await?;
            // The values follow the index of the clause and the target's row.
            target.note_origins(&filled_columns.concat(), &origins[1 + target.layout().columns.len()..]);
            while let Some(batch) = rows.batches.try_next().await? {
                let any_clause_applies = batch.column(0).null_count() < batch.num_rows();
                if any_clause_applies {
                    self.write(&mut target, &filled_columns, &batch).await?;
                }
            }
            self.report(&target.finish(&mut context.transaction, StatementReads::TargetTable).await?)
        })
    }

    fn target(&self) -> Option<&Name> {
        Some(&self.table)
    }
}

/// Reads the target's alias. With none, the rest of the statement knows the table by the last part of its name.
fn parse_alias(parser: &mut TokenParser<'_>, table: &Name) -> Result<String> {
    let is_at_next_clause =
        parser.is_at_end_of_statement() || ["set", "using", "where"].iter().any(|word| parser.is_at(word));
    if is_at_next_clause {
        return Ok(table.last_part().to_owned());
    }
    parser.consume("as");
    parser.word()
}

/// Reads the further tables of an UPDATE or a DELETE.
fn parse_tables(parser: &mut TokenParser<'_>) -> Result<MergeSource> {
    let tables = parser.parse_with(|sql| sql.parse_comma_separated(Parser::parse_table_and_joins))?;
    let alias = match &tables.value[..] {
        [TableWithJoins { relation, joins }] if joins.is_empty() => {
            exposed_name(relation).map(|name| name.value.clone())
        }
        _ => None,
    };
    Ok(MergeSource { from: tables.tokens, alias })
}

fn filter_rows(columns: &[ArrayRef], keep: &BooleanArray) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(filter(column, keep)?)).collect()
}
