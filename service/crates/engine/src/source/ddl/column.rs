//! Reads one column's definition in a `CREATE TABLE` or an `ALTER TABLE`.

use std::sync::Arc;

use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Column, Fill, ReferentialAction};
use snapflight_core::declaration::Declaration;

use super::default::{DefaultValue, fill};
use super::tokens::{Token, TokenCursor};

/// A column's definition ends at one of these. Partitioning follows the last clause with no comma.
const ENDS: [&str; 3] = [",", "partition by", "remove partitioning"];
/// These words continue the name of a type.
const TYPE_WORDS: [&str; 6] = ["precision", "varying", "varchar", "varbinary", "char", "character varying"];
/// These attributes do not bear on values. Those in the second list are followed by a value.
const PLAIN_ATTRIBUTES: [&str; 8] =
    ["signed", "visible", "invisible", "virtual", "stored", "persistent", "enforced", "not enforced"];
const VALUED_ATTRIBUTES: [&str; 6] =
    ["comment", "column_format", "storage", "srid", "engine_attribute", "secondary_engine_attribute"];

/// Where an `ALTER TABLE` puts a column.
#[derive(Clone, Debug)]
pub enum ColumnPlace {
    First,
    After(String),
}

#[derive(Clone, Debug, Default)]
pub struct ColumnClause {
    pub name: String,
    pub declared: Declaration,
    pub default: Option<DefaultValue>,
    /// The names in the expression of a generated column.
    pub generated_from: Option<Vec<String>>,
    pub is_primary_key: bool,
    pub is_unique: bool,
    pub place: Option<ColumnPlace>,
    /// How many columns the statement declares ahead of this one.
    pub ordinal: usize,
    /// Whether it says `BINARY`, which stands for the binary collation of whatever character set the column gets.
    is_binary: bool,
}

impl ColumnClause {
    /// Reads the name and all that follows it. `None` unless every word is understood.
    pub fn read(tokens: &mut TokenCursor) -> Option<Self> {
        let mut column = Self { name: tokens.take_name()?, is_unique: tokens.is_at("serial"), ..Self::default() };
        column.declared = read_type(tokens)?;
        while !tokens.is_at_end() && !tokens.is_at_any(&ENDS) {
            if !column.take_type_attribute(tokens)? {
                column.read_attribute(tokens)?;
            }
        }
        column.settle_collation();
        Some(column)
    }

    /// The column as it is in a table with this default character set. `None` if its type is not known.
    pub fn to_column(&self, default_charset: Option<&str>) -> Option<Column> {
        let mut declared = self.declared.clone();
        if let Some(charset) = default_charset
            && declared.charset.is_none()
            && declared.column_type() == Some(ColumnType::Text)
        {
            declared.set_charset(charset);
            if self.is_binary && declared.collation.as_deref() == Some("utf8mb4_bin") {
                declared.collation = Some(format!("{charset}_bin"));
            }
        }
        let fill = if self.generated_from.is_some() { Fill::Unknown } else { fill(&declared, self.default.as_ref()) };
        if let Fill::Value(default) = &fill
            && !declared.not_null
        {
            declared.default = Some(default.clone());
        }
        let column_type = declared.column_type()?;
        let digits = column_type.declared_digits(declared.length);
        Some(Column { name: self.name.clone(), column_type, digits, fill, declared: Some(Arc::new(declared)) })
    }

    /// A character set with no collation brings its own default, and not the table's.
    fn settle_collation(&mut self) {
        let declared = &mut self.declared;
        if self.is_binary && declared.collation.is_none() {
            declared.collation = Some(format!("{}_bin", declared.charset.as_deref().unwrap_or("utf8mb4")));
        }
        if declared.collation.is_none() {
            declared.collation.clone_from(&declared.charset);
        }
    }

    /// Takes an attribute that bears on the declaration. Returns whether one was next.
    fn take_type_attribute(&mut self, tokens: &mut TokenCursor) -> Option<bool> {
        let declared = &mut self.declared;
        if tokens.take("unsigned") {
            declared.unsigned = true;
        } else if tokens.take("zerofill") {
            declared.unsigned = true;
            declared.zerofill = true;
        } else if tokens.take_any(&["character set", "char set", "charset"]) {
            declared.set_charset(&tokens.take_name()?);
        } else if tokens.take("collate") {
            let collation = tokens.take_name()?.to_ascii_lowercase();
            declared.set_charset(collation.split('_').next()?);
            declared.collation = Some(collation);
        } else if tokens.take("binary") {
            self.is_binary = true;
        } else if tokens.take("ascii") {
            declared.set_charset("latin1");
        } else if tokens.take("unicode") {
            declared.set_charset("ucs2");
        } else if tokens.take("byte") {
            declared.set_charset("binary");
        } else if tokens.take("not null") {
            declared.not_null = true;
        } else if tokens.take("null") {
            declared.not_null = false;
        } else if tokens.take("auto_increment") {
            declared.auto_increment = true;
        } else {
            return Some(false);
        }
        Some(true)
    }

