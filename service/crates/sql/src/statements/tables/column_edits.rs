//! The forms of ALTER TABLE that add, drop, rename or change columns. No row is written again.

use arrow::array::{Array, AsArray};
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::TryStreamExt;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Column, ColumnRename, Fill};
use snapflight_core::name::{position_of, unknown};
use snapflight_core::render::Renderer;
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::managed::{ROW_NUMBER, Stream, StreamMode, convert, sql_type_name};
use snapflight_engine::read::{ColumnLineage, Table};

use super::column_types::parse_column_type;
use super::columns::{ColumnList, check_name_is_free, new_column, parse_default};
use super::definition::select_all;
use super::storage::TableShape;
use super::target::compile_default;
use crate::catalog::lookup::object_key;
use crate::statements::context::StatementContext;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

pub enum ColumnEdit {
    /// The list has the one new column.
    Add {
        list: ColumnList,
        may_exist: bool,
    },
    Drop {
        column: String,
        may_be_missing: bool,
    },
    Rename(ColumnRename),
    Change {
        column: String,
        property: Property,
    },
}

pub enum Property {
    Required(bool),
    Default(Option<String>),
    Type(ColumnType),
    Comment,
}

impl ColumnEdit {
    /// Reads one kind of edit, of one or more columns.
    pub fn parse_all(parser: &mut TokenParser<'_>) -> Result<Vec<Self>> {
        if parser.consume("rename column") {
            let old = parser.word()?;
            parser.expect("to")?;
            return Ok(vec![Self::Rename(ColumnRename { old, new: parser.word()? })]);
        }
        let Some(verb) = ["add", "drop", "alter", "modify"].into_iter().find(|verb| parser.consume(verb)) else {
            return parser.expected("ADD, DROP, ALTER, RENAME, SWAP WITH, SET or UNSET");
        };
        if ["constraint", "primary key", "foreign key", "unique"].iter().any(|phrase| parser.is_at(phrase)) {
            return Err(Error::invalid("a table's keys cannot be altered; use CREATE OR REPLACE TABLE ... AS SELECT"));
        }
        let parse_one = |parser: &mut TokenParser<'_>| {
            // After a comma, the verb may be said again.
            parser.consume_any(&[&format!("{verb} column"), "column"]);
            Self::parse_one(parser, verb)
        };
        if *parser.peek(0) == Token::LParen {
            parser.list(parse_one)
        } else {
            parser.separated(&Token::Comma, parse_one)
        }
    }

    fn parse_one(parser: &mut TokenParser<'_>, verb: &str) -> Result<Self> {
        Ok(match verb {
            "add" => Self::Add { may_exist: parser.consume("if not exists"), list: ColumnList::parse_one(parser)? },
            "drop" => Self::Drop { may_be_missing: parser.consume("if exists"), column: parser.word()? },
            _ => Self::Change { column: parser.word()?, property: Property::parse(parser)? },
        })
    }
}

impl Property {
    fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        Ok(if parser.consume_any(&["set not null", "not null"]) {
            Self::Required(true)
        } else if parser.consume("drop not null") {
            Self::Required(false)
        } else if parser.consume("set default") {
            Self::Default(Some(parse_default(parser)?))
        } else if parser.consume("drop default") {
            Self::Default(None)
        } else if parser.optional("comment", TokenParser::string)?.is_some() || parser.consume("unset comment") {
            Self::Comment
        } else {
            parser.consume_any(&["set data type", "type"]);
            Self::Type(parse_column_type(parser)?)
        })
    }
}

pub async fn edit_columns(context: &mut StatementContext<'_>, table: &Table, edits: &[ColumnEdit]) -> Result<()> {
    let before = TableShape::of(&mut context.transaction, table)?;
    let mut editor = Editor { context, table, shape: before.clone() };
    for edit in edits {
        match edit {
            ColumnEdit::Add { list, may_exist } => editor.add(list, *may_exist).await?,
            ColumnEdit::Drop { column, may_be_missing: true } if editor.position(column).is_err() => {}
            ColumnEdit::Drop { column, .. } => editor.drop(column)?,
            ColumnEdit::Rename(rename) => editor.rename(rename)?,
            ColumnEdit::Change { column, property } => editor.change(column, property).await?,
        }
    }
    let TableShape { definition, rules } = editor.shape;
    if definition != before.definition {
        context.transaction.alter(&table.name, definition)?;
    }
    context.transaction.put(&object_key(&table.name), &rules)
}

struct Editor<'a, 'c> {
    context: &'a mut StatementContext<'c>,
    table: &'a Table,
    shape: TableShape,
}

impl Editor<'_, '_> {
    /// The names of the columns, without the hidden row number, which is last.
    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.shape.definition.columns.iter().map(|column| column.name.as_str()).filter(|name| *name != ROW_NUMBER)
    }

    fn position(&self, name: &str) -> Result<usize> {
        position_of(name, self.names()).ok_or_else(|| unknown(ErrorKind::NotFound, "column", name, self.names()))
    }

    async fn has_row_where(&mut self, condition: Snippet) -> Result<bool> {
        let name = Name::new(vec![self.table.name.database.clone(), self.table.name.table.clone()]);
        let query = select_all(&name).sql("where").append(&condition).sql("limit 1").to_query()?;
        self.context.transaction.rely_on_rows_of(&self.table.name);
        let batches: Vec<_> = self.context.query(query).await?.answer.batches.try_collect().await?;
        Ok(batches.iter().any(|batch| batch.num_rows() > 0))
    }

    async fn add(&mut self, list: &ColumnList, may_exist: bool) -> Result<()> {
        let mut column = list.only_column()?;
        let name = column.name.clone();
        if may_exist && self.position(&name).is_ok() {
            return Ok(());
        }
        check_name_is_free(&name, &self.shape.definition.columns)?;
        self.shape.rules.extend(list.rules());
        column.fill = self.fill_of(&column)?;
        let lacks_values = column.fill == Fill::Null && !list.rules().required.is_empty();
        let needs_empty_table = lacks_values || !list.rules().counters.is_empty();
        if needs_empty_table && self.has_row_where(Snippet::of("true")).await? {
            return Err(Error::invalid(format!("the table has rows, so column {name:?} needs a constant default")));
        }
        let position = self.names().count();
        self.shape.definition.columns.insert(position, column);
        self.shape.definition.added.push(name);
        Ok(())
    }

    /// What the rows that the table has get in a new column.
    fn fill_of(&mut self, column: &Column) -> Result<Fill> {
        let scope = self.context.query_scope()?;
        let Some(default) = compile_default(&scope, &self.shape.rules, &column.name)? else { return Ok(Fill::Null) };
        let values = convert(&default.values(2)?, column.column_type, scope.zone())?;
        let renderer = Renderer::new(&values)?;
        if renderer.text(0) != renderer.text(1) {
            return Err(Error::invalid("a new column's default must be the same for every row; use UPDATE"));
        }
        if column.column_type == ColumnType::Binary && values.is_valid(0) {
            let text = std::str::from_utf8(values.as_binary::<i32>().value(0));
            let unfit = |_| Error::invalid("a new BINARY column's default must be UTF-8; use UPDATE");
            return Ok(Fill::Value(text.map_err(unfit)?.to_owned()));
        }
        Ok(renderer.text(0).map_or(Fill::Null, Fill::Value))
    }

    fn drop(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        let is_only_column = self.names().count() == 1;
        let definition = &mut self.shape.definition;
        let name = definition.columns.remove(position).name;
        if is_only_column || definition.key.contains(&name) {
            return Err(Error::invalid(format!("column {name:?} is in the key or the only one, and must stay")));
        }
        self.shape.rules.forget(&name);
        definition.dropped.push(name);
        Ok(())
    }

    fn rename(&mut self, rename: &ColumnRename) -> Result<()> {
        let position = self.position(&rename.old)?;
        self.check_has_no_stream_on_view()?;
        let definition = &mut self.shape.definition;
        let mut column = definition.columns.remove(position);
        check_name_is_free(&rename.new, &definition.columns)?;
        let old = std::mem::replace(&mut column.name, rename.new.clone());
        definition.columns.insert(position, column);
        for key_column in definition.key.iter_mut().filter(|key_column| **key_column == old) {
            key_column.clone_from(&rename.new);
        }
        self.shape.rules.rename(&old, &rename.new);

        // What the column was computed from, and so its masks, goes with it.
        let transaction = &mut self.context.transaction;
        let lineage_name = ColumnLineage::document_name(&self.table.name);
        let mut lineage: ColumnLineage = transaction.get(&lineage_name)?.unwrap_or_default();
        lineage.add(&rename.new, &lineage.origins(self.table, &old, Instant::MAX));
        definition.renamed.push(ColumnRename { old, new: rename.new.clone() });
        transaction.put(&lineage_name, &lineage)
    }

    /// A stream on a view reads the table's earlier rows by their earlier names, so the column would seem to have been null.
    fn check_has_no_stream_on_view(&self) -> Result<()> {
        let streams: Vec<Stream> = self.context.transaction.base().documents().list("")?;
        for stream in streams {
            let is_standard_on_view = stream.mode == StreamMode::Standard && stream.view.is_some();
            if is_standard_on_view && stream.offsets.iter().any(|offset| offset.is_of(self.table)) {
                return Err(Error::invalid(format!(
                    "stream {} would take the rename for a change of every row; consume it, drop it, and create it afterwards",
                    stream.name
                )));
            }
        }
        Ok(())
    }

    async fn change(&mut self, name: &str, property: &Property) -> Result<()> {
        let position = self.position(name)?;
        let Column { name, column_type, .. } = self.shape.definition.columns[position].clone();
        match property {
            Property::Required(is_required) => {
                if *is_required && self.has_row_where(Snippet::default().name(&name).sql("is null")).await? {
                    return Err(Error::invalid(format!("column {name:?} has a null")));
                }
                self.shape.rules.required.retain(|required| *required != name);
                self.shape.rules.required.extend(is_required.then_some(name));
            }
            Property::Default(None) => {
                self.shape.rules.defaults.remove(&name);
            }
            Property::Default(Some(default)) => {
                self.shape.rules.defaults.insert(name.clone(), default.clone());
                compile_default(&self.context.query_scope()?, &self.shape.rules, &name)?;
            }
            Property::Type(new_type) => {
                let is_in_key = self.shape.definition.key.contains(&name);
                if *new_type != column_type && (is_in_key || !only_adds_digits(column_type, *new_type)) {
                    return Err(Error::invalid(format!(
                        "column {name:?} cannot change from {} to {}; only a NUMBER outside the key can gain precision",
                        sql_type_name(column_type),
                        sql_type_name(*new_type)
                    )));
                }
                self.shape.definition.columns[position] = new_column(name, *new_type);
            }
            Property::Comment => {}
        }
        Ok(())
    }
}

fn only_adds_digits(old: ColumnType, new: ColumnType) -> bool {
    match (old, new) {
        (ColumnType::Decimal(old_digits, old_scale), ColumnType::Decimal(digits, scale)) => {
            scale == old_scale && digits >= old_digits
        }
        _ => (old, new) == (ColumnType::Int32, ColumnType::Int64),
    }
}