    fn read_attribute(&mut self, tokens: &mut TokenCursor) -> Option<()> {
        if tokens.take("default") {
            self.default = Some(DefaultValue::read(tokens)?);
        } else if tokens.take("first") {
            self.place = Some(ColumnPlace::First);
        } else if tokens.take("after") {
            self.place = Some(ColumnPlace::After(tokens.take_name()?));
        } else if tokens.take("on update") {
            DefaultValue::read(tokens)?;
        } else if tokens.take_any(&["primary key", "key"]) {
            self.is_primary_key = true;
            self.declared.not_null = true;
        } else if tokens.take_any(&["unique key", "unique"]) {
            self.is_unique = true;
        } else if tokens.take_any(&["generated always as", "as"]) {
            self.generated_from = Some(names_in(tokens.take_group()?));
        } else if tokens.take("references") {
            // MySQL 8 accepts this clause on a column, and makes no foreign key of it.
            tokens.take_table_name("")?;
            tokens.take_group();
            ReferentialActions::read(tokens)?;
        } else if tokens.take("constraint") {
            if !tokens.is_at("check") {
                tokens.take_name()?;
            }
        } else if tokens.take("check") {
            tokens.take_group()?;
        } else if tokens.take_any(&VALUED_ATTRIBUTES) {
            tokens.take("=");
            tokens.take_name()?;
        } else if !tokens.take_any(&PLAIN_ATTRIBUTES) {
            return None;
        }
        Some(())
    }
}

fn read_type(tokens: &mut TokenCursor) -> Option<Declaration> {
    let mut words = tokens.take_keyword()?;
    if words == "national" {
        tokens.take("character");
    }
    while tokens.is_at_any(&TYPE_WORDS) && !tokens.is_at("char set") {
        words = format!("{words} {}", tokens.take_keyword()?);
    }
    let mut declared = Declaration::of_type(&words);
    declared.column_type()?;
    let Some(arguments) = tokens.take_group() else { return Some(declared) };
    let mut arguments = arguments.split_at(",").into_iter();
    if declared.has_labels() {
        declared.labels = arguments.map(read_label).collect::<Option<_>>()?;
    } else {
        let mut next_number = || arguments.next()?.take_text()?.parse().ok();
        declared.length = next_number();
        declared.scale = next_number();
    }
    Some(declared)
}

fn read_label(mut tokens: TokenCursor) -> Option<String> {
    let DefaultValue::Text(label) = DefaultValue::read(&mut tokens)? else { return None };
    Some(label.trim_end_matches(' ').to_owned())
}

fn names_in(mut expression: TokenCursor) -> Vec<String> {
    let names = std::iter::from_fn(|| expression.take_token()).filter_map(|token| match token {
        Token::Word(name) | Token::Name(name) | Token::DoubleQuoted(name) => Some(name),
        _ => None,
    });
    names.collect()
}

/// The end of a `REFERENCES` clause.
#[derive(Default)]
pub struct ReferentialActions {
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

impl ReferentialActions {
    pub fn read(tokens: &mut TokenCursor) -> Option<Self> {
        let mut actions = Self::default();
        tokens.take_any(&["match full", "match partial", "match simple"]);
        loop {
            if tokens.take("on delete") {
                actions.on_delete = read_action(tokens)?;
            } else if tokens.take("on update") {
                actions.on_update = read_action(tokens)?;
            } else {
                return Some(actions);
            }
        }
    }
}

fn read_action(tokens: &mut TokenCursor) -> Option<ReferentialAction> {
    if tokens.take("cascade") {
        Some(ReferentialAction::Cascade)
    } else if tokens.take("set null") {
        Some(ReferentialAction::SetNull)
    } else {
        tokens.take_any(&["restrict", "no action", "set default"]).then_some(ReferentialAction::Restrict)
    }
}
